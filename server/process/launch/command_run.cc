#include "server/process/launch/command_run.h"

#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "server/process/launch/lease.h"
#include "server/process/launch/progress_line.h"
#include "server/process/launch/spawn_error.h"
#include "server/process/protocol.h"

namespace drover::process {

std::optional<CommandResult> CommandRun::Start() {
  const absl::Cleanup disconnect = [this] { execution_.Disconnect(); };
  const int error = SendRequest();
  if (error == ECANCELED) {
    return CommandResult{.kind = CommandResult::Kind::kSignalled,
                         .signal = SIGTERM};
  }
  if (error == EPIPE || error == ECONNRESET) {
    helper_.process().NoteDeath();
    return std::nullopt;
  }
  if (error != 0) return SystemError(command_, error);
  helper_.record().is_new = false;
  Follow();
  if (helper_.state().phase == SharedState::Phase::kSent) return std::nullopt;
  return Result();
}

CommandResult CommandRun::Resume() {
  const absl::Cleanup disconnect = [this] { execution_.Disconnect(); };
  execution_.Reconnect(helper_.pid(), helper_.socket());
  helper_.state().give_up_at = SharedState::TimePoint();
  Follow();
  return Result();
}

int CommandRun::SendRequest() {
  Descriptor stdin_file;
  if (command_.stdin_descriptor < 0 && !command_.stdin_bytes.empty()) {
    stdin_file = MemoryFile("stdin", command_.stdin_bytes);
    if (!stdin_file.valid()) return errno;
  }
  std::string contents = EncodeCommand(command_);
  HelperProcess::Record& record = helper_.record();
  const Message run = {.type = Message::Type::kRun,
                       .offset = std::ssize(contents),
                       .record = record.number};
  if (command_.keeping) contents += command_.keeping->note;
  Descriptor contents_file;
  if (contents.size() > kMaxPayloadBytes) {
    contents_file = MemoryFile("command", contents);
    if (!contents_file.valid()) return errno;
    contents.clear();
  }
  return execution_.Connect(helper_.pid(), helper_.socket(), [&] {
    helper_.state().phase = SharedState::Phase::kSent;
    return Send(
        helper_.socket(), run,
        {{Passed::kSharedState,
          record.is_new ? record.memory->descriptor() : -1},
         {Passed::kStdin,
          stdin_file.valid() ? stdin_file.get() : command_.stdin_descriptor},
         {Passed::kContents, contents_file.get()},
         {Passed::kLease,
          command_.lease != nullptr ? command_.lease->descriptor() : -1},
         {Passed::kKept, command_.keeping ? command_.keeping->descriptor : -1}},
        contents);
  });
}

void CommandRun::Follow() {
  SharedState& state = helper_.state();
  while (true) {
    AwaitNews();
    // These are read first, so that no output from before them is missed.
    const bool over =
        state.phase == SharedState::Phase::kEnded || !helper_.process().alive();
    const bool has_leftovers = state.has_leftovers;
    if (!DeliverOutput()) continue;
    DeliverProgress();
    if (over) return;
    if (has_leftovers && !leftovers_)
      leftovers_.emplace(execution_, command_.leftover_limit);
  }
}

void CommandRun::AwaitNews() {
  const bool checks_leftovers = leftovers_ && leftovers_->Check();
  // The wait for leftovers has its own limits, and must not be taken for a
  // stall. So it sends a heartbeat.
  if (checks_leftovers && callbacks_.on_progress) callbacks_.on_progress({});
  Received received =
      checks_leftovers
          ? ReceiveWithin(helper_.socket(), LeftoverWatch::kInterval.count())
          : Receive(helper_.socket());
  if (received.error == EPIPE) helper_.process().NoteDeath();
  if (received.error != 0) return;
  if (received.message.type == Message::Type::kLook)
    helper_.state().look_sent = false;
  if (received.message.type != Message::Type::kSpoolFile) return;
  helper_.spool().SetFile(received.Take(Passed::kSpoolFile));
  asked_for_file_ = false;
  // Ask again in a moment, when a descriptor may have come free.
  if (received.lacks_descriptors)
    std::this_thread::sleep_for(LeftoverWatch::kInterval);
}

bool CommandRun::DeliverOutput() {
  const SpoolReader& spool = helper_.spool();
  const SpoolSizes sizes = spool.Sizes();
  if (spool.lacks_file() && helper_.process().alive()) {
    if (!std::exchange(asked_for_file_, true))
      Send(helper_.socket(), {.type = Message::Type::kSpoolFile});
    return false;
  }
  if (leftovers_ && sizes != delivered_) leftovers_->NoteOutput();
  if (callbacks_.on_news) {
    callbacks_.on_news(sizes);
  } else {
    for (const size_t index : {0, 1}) {
      const auto stream = static_cast<SpoolStream>(index);
      for (int64_t offset = delivered_.at(index); offset < sizes.at(index);) {
        const SpoolReader::Piece piece =
            spool.Read(stream, offset, sizes.at(index), kMaxOutputChunkBytes);
        if (callbacks_.on_output && !piece.bytes.empty())
          callbacks_.on_output(static_cast<StandardStream>(index), piece.bytes);
        offset = piece.offset + std::ssize(piece.bytes);
        helper_.SetNeededFrom(stream, offset);
      }
    }
  }
  delivered_ = sizes;
  return true;
}

void CommandRun::DeliverProgress() {
  const SharedState& state = helper_.state();
  const uint32_t count = state.progress_count;
  if (count == progress_count_ || count % 2 == 1) return;
  const size_t size =
      std::min<size_t>(state.progress_size, kMaxProgressLineBytes);
  const std::string line(state.progress_line.begin(),
                         state.progress_line.begin() + size);
  // If the line has changed meanwhile, more news is on its way.
  if (state.progress_count != count) return;
  progress_count_ = count;
  if (leftovers_) leftovers_->NoteOutput();
  if (callbacks_.on_progress) callbacks_.on_progress(ParseProgressLine(line));
}

CommandResult CommandRun::Result() const {
  using enum CommandResult::Kind;
  const SharedState& state = helper_.state();
  if (state.phase != SharedState::Phase::kEnded) {
    const std::string program =
        command_.argv.empty() ? "the command" : Shortened(command_.argv[0]);
    return {.kind = kHelperLost,
            .error = "the helper process (pid " +
                     std::to_string(helper_.pid()) + ") of " + program +
                     " was killed"};
  }
  const ExitReport& report = state.exit_report;
  if (report.spawn_failure.step != SpawnStep::kNone)
    return SpawnError(command_, report.spawn_failure);
  if (report.lease_ran_out) return {.kind = kLeaseRanOut};
  if (report.spool_error != 0) {
    return {.kind = kHelperLost,
            .error = "it was killed, as its output cannot be kept: " +
                     std::generic_category().message(report.spool_error)};
  }
  const int status = report.wait_status;
  const bool exited = WIFEXITED(status);
  CommandResult result = {
      .kind = exited ? kExited : kSignalled,
      .exit_code = exited ? WEXITSTATUS(status) : 0,
      .signal = exited ? 0 : WTERMSIG(status),
      .cpu_time = std::chrono::microseconds(report.cpu_microseconds),
      .peak_memory_bytes = report.peak_memory_bytes,
      .page_faults = report.page_faults,
      .helper_got_sigterm = report.got_sigterm};
  if (leftovers_) leftovers_->AddToResult(result);
  return result;
}

}  // namespace drover::process
