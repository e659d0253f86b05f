#include "server/worker/diagnosis_runner.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/text.h"
#include "client/base/time.h"

namespace drover::worker {
namespace {

constexpr size_t kMaxWordBytes = 128;
constexpr size_t kMaxPathBytes = 1024;
constexpr size_t kMaxSummaryBytes = 2048;
// The largest diagnosis must fit the protocol's limit. A thread has three paths
// and five words, a process has one word, and each gets a word more for
// numbers.
static_assert(process::kMaxDiagnosedThreads *
                      (3 * kMaxPathBytes + 6 * kMaxWordBytes) +
                  process::kMaxDiagnosedProcesses * 2 * kMaxWordBytes +
                  kMaxSummaryBytes + 2 * OutputSpool::kLastBytes <
              kMaxDiagnosisBytes);

Duration Rounded(pool::Duration duration) {
  return std::chrono::round<Duration>(duration);
}

std::string DescribeCause(const StuckRule::State& stuck_state) {
  switch (stuck_state.cause) {
    case v1::Diagnosis::STALLED:
      return "has made no progress for " +
             FormatDuration(Rounded(stuck_state.quiet_for));
    case v1::Diagnosis::UNSTOPPABLE:
      return "was told to stop " +
             FormatDuration(Rounded(stuck_state.stopping_for)) +
             " ago and has not ended";
    default:
      return "has been running for " +
             FormatDuration(Rounded(stuck_state.running_for));
  }
}

// If Drover or the client is blocking the command, says so, because what its
// processes wait on would be misleading.
std::string DescribeWait(const StuckRule::State& stuck_state,
                         const process::Diagnosis& found) {
  switch (stuck_state.blocker) {
    case Blocker::kReader:
      return "it is held up by the reader of its output, as its attached "
             "client has not taken what it wrote";
    case Blocker::kInput:
      return "it waits for its attached client to supply its standard input";
    case Blocker::kSuspension:
      return "it is suspended with its attached client, and goes on when that "
             "is continued";
    case Blocker::kServer:
      return "it is held up by the server, which has not yet stored its output";
    case Blocker::kNone:
      break;
  }
  return found.summary;
}

void CopyThreadReport(const process::ThreadReport& from,
                      v1::Diagnosis::Thread& to) {
  to.set_tid(from.tid);
  to.set_name(Printable(from.name, kMaxWordBytes));
  to.set_state(Printable({&from.state, 1}));
  to.set_system_call(Printable(from.system_call, kMaxWordBytes));
  to.set_wait_channel(Printable(from.wait_channel, kMaxWordBytes));
  to.set_path(Printable(from.path, kMaxPathBytes));
  to.set_mount_point(Printable(from.mount_point, kMaxPathBytes));
  to.set_filesystem(Printable(from.file_system, kMaxWordBytes));
  to.set_peer(Printable(from.peer, kMaxWordBytes));
  to.set_lock_holder_pid(from.lock_holder);
  to.set_activity(Printable(from.phrase, kMaxPathBytes));
}

v1::Diagnosis BuildDiagnosis(const Attempt& attempt,
                             const StuckRule::State& stuck_state,
                             const process::Diagnosis& found) {
  v1::Diagnosis diagnosis;
  diagnosis.set_summary(
      Printable(absl::StrCat("job ", attempt.job_id().value(), " ",
                             DescribeCause(stuck_state), ": ",
                             DescribeWait(stuck_state, found)),
                kMaxSummaryBytes));
  diagnosis.set_cause(stuck_state.cause);
  diagnosis.set_truncated(found.truncated);
  *diagnosis.mutable_create_time() = ToProto(Instant::Now().wall);
  *diagnosis.mutable_running_for() = ToProto(Rounded(stuck_state.running_for));
  *diagnosis.mutable_quiet_for() = ToProto(Rounded(stuck_state.quiet_for));
  for (const process::ProcessReport& from : found.processes) {
    v1::Diagnosis::Process& to = *diagnosis.add_processes();
    to.set_pid(from.pid);
    to.set_parent_pid(from.parent);
    to.set_name(Printable(from.name, kMaxWordBytes));
    for (const auto& thread : from.threads)
      CopyThreadReport(thread, *to.add_threads());
  }
  if (const OutputSpool* output = attempt.output()) {
    diagnosis.set_last_stdout(
        output->LastBytes(process::StandardStream::kStdout));
    diagnosis.set_last_stderr(
        output->LastBytes(process::StandardStream::kStderr));
  }
  return diagnosis;
}

}  // namespace

void DiagnosisRunner::Diagnose(const std::shared_ptr<Attempt>& attempt,
                               const StuckRule::State& stuck_state,
                               process::Depth depth, Callback done) {
  const uint64_t id = ++last_id_;
  const auto deadline =
      std::chrono::steady_clock::now() + shared_->options.diagnosis_wait;
  requests_[id] = {attempt, stuck_state, deadline, std::move(done)};
  try {
    // Only the posted call uses `this`, and the mailbox drops that call if the
    // dispatcher has stopped.
    shared_->diagnosis_pool.Submit(
        [this, id, attempt, depth, shared = shared_] {
          shared->mailbox.Post([this, id, found = attempt->Diagnose(depth)] {
            Complete(id, found);
          });
        });
  } catch (const pool::Refused&) {  // NOLINT(bugprone-empty-catch)
    // CompleteOverdue will answer the request at its deadline.
  }
}

void DiagnosisRunner::CompleteOverdue(pool::TimePoint now) {
  while (next_deadline() <= now) {
    const auto& [id, request] = *requests_.begin();
    Complete(id, {.summary = "it is running " + request.attempt->Describe() +
                             ", and the look at what it waits on has not "
                             "returned"});
  }
}

pool::TimePoint DiagnosisRunner::next_deadline() const {
  return requests_.empty() ? pool::TimePoint::max()
                           : requests_.begin()->second.deadline;
}

void DiagnosisRunner::Complete(uint64_t id, const process::Diagnosis& found) {
  const auto node = requests_.extract(id);
  if (node.empty()) return;
  const Request& request = node.mapped();
  request.done(BuildDiagnosis(*request.attempt, request.stuck_state, found));
}

}  // namespace drover::worker
