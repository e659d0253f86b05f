#include "server/master/core/committer.h"

#include <pthread.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "server/log/log.h"
#include "server/master/core/assignment_sender.h"
#include "server/store/commit_to_rows.h"

namespace drover {
namespace {

constexpr Duration kFirstRecoveryPause = std::chrono::milliseconds(100);
constexpr Duration kLongestRecoveryPause = std::chrono::seconds(2);

size_t EstimateBytes(std::span<Commit* const> commits) {
  constexpr size_t kBytesPerChange = 100;
  size_t bytes = 0;
  for (const Commit* commit : commits) {
    bytes += kBytesPerChange * commit->changes.size();
    for (const AcceptedBatch& batch : commit->batches)
      bytes += batch.submission->bytes;
    for (const OutputChunk& chunk : commit->output) bytes += chunk.data.size();
  }
  return bytes;
}

absl::Status ErrorForClients(const absl::Status& cause) {
  return {absl::IsResourceExhausted(cause) ? cause.code()
                                           : absl::StatusCode::kUnavailable,
          absl::StrCat("the store cannot be written: ", cause.message())};
}

// Logs the events that matter to an operator, or all of them at the debug
// level.
void LogCommit(const Commit& commit, StuckLog& stuck_log) {
  for (const record::Worker& worker : commit.workers) {
    Log(LogLevel::kInfo, worker.gone() ? "worker left" : "worker joined",
        {{"worker", worker.name()}});
  }
  for (const auto& [queue, paused] : commit.pauses) {
    Log(LogLevel::kInfo, paused ? "queue paused" : "queue resumed",
        {{"queue", queue}});
  }
  const bool debug = IsLogged(LogLevel::kDebug);
  for (const record::Change& change : commit.changes) {
    if (change.has_diagnosis()) stuck_log.Add(change, Instant::Now().steady);
    if (change.has_resource()) {
      const v1::ResourceEvent& event = change.resource();
      Log(event.quarantined() ? LogLevel::kWarn : LogLevel::kInfo,
          event.quarantined() ? "resource quarantined" : "quarantine lifted",
          {{"resource", event.name()}, {"why", event.message()}});
    } else if (debug && !change.hidden()) {
      Log(LogLevel::kDebug, "job changed",
          {{"job", change.job_id()},
           {"attempt", change.attempt()},
           {"state", v1::Job::State_Name(change.state())}});
    }
  }
}

}  // namespace

void Committer::Start(const StoreHead& head) {
  head_ = head;
  thread_ = std::jthread([this] { Run(); });
  pthread_setname_np(thread_.native_handle(), "drover-commit");
}

void Committer::Stop() {
  MutexLock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Committer::Add(PendingStep step) {
  MutexLock lock(mutex_);
  queue_.push_back(std::move(step));
  lock.unlock();
  changed_.notify_one();
}

MasterStatistics Committer::Statistics() const {
  const MutexLock lock(mutex_);
  return statistics_;
}

std::vector<PendingStep> Committer::AwaitSteps() {
  const auto has_work = [this]() DROVER_REQUIRES(mutex_) {
    return !queue_.empty() || stopping_;
  };
  MutexLock lock(mutex_);
  if (const std::optional<SteadyTime> due = stuck_log_.flush_time()) {
    changed_.wait_until(lock, *due, has_work);
    if (Instant::Now().steady >= *due) stuck_log_.Flush();
  }
  changed_.wait(lock, has_work);
  return std::exchange(queue_, {});
}

void Committer::Run() {
  while (true) {
    std::vector<PendingStep> steps = AwaitSteps();
    if (steps.empty()) return stuck_log_.Flush();

    std::vector<Commit*> commits;
    for (PendingStep& pending : steps) {
      if (!pending.step.commit.empty()) commits.push_back(&pending.step.commit);
    }
    context_.health.BeginCommit(EstimateBytes(commits));
    absl::Status status = Write(commits);
    // A master that may have been replaced must not acknowledge anything.
    if (status.ok()) status = context_.store.CheckLeading();
    if (status.ok()) status = SendEffects(steps, commits);
    context_.health.EndCommit();
    if (!status.ok()) RecoverFromFailure(status, std::move(steps));
  }
}

absl::Status Committer::Write(std::span<Commit* const> commits) {
  if (commits.empty()) return absl::OkStatus();
  const SteadyTime start = Instant::Now().steady;
  DROVER_ASSIGN_OR_RETURN(Rows rows,
                          CommitsToRows(commits, head_, context_.store));
  const StoreHead head = rows.head;
  DROVER_RETURN_IF_ERROR(context_.store.Write(std::move(rows)));
  const MutexLock lock(mutex_);
  statistics_.commit_time.Observe(Instant::Now().steady - start);
  statistics_.commit_changes.Observe(
      static_cast<double>(head.last_change - head_.last_change));
  head_ = head;
  return absl::OkStatus();
}

absl::Status Committer::SendEffects(std::vector<PendingStep>& steps,
                                    std::span<Commit* const> commits) {
  // Workers come first, because they may be idle.
  absl::Status sent = SendToWorkers(steps, commits);
  for (PendingStep& pending : steps) {
    for (Reply& reply : pending.step.replies) {
      const auto caller = pending.callers.extract(reply.call);
      caller.mapped()(reply.status.ok()
                          ? absl::StatusOr<Reply>(std::move(reply))
                          : reply.status);
    }
    LogCommit(pending.step.commit, stuck_log_);
  }
  if (!commits.empty()) context_.commit_bus.Publish(commits, head_.last_change);
  return sent;
}

absl::Status Committer::SendToWorkers(const std::vector<PendingStep>& steps,
                                      std::span<Commit* const> commits) {
  AssignmentSender sender(context_, commits);
  absl::Status status;
  for (const PendingStep& pending : steps) {
    for (const auto& [channel, update] : pending.step.worker_updates) {
      if (status.ok()) status = sender.Send(channel, update);
      if (update.dispatches.empty()) continue;
      const MutexLock lock(mutex_);
      statistics_.dispatch_size.Observe(
          static_cast<double>(update.dispatches.size()));
    }
  }
  return status;
}

void Committer::RecoverFromFailure(const absl::Status& cause,
                                   std::vector<PendingStep> steps) {
  Log(LogLevel::kError, "the store failed",
      {{"why", std::string(cause.message())}});
  const absl::Status error = ErrorForClients(cause);
  context_.health.NoteFailure(error);
  hooks_.discard(error);
  {
    // The queued steps build on the failed ones, so they are lost too.
    const MutexLock lock(mutex_);
    std::ranges::move(queue_, std::back_inserter(steps));
    queue_.clear();
  }
  // The workers reconnect, and tell the new scheduler what they hold.
  context_.channels->CloseAll(error);
  for (const PendingStep& pending : steps) pending.Fail(error);

  const auto stopping = [this]() DROVER_REQUIRES(mutex_) { return stopping_; };
  for (Duration pause = kFirstRecoveryPause;;
       pause = std::min(2 * pause, kLongestRecoveryPause)) {
    if (MutexLock lock(mutex_); changed_.wait_for(lock, pause, stopping))
      return;
    if (const absl::StatusOr<StoreHead> head = hooks_.recover(); head.ok()) {
      head_ = *head;
      return Log(LogLevel::kInfo, "recovered from the store");
    }
  }
}

}  // namespace drover
