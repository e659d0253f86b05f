#include "server/process/launch/helper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "server/process/launch/lease.h"
#include "server/process/launch/leftovers.h"
#include "server/process/launch/progress_line.h"
#include "server/process/launch/spawn_error.h"
#include "server/process/protocol.h"

namespace drover::process {
namespace {

// The read end of a command's stdout or stderr. Pipes are never reused, because
// a command may have passed one to a process outside its tree.
class OutputPipe {
 public:
  OutputPipe(StandardStream stream, const Callbacks& callbacks)
      : stream_(stream), callbacks_(callbacks) {}

  // Creates the pipe and returns its write end. On failure, returns an invalid
  // descriptor and sets errno.
  Descriptor Open() {
    std::array<int, 2> ends;
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
    reader_ = Descriptor(ends[0]);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    return Descriptor(ends[1]);
  }

  // Negative after the end of the stream.
  int fd() const { return reader_.get(); }

  // Reads once and passes the bytes to on_output. Returns their number, which
  // is 0 if there were none.
  size_t DeliverChunk() {
    if (!buffer_) {
      buffer_ = std::make_unique_for_overwrite<char[]>(kMaxOutputChunkBytes);
    }
    const ssize_t size = read(fd(), buffer_.get(), kMaxOutputChunkBytes);
    if (size == 0) reader_ = Descriptor();
    if (size <= 0) return 0;
    // Linux limits all of a user's pipes to 64 MiB together, so a pipe is
    // enlarged only once it has filled up.
    if (size >= kUsualPipeBytes && !std::exchange(grown_, true))
      fcntl(fd(), F_SETPIPE_SZ, static_cast<int>(kMaxOutputChunkBytes));
    if (callbacks_.on_output) {
      callbacks_.on_output(stream_, std::string_view(buffer_.get(), size));
    }
    return size;
  }

  // Delivers what is in the pipe now, without waiting for the end of the
  // stream.
  void Drain() {
    int left = 0;
    if (!reader_.valid() || ioctl(fd(), FIONREAD, &left) != 0) return;
    for (size_t size = 1; left > 0 && size > 0;
         left -= static_cast<int>(size)) {
      size = DeliverChunk();
    }
  }

 private:
  static constexpr ssize_t kUsualPipeBytes = ssize_t{64} << 10;

  const StandardStream stream_;
  const Callbacks& callbacks_;
  Descriptor reader_;
  std::unique_ptr<char[]> buffer_;
  bool grown_ = false;
};

using OutputPipes = std::array<OutputPipe, 2>;

// Returns an in-memory file that holds `bytes`, positioned at its start. On
// failure, returns an invalid descriptor and sets errno.
Descriptor MemoryFile(const char* name, std::string_view bytes) {
  Descriptor file(memfd_create(name, MFD_CLOEXEC));
  for (size_t done = 0; file.valid() && done < bytes.size();) {
    const ssize_t size = pwrite(file.get(), &bytes[done], bytes.size() - done,
                                static_cast<off_t>(done));
    if (size < 0) return {};
    done += size;
  }
  return file;
}

struct RunRequest {
  std::string payload;
  // The descriptors to send, and those of them that the request must close.
  std::vector<int> descriptors;
  std::vector<Descriptor> owned;
};

// Opens the pipes and fills in the contents of a kRun. Returns 0 or an errno.
int PrepareRequest(const Command& command, OutputPipes& pipes,
                   RunRequest& request) {
  const auto add = [&request](Descriptor descriptor) {
    if (!descriptor.valid()) return false;
    request.descriptors.push_back(descriptor.get());
    request.owned.push_back(std::move(descriptor));
    return true;
  };
  const auto copy = [](int fd) {
    return Descriptor(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  };
  if (!add(pipes[0].Open()) ||
      !add(command.merge_stderr ? copy(request.descriptors[0])
                                : pipes[1].Open())) {
    return errno;
  }
  if (command.stdin_descriptor >= 0) {
    if (!add(copy(command.stdin_descriptor))) return errno;
  } else if (!command.stdin_bytes.empty() &&
             !add(MemoryFile("stdin", command.stdin_bytes))) {
    return errno;
  }
  request.payload = EncodeCommand(command);
  if (request.payload.size() > kMaxPayloadBytes) {
    if (!add(MemoryFile("command", request.payload))) return errno;
    request.payload.clear();
  }
  if (command.lease != nullptr)
    request.descriptors.push_back(command.lease->descriptor());
  return 0;
}

// Passes output and progress to the callbacks until kEnded arrives or the
// socket fails, and returns that message or error. Creates `leftovers` if the
// main process leaves other processes behind.
Received RelayUntilEnded(int socket, const Command& command,
                         Execution& execution, OutputPipes& pipes,
                         const Callbacks& callbacks,
                         std::optional<LeftoverWatch>& leftovers) {
  const auto report_progress = [&](const ProgressReport& report) {
    if (callbacks.on_progress) callbacks.on_progress(report);
  };
  while (true) {
    int timeout = -1;
    if (leftovers && leftovers->Check()) {
      timeout = static_cast<int>(LeftoverWatch::kInterval.count());
      // Send a heartbeat. The wait for leftovers has its own limits, and must
      // not be taken for a stall.
      report_progress({});
    }
    std::array<pollfd, 3> events = {pollfd{pipes[0].fd(), POLLIN},
                                    pollfd{pipes[1].fd(), POLLIN},
                                    pollfd{socket, POLLIN}};
    if (poll(events.data(), events.size(), timeout) <= 0) continue;
    size_t delivered = 0;
    if (events[0].revents != 0) delivered += pipes[0].DeliverChunk();
    if (events[1].revents != 0) delivered += pipes[1].DeliverChunk();
    if (leftovers && delivered > 0) leftovers->NoteOutput();
    if (events[2].revents == 0) continue;
    std::array<char, kMaxProgressLineBytes> line;
    const Received received = Receive(socket, line);
    if (received.error != 0 || received.message.type == Message::Type::kEnded) {
      return {.error = received.error, .message = received.message};
    }
    if (received.message.type == Message::Type::kLeftovers) {
      // Deliver the main process's remaining output first, so that it does not
      // count as progress of the leftovers.
      for (OutputPipe& pipe : pipes) pipe.Drain();
      leftovers.emplace(execution, command.leftover_limit);
      continue;
    }
    if (leftovers) leftovers->NoteOutput();
    report_progress(ParseProgressLine({line.data(), received.payload.size()}));
  }
}

CommandResult ToCommandResult(const Command& command,
                              const ExitReport& exit_report) {
  if (exit_report.spawn_failure.step != SpawnStep::kNone)
    return SpawnError(command, exit_report.spawn_failure);
  if (exit_report.lease_ran_out)
    return {.kind = CommandResult::Kind::kLeaseRanOut};
  const int status = exit_report.wait_status;
  const bool exited = WIFEXITED(status);
  return {.kind = exited ? CommandResult::Kind::kExited
                         : CommandResult::Kind::kSignalled,
          .exit_code = exited ? WEXITSTATUS(status) : 0,
          .signal = exited ? 0 : WTERMSIG(status),
          .cpu_time = std::chrono::microseconds(exit_report.cpu_microseconds),
          .peak_memory_bytes = exit_report.peak_memory_bytes,
          .helper_got_sigterm = exit_report.got_sigterm};
}

}  // namespace

std::optional<CommandResult> Helper::Run(const Command& command,
                                         Execution& execution,
                                         const Callbacks& callbacks) {
  OutputPipes pipes = {OutputPipe(StandardStream::kStdout, callbacks),
                       OutputPipe(StandardStream::kStderr, callbacks)};
  Received last;
  std::optional<LeftoverWatch> leftovers;
  {
    const absl::Cleanup disconnect = [&] { execution.Disconnect(); };
    RunRequest request;
    int error = PrepareRequest(command, pipes, request);
    const Message run = {.type = Message::Type::kRun,
                         .leased = command.lease != nullptr};
    if (error == 0) {
      error = execution.Connect(pid_, socket_.get(), run, request.payload,
                                request.descriptors);
    }
    if (error == ECANCELED) {
      return CommandResult{.kind = CommandResult::Kind::kSignalled,
                           .signal = SIGTERM};
    }
    alive_ = error != EPIPE && error != ECONNRESET;
    if (!alive_) return std::nullopt;
    if (error != 0) return SystemError(command, error);
    request = {};  // Close this process's copies of the descriptors.

    last = RelayUntilEnded(socket_.get(), command, execution, pipes, callbacks,
                           leftovers);
    alive_ = last.error == 0;
    // ECONNRESET means that the helper died with a message unread. If nothing
    // else was sent, that message was the kRun, and the command never started.
    if (last.error == ECONNRESET && !execution.ever_signalled())
      return std::nullopt;
  }
  for (OutputPipe& pipe : pipes) pipe.Drain();
  if (alive_) {
    CommandResult result = ToCommandResult(command, last.message.exit_report);
    if (leftovers) leftovers->AddToResult(result);
    return result;
  }
  return CommandResult{.kind = CommandResult::Kind::kHelperLost,
                       .error = "the helper process (pid " +
                                std::to_string(pid_) + ") of " +
                                Shortened(command.argv[0]) + " was killed"};
}

}  // namespace drover::process
