#include "server/process/launch/helper_main.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "client/base/caller.h"
#include "server/process/launch/attempt_files.h"
#include "server/process/launch/spawner.h"
#include "server/process/launch/tree_supervisor.h"

namespace drover::process {
namespace {

// What a helper keeps from one command to the next.
struct HelperParts {
  Descriptor null_device;
  Descriptor child_signals;
  AttemptFiles files;
  Spawner spawner;
  // For a kRun's payload, and then for the command's output.
  std::unique_ptr<char[]> buffer =
      std::make_unique_for_overwrite<char[]>(kMaxOutputChunkBytes);
};

// Makes this process a subreaper, so that it adopts a command's orphans, and
// opens the descriptors of `parts`. Returns 0 or an errno.
int SetUpHelper(HelperParts& parts) {
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return errno;
  parts.null_device = Descriptor(dup(STDIN_FILENO));
  if (!parts.null_device.valid()) return errno;
  sigset_t child_signal;
  sigemptyset(&child_signal);
  sigaddset(&child_signal, SIGCHLD);
  parts.child_signals = Descriptor(signalfd(-1, &child_signal, SFD_NONBLOCK));
  if (!parts.child_signals.valid()) return errno;
  return parts.files.Open();
}

ExitReport SetUpFailure(int error) {
  return {.spawn_failure = {SpawnStep::kSetUp, error}};
}

// Runs the command of a kRun until its tree is gone, and fills in what `record`
// holds.
ExitReport RunCommand(HelperParts& parts, ServerLink& link, Received request,
                      CommandRecord& record) {
  HeldForServer& held = *record.held;
  if (request.lacks_descriptors) return SetUpFailure(EMFILE);
  held.request =
      request.payload.empty()
          ? ReadWhole(request.Take(Passed::kContents))
          : std::string(request.payload.data(), request.payload.size());
  if (held.request.empty()) return SetUpFailure(EIO);
  const std::string_view contents = held.request;
  held.note = contents.substr(request.message.offset);
  held.kept_descriptor = request.Take(Passed::kKept);
  if (Descriptor lease = request.Take(Passed::kLease); lease.valid()) {
    held.lease = Lease::Open(std::move(lease));
    if (held.lease == nullptr) return SetUpFailure(errno);
    if (held.lease->ran_out()) return {.lease_ran_out = true};
  }
  DecodedCommand command =
      DecodeCommand(contents.substr(0, request.message.offset));

  SharedState& state = record.state();
  const std::span buffer(parts.buffer.get(), kMaxOutputChunkBytes);
  std::array<OutputPipe, 2> outputs = {
      OutputPipe(SpoolStream::kStdout, held.spool, buffer),
      OutputPipe(SpoolStream::kStderr, held.spool, buffer)};
  InputPipe input(state);
  if (!outputs[0].Open() || (!command.merge_stderr && !outputs[1].Open()) ||
      (state.streams_stdin && !input.Open())) {
    return SetUpFailure(errno);
  }
  const Descriptor given = request.Take(Passed::kStdin);
  const std::array<int, 3> stdio = {
      state.streams_stdin ? input.reader()
      : given.valid()     ? given.get()
                          : parts.null_device.get(),
      outputs[0].writer(), outputs.at(command.merge_stderr ? 0 : 1).writer()};

  if (const int error = parts.files.Prepare(command))
    return SetUpFailure(error);
  const absl::Cleanup clean_up = [&] { parts.files.CleanUp(); };
  ShowCaller(command.FindVariable(kCallerPrefix));
  const pid_t child = parts.spawner.Start(std::move(command), stdio);
  if (child < 0) return SetUpFailure(errno);
  ExitReport report =
      TreeSupervisor({state, link, held, outputs, input,
                      parts.files.progress_reader(), parts.child_signals.get()},
                     child)
          .Run();
  report.spawn_failure = parts.spawner.failure();
  return report;
}

}  // namespace

void ShowCaller(const char* value) {
  if (char* shown = std::getenv(kCallerVariable))
    std::strncpy(shown, value != nullptr ? value : "", kMaxCallerBytes);
}

void HelperMain(Descriptor socket, const std::string& lock_file,
                Descriptor lock) {
  HelperParts parts;
  const int error = SetUpHelper(parts);
  Send(socket.get(),
       {.type = Message::Type::kReady, .pid = getpid(), .error = error});
  if (error != 0) return;

  ServerLink link(std::move(socket), lock_file, std::move(lock));
  while (std::optional<Received> request =
             link.Await({parts.buffer.get(), kMaxPayloadBytes})) {
    if (request->message.type != Message::Type::kRun) continue;
    CommandRecord* const record = link.UseRecord(*request);
    if (record == nullptr) return;
    SharedState& state = record->state();
    state.phase = SharedState::Phase::kRunning;
    state.exit_report = RunCommand(parts, link, *std::move(request), *record);
    if (link.gave_up()) return;
    state.ended_at = std::chrono::steady_clock::now();
    state.phase = SharedState::Phase::kEnded;
    link.Notify();
  }
}

}  // namespace drover::process
