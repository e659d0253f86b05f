#include "client/cli/commands/owned_jobs.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <utility>

#include "absl/strings/str_cat.h"

namespace drover::cli {

OwnedJobs::OwnedJobs(client::Client client, Console& console,
                     client::Attachment::NoticeListener on_notice)
    : client_(std::move(client)),
      console_(console),
      attachment_(std::make_shared<client::Attachment>(
          client_, std::span<const client::JobId>(), std::move(on_notice))),
      interrupt_(
          [this](int signal) { OnInterrupt(signal); },
          "drover: the jobs have not been seen to end, and may still run\n",
          [this](bool suspended) { SetSuspended(suspended); }) {
  std::signal(SIGPIPE, SIG_IGN);
}

OwnedJobs::~OwnedJobs() { owner_done_.set_value(); }

void OwnedJobs::OnInterrupt(int signal) {
  // The reader of the output may never take the last of it.
  constexpr std::chrono::seconds kTimeForLastOutput{1};
  const std::vector<client::JobId> ids =
      CancelAll(signal == SIGTERM ? 0 : signal);
  // The shell's next command must not meet a job that is still cleaning up.
  if (!ids.empty() && client_.WaitForAll(ids).ok())
    owner_done_.get_future().wait_for(kTimeForLastOutput);
  attachment_->Detach();
}

void OwnedJobs::Schedule(
    const std::function<std::vector<client::JobId>()>& schedule) {
  const std::lock_guard scheduling(schedule_mutex_);
  if (cancelled_) return;
  const std::vector<client::JobId> ids = schedule();
  if (!ids.empty() && !explainer_.joinable()) {
    explainer_ =
        std::jthread([this, id = ids.front()](const std::stop_token& stop) {
          ExplainIfBlocked(id, stop);
        });
  }
  const std::lock_guard lock(mutex_);
  for (const client::JobId id : ids) {
    if (finished_early_.erase(id) == 0) unfinished_.insert(id);
  }
}

void OwnedJobs::MarkFinished(client::JobId id) {
  const std::lock_guard lock(mutex_);
  if (unfinished_.erase(id) == 0) finished_early_.insert(id);
}

bool OwnedJobs::IsUnfinished(client::JobId id) {
  const std::lock_guard lock(mutex_);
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
  const std::lock_guard scheduling(schedule_mutex_);
  std::unique_lock lock(mutex_);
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

// A misspelt task, a pause or a quarantine would otherwise look like a hang.
void OwnedJobs::ExplainIfBlocked(client::JobId id,
                                 const std::stop_token& stop) const {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, std::chrono::seconds(2),
                                         [] { return false; });
  if (stop.stop_requested()) return;
  const auto job = client_.GetJob(id, stop);
  constexpr std::array kUnexpectedReasons = {
      v1::Job::WORKER,       v1::Job::RESOURCE,    v1::Job::DEPENDENCY,
      v1::Job::PAUSED_QUEUE, v1::Job::QUEUE_LIMIT, v1::Job::ENCRYPTION_KEY};
  if (!job.ok() ||
      std::ranges::count(kUnexpectedReasons, job->waiting_for()) == 0) {
    return;
  }
  const auto why = client_.ExplainJob(id, stop);
  if (why.ok()) console_.Say(why->summary());
}

bool StreamsGoToOnePlace(const JobFlags& flags) {
  if (flags.stdout_file || flags.stderr_file) return false;
  struct stat out{};
  struct stat err{};
  // The store keeps them apart for a caller that discards both.
  return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
         out.st_dev == err.st_dev && out.st_ino == err.st_ino &&
         (!S_ISCHR(out.st_mode) || isatty(STDOUT_FILENO) == 1);
}

absl::Status OutputPrinter::Read(const client::Client& client,
                                 v1::ReadOutputRequest request,
                                 const std::stop_token& stop) {
  request.set_job_id(id_);
  return client.ReadOutput(
      std::move(request), [this](const auto& piece) { return Write(piece); },
      stop);
}

bool OutputPrinter::Write(const v1::ReadOutputResponse& piece) {
  const bool is_stderr = piece.stream() == v1::ReadOutputResponse::STDERR;
  if (piece.attempt() != attempt_) BeginAttempt(piece.attempt());
  consumed_ += piece.skipped_bytes() + std::ssize(piece.data());
  skipped_ += piece.skipped_bytes();
  if (piece.skipped_bytes() > 0) {
    console_.Say(absl::StrCat("job ", id_, ": ", piece.skipped_bytes(),
                              " bytes of ", is_stderr ? "stderr" : "stdout",
                              " are cut here; the server did not keep them"));
  }
  std::string_view bytes = piece.data();
  if (was_interrupted_ && !is_stderr) bytes = resumed_.Filter(bytes);
  write_failed_ = !(is_stderr ? console_.Err(bytes) : WriteStdout(bytes));
  return !write_failed_;
}

void OutputPrinter::BeginAttempt(int32_t attempt) {
  const int32_t before = std::exchange(attempt_, attempt);
  consumed_ = 0;
  if (!resumed_.has_delivered()) return;
  was_interrupted_(before) ? resumed_.ExpectRepeat() : resumed_.Reset();
}

bool OutputPrinter::WriteStdout(std::string_view bytes) {
  return json_ ? console_.Err(bytes) : console_.Out(bytes);
}

bool OutputPrinter::Finish(const v1::Event& last) {
  const v1::Result& result = last.result();
  // The console reports its own failure.
  if (write_failed_ || (!json_ && !WriteStdout(result.payload()))) return false;
  if (resumed_.differs()) {
    WriteStdout(resumed_.withheld_bytes());
    console_.Say(absl::StrCat(
        "the output of job ", id_,
        " is not that of one run: it was interrupted, and wrote something else "
        "when it ran again"));
    return false;
  }
  const int64_t unread = result.stdout_bytes() + result.stderr_bytes() -
                         (attempt_ == last.attempt() ? consumed_ : 0);
  const int64_t missing = skipped_ + std::max<int64_t>(unread, 0);
  if (missing > 0) {
    console_.Say(absl::StrCat("the output of job ", id_, " is incomplete: ",
                              missing, " bytes are missing"));
  }
  return missing == 0;
}

}  // namespace drover::cli
