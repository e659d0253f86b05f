#include "server/worker/diagnosis_message.h"

#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/base/text.h"
#include "client/base/time.h"
#include "server/channel/channel.h"
#include "server/process/diagnose/summary.h"

namespace drover::worker {
namespace {

constexpr size_t kMaxWordBytes = 128;
constexpr size_t kMaxPathBytes = 512;
constexpr size_t kMaxPhraseBytes = 640;
constexpr size_t kMaxStackBytes = 5120;
constexpr size_t kMaxSummaryBytes = 2048;
// The largest diagnosis must fit the protocol's limit. Each part's size is the
// sum of its texts' limits, plus kMaxWordBytes for its numbers.
constexpr size_t kMaxThreadBytes =
    2 * kMaxPathBytes + kMaxPhraseBytes + 6 * kMaxWordBytes;
constexpr size_t kMaxProcessBytes = kMaxPathBytes + 2 * kMaxWordBytes;
constexpr size_t kMaxLinkBytes =
    kMaxPathBytes + kMaxPhraseBytes + kMaxWordBytes;
static_assert(process::kMaxDiagnosedThreads * kMaxThreadBytes +
                  process::kMaxThreadsWithStacks * kMaxStackBytes +
                  process::kMaxDiagnosedProcesses * kMaxProcessBytes +
                  process::kMaxChainLinks * kMaxLinkBytes + kMaxSummaryBytes +
                  kMaxPathBytes + 2 * OutputSpool::kLastBytes + kMaxWordBytes <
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
    case Blocker::kOtherJobs:
      return "it waits for other jobs";
    case Blocker::kServer:
      return "it is held up by the server, which has not yet stored its output";
    case Blocker::kNone:
      break;
  }
  return found.summary;
}

// Returns the summary's closing remarks: that the output only repeats itself,
// and why the job has had more time.
std::string DescribeAsides(const StuckRule::State& stuck_state,
                           const v1::Diagnosis& diagnosis) {
  if (stuck_state.blocker != Blocker::kNone) return "";
  std::string text;
  if (stuck_state.repeats_output &&
      stuck_state.cause == v1::Diagnosis::STALLED) {
    text = process::DescribeRepeatedOutput(diagnosis.last_stdout(),
                                           diagnosis.last_stderr());
    if (!text.empty()) text.insert(0, "; ");
  }
  if (stuck_state.extended_by == Extension::kNone) return text;
  return absl::StrCat(text, stuck_state.stuck() ? "; it was" : "; it is",
                      " given more time ",
                      stuck_state.extended_by == Extension::kSleep
                          ? "for a sleep with a known end"
                          : "while the process that it waits for works");
}

v1::HangCause::Kind KindOfCause(process::HangCause::Kind kind) {
  using enum process::HangCause::Kind;
  switch (kind) {
    case kMount:
      return v1::HangCause::MOUNT;
    case kPeer:
      return v1::HangCause::PEER;
    case kLock:
      return v1::HangCause::LOCK;
    case kFile:
      return v1::HangCause::FILE;
    case kStackFrame:
      return v1::HangCause::STACK_FRAME;
    case kNone:
      break;
  }
  return v1::HangCause::KIND_UNSPECIFIED;
}

// The end of a source file's path says more than its beginning.
std::string PrintableEnd(const std::string& path) {
  constexpr size_t kMaxBytes = 200;
  return Printable(path.size() <= kMaxBytes
                       ? path
                       : "..." + path.substr(path.size() - kMaxBytes),
                   kMaxPathBytes);
}

void CopyStack(const std::vector<process::StackFrame>& stack,
               v1::Diagnosis::Thread& to) {
  constexpr size_t kTagAndLengthBytes = 3;
  size_t bytes = 0;
  for (const process::StackFrame& from : stack) {
    v1::Diagnosis::Frame frame;
    frame.set_function(Printable(from.function, kMaxWordBytes));
    frame.set_file(PrintableEnd(from.file));
    frame.set_line(from.line);
    frame.set_module(PrintableEnd(from.module));
    bytes += frame.ByteSizeLong() + kTagAndLengthBytes;
    if (bytes > kMaxStackBytes) return;
    *to.add_stack() = std::move(frame);
  }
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
  to.set_activity(Printable(from.phrase, kMaxPhraseBytes));
  CopyStack(from.stack, to);
}

void CopyConclusions(const process::Diagnosis& from, v1::Diagnosis& to) {
  to.set_deadlock(from.deadlock);
  to.set_unsure(from.unsure);
  if (from.cause.kind != process::HangCause::Kind::kNone) {
    to.mutable_hang_cause()->set_kind(KindOfCause(from.cause.kind));
    to.mutable_hang_cause()->set_name(
        Printable(from.cause.name, kMaxPathBytes));
  }
  for (const process::Wait& wait : from.chain) {
    v1::Diagnosis::Wait& link = *to.add_chain();
    link.set_pid(wait.pid);
    link.set_tid(wait.tid);
    link.set_command_line(Printable(wait.command_line, kMaxPathBytes));
    link.set_activity(Printable(wait.phrase, kMaxPhraseBytes));
    link.set_outside_job(wait.outside_job);
  }
}

}  // namespace

v1::Diagnosis BuildDiagnosis(const Attempt& attempt,
                             const StuckRule::State& stuck_state,
                             const process::Diagnosis& found) {
  v1::Diagnosis diagnosis;
  if (const OutputSpool* output = attempt.output()) {
    diagnosis.set_last_stdout(
        output->LastBytes(process::StandardStream::kStdout));
    diagnosis.set_last_stderr(
        output->LastBytes(process::StandardStream::kStderr));
  }
  diagnosis.set_summary(
      Printable(absl::StrCat("job ", attempt.job_id().value(), " ",
                             DescribeCause(stuck_state), ": ",
                             DescribeWait(stuck_state, found),
                             DescribeAsides(stuck_state, diagnosis)),
                kMaxSummaryBytes));
  diagnosis.set_cause(stuck_state.cause);
  diagnosis.set_truncated(found.truncated);
  if (stuck_state.blocker == Blocker::kNone) CopyConclusions(found, diagnosis);
  *diagnosis.mutable_create_time() = ToProto(Instant::Now().wall);
  *diagnosis.mutable_running_for() = ToProto(Rounded(stuck_state.running_for));
  *diagnosis.mutable_quiet_for() = ToProto(Rounded(stuck_state.quiet_for));
  for (const process::ProcessReport& from : found.processes) {
    v1::Diagnosis::Process& to = *diagnosis.add_processes();
    to.set_pid(from.pid);
    to.set_parent_pid(from.parent);
    to.set_name(Printable(from.name, kMaxWordBytes));
    to.set_command_line(Printable(from.command_line, kMaxPathBytes));
    for (const auto& thread : from.threads)
      CopyThreadReport(thread, *to.add_threads());
  }
  return diagnosis;
}

}  // namespace drover::worker
