#include "client/cli/commands/owned_jobs.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/commands/call_deadline.h"

namespace drover::cli {

OwnedJobs::OwnedJobs(client::Client client, Console& console,
                     client::Attachment::NoticeListener on_notice)
    : client_(std::move(client)),
      console_(console),
      attachment_(std::make_shared<client::Attachment>(
          client_, std::span<const client::JobId>(), std::move(on_notice))),
      monitor_(client_, console,
               [this] {
                 const MutexLock lock(mutex_);
                 return std::vector(unfinished_.begin(), unfinished_.end());
               }),
      interrupt_(
          [this](int signal) { OnInterrupt(signal); },
          "drover: the jobs have not been seen to end, and may still run\n",
          [this](bool suspended) { SetSuspended(suspended); }) {
  std::signal(SIGPIPE, SIG_IGN);
}

void OwnedJobs::OnInterrupt(int signal) {
  // The wait for the last output is limited, because the program that reads it
  // may have stopped reading.
  constexpr std::chrono::seconds kTimeForLastOutput{1};
  const std::vector<client::JobId> ids =
      CancelAll(signal == SIGTERM ? 0 : signal);
  // Wait for the jobs to end, so that the shell's next command does not overlap
  // with a job that is still cleaning up.
  if (!ids.empty() && client_.WaitForAll(ids).ok())
    owner_done_.get_future().wait_for(kTimeForLastOutput);
  attachment_->Detach();
}

void OwnedJobs::Schedule(
    const std::function<std::vector<client::JobId>()>& schedule) {
  const MutexLock scheduling(schedule_mutex_);
  if (cancelled_) return;
  const std::vector<client::JobId> ids = schedule();
  if (!ids.empty() && !explainer_.joinable()) {
    explainer_ =
        std::jthread([this, id = ids.front()](const std::stop_token& stop) {
          ExplainIfBlocked(id, stop);
        });
  }
  const MutexLock lock(mutex_);
  for (const client::JobId id : ids) {
    if (finished_early_.erase(id) == 0) unfinished_.insert(id);
  }
}

void OwnedJobs::MarkFinished(client::JobId id) {
  const MutexLock lock(mutex_);
  if (unfinished_.erase(id) == 0) finished_early_.insert(id);
}

bool OwnedJobs::IsUnfinished(client::JobId id) {
  const MutexLock lock(mutex_);
  return unfinished_.contains(id);
}

void OwnedJobs::SetSuspended(bool suspended) {
  const absl::Status status = attachment_->SetSuspended(suspended);
  if (suspended && !status.ok()) {
    console_.Say(absl::StrCat("cannot suspend, so jobs may still run: ",
                              status.message()));
  }
}

std::vector<client::JobId> OwnedJobs::CancelAll(int signal) {
  cancelled_ = true;
  const MutexLock scheduling(schedule_mutex_);
  MutexLock lock(mutex_);
  const std::vector<client::JobId> ids(unfinished_.begin(), unfinished_.end());
  unfinished_.clear();
  lock.unlock();

  const auto response = client_.CancelWithSignal(ids, signal);
  console_.ShowProgress("");
  if (!response.ok()) {
    console_.Say(absl::StrCat("cannot cancel, so jobs may still run: ",
                              response.status().message()));
    return {};
  }
  if (response->count() > 0 && !console_.pipe_is_closed()) {
    console_.Say(response->count() == 1
                     ? absl::StrCat("cancelled job ", response->job_ids(0))
                     : absl::StrCat("cancelled ", response->count(), " jobs"));
  }
  return {response->job_ids().begin(), response->job_ids().end()};
}

// Tells the user why the job has not started, if after two seconds it waits for
// something unexpected. A misspelt task, a paused queue or a quarantine would
// otherwise look like a hang.
void OwnedJobs::ExplainIfBlocked(client::JobId id,
                                 const std::stop_token& stop) const {
  if (!SleepUntil(client::Clock::now() + std::chrono::seconds(2), stop)) return;
  const auto job = client_.GetJob(id, stop);
  if (!job.ok() || monitor_.HasExplained(*job)) return;
  constexpr std::array kUnexpectedReasons = {
      v1::Job::WORKER,       v1::Job::RESOURCE,    v1::Job::DEPENDENCY,
      v1::Job::PAUSED_QUEUE, v1::Job::QUEUE_LIMIT, v1::Job::ENCRYPTION_KEY,
      v1::Job::MEMORY,       v1::Job::GPU,         v1::Job::LARGER_JOB};
  if (std::ranges::count(kUnexpectedReasons, job->waiting_for()) == 0) return;
  const auto why = client_.ExplainJob(id, stop);
  if (why.ok()) console_.Say(why->summary());
}

}  // namespace drover::cli
