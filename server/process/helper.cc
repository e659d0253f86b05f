#include "server/process/helper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <memory>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "server/process/lease.h"
#include "server/process/progress_line.h"
#include "server/process/protocol.h"

namespace drover::process {
namespace {

std::string ErrorText(int error) {
  return std::generic_category().message(error);
}

// Keeps a name of any length from swelling an error message.
std::string Shortened(const std::string& name) {
  constexpr size_t kMaxBytes = 512;
  return name.size() <= kMaxBytes ? name : name.substr(0, kMaxBytes) + "...";
}

// The read end of a command's stdout or stderr. Each command has new pipes: it
// may have passed one to a process outside its tree.
class OutputPipe {
 public:
  OutputPipe(Stream stream, const Callbacks& callbacks)
      : stream_(stream), callbacks_(callbacks) {}

  // Returns the write end; else none, and errno.
  Descriptor Open() {
    std::array<int, 2> ends;
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
    reader_ = Descriptor(ends[0]);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    return Descriptor(ends[1]);
  }

  // Negative after the end of the stream.
  int fd() const { return reader_.get(); }

  // Returns the size of the chunk, which is 0 if there was none.
  size_t DeliverChunk() {
    if (!buffer_) {
      buffer_ = std::make_unique_for_overwrite<char[]>(kMaxOutputChunkBytes);
    }
    const ssize_t size = read(fd(), buffer_.get(), kMaxOutputChunkBytes);
    if (size == 0) reader_ = Descriptor();
    if (size <= 0) return 0;
    if (callbacks_.on_output) {
      callbacks_.on_output(stream_, std::string_view(buffer_.get(), size));
    }
    return size;
  }

  // Delivers what is there now, without waiting for the end of the stream.
  void Drain() {
    int left = 0;
    if (!reader_.valid() || ioctl(fd(), FIONREAD, &left) != 0) return;
    for (size_t size = 1; left > 0 && size > 0;
         left -= static_cast<int>(size)) {
      size = DeliverChunk();
    }
  }

 private:
  const Stream stream_;
  const Callbacks& callbacks_;
  Descriptor reader_;
  std::unique_ptr<char[]> buffer_;
};

using OutputPipes = std::array<OutputPipe, 2>;

// A file in memory, positioned at its start; else none, and errno.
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

// The contents of a kRun message.
struct Request {
  std::string payload;
  std::vector<Descriptor> descriptors;
  const Lease* lease = nullptr;
};

// Returns 0 or an errno.
int Prepare(const Command& command, OutputPipes& pipes, Request& request) {
  const auto add = [&request](Descriptor descriptor) {
    if (!descriptor.valid()) return false;
    request.descriptors.push_back(std::move(descriptor));
    return true;
  };
  if (!add(pipes[0].Open()) || !add(pipes[1].Open())) return errno;
  if (!command.stdin_bytes.empty() &&
      !add(MemoryFile("stdin", command.stdin_bytes))) {
    return errno;
  }
  request.lease = command.lease;
  request.payload = EncodeCommand(command);
  if (request.payload.size() > kMaxPayloadBytes) {
    if (!add(MemoryFile("command", request.payload))) return errno;
    request.payload.clear();
  }
  return 0;
}

// Delivers output and progress until kEnded or an error, and returns that.
Received Relay(int socket, OutputPipes& pipes, const Callbacks& callbacks) {
  while (true) {
    std::array<pollfd, 3> events = {pollfd{pipes[0].fd(), POLLIN},
                                    pollfd{pipes[1].fd(), POLLIN},
                                    pollfd{socket, POLLIN}};
    if (poll(events.data(), events.size(), -1) <= 0) continue;
    if (events[0].revents != 0) pipes[0].DeliverChunk();
    if (events[1].revents != 0) pipes[1].DeliverChunk();
    if (events[2].revents == 0) continue;
    std::array<char, kMaxProgressLineBytes> line;
    const Received received = Receive(socket, line);
    if (received.error != 0 || received.message.type == Message::Type::kEnded) {
      return {.error = received.error, .message = received.message};
    }
    if (callbacks.on_progress) {
      callbacks.on_progress(
          ParseProgressLine({line.data(), received.payload.size()}));
    }
  }
}

Outcome SystemError(const Command& command, int error) {
  Outcome outcome = SpawnError(command, ErrorText(error));
  outcome.shortage =
      error == EAGAIN || error == EMFILE || error == ENFILE || error == ENOMEM;
  return outcome;
}

Outcome ToOutcome(const Command& command, const Ending& ending) {
  if (ending.failed_step == SpawnStep::kEnterFolder) {
    return SpawnError(command, "cannot enter the folder " +
                                   Shortened(command.cwd) + ": " +
                                   ErrorText(ending.error));
  }
  if (ending.failed_step != SpawnStep::kNone) {
    return SystemError(command, ending.error);
  }
  if (ending.lease_ran_out) return {.kind = Outcome::Kind::kLeaseRanOut};
  const int status = ending.wait_status;
  const bool exited = WIFEXITED(status);
  return {.kind = exited ? Outcome::Kind::kExited : Outcome::Kind::kSignalled,
          .exit_code = exited ? WEXITSTATUS(status) : 0,
          .signal = exited ? 0 : WTERMSIG(status),
          .cpu_time = std::chrono::microseconds(ending.cpu_microseconds),
          .peak_memory_bytes = ending.peak_memory_bytes};
}

}  // namespace

// Points an execution at a helper for a while. Under the execution's lock, a
// kStop follows its own command's kRun and precedes the next command's.
class Helper::Attachment {
 public:
  explicit Attachment(Execution& execution) : execution_(execution) {}
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;

  ~Attachment() {
    const std::lock_guard lock(execution_.mutex_);
    execution_.helper_socket_ = -1;
    execution_.helper_pid_.reset();
  }

  // Returns 0 or an errno: ECANCELED if the execution is already stopped.
  int Start(const Helper& helper, const Request& request) {
    std::vector<int> fds;
    fds.reserve(request.descriptors.size());
    for (const Descriptor& each : request.descriptors)
      fds.push_back(each.get());
    const bool leased = request.lease != nullptr;
    if (leased) fds.push_back(request.lease->descriptor());
    const std::lock_guard lock(execution_.mutex_);
    if (execution_.kill_at_) return ECANCELED;
    execution_.helper_socket_ = helper.socket_.get();
    execution_.helper_pid_ = helper.pid_;
    return Send(helper.socket_.get(),
                {.type = Message::Type::kRun, .leased = leased},
                request.payload, fds, MSG_DONTWAIT);
  }

 private:
  Execution& execution_;
};

Helper::Helper(pid_t pid, Descriptor socket, uint64_t generation)
    : pid_(pid), socket_(std::move(socket)), generation_(generation) {}

std::optional<Outcome> Helper::Run(const Command& command, Execution& execution,
                                   const Callbacks& callbacks) {
  OutputPipes pipes = {OutputPipe(Stream::kStdout, callbacks),
                       OutputPipe(Stream::kStderr, callbacks)};
  Received last;
  {
    Attachment attachment(execution);
    Request request;
    int error = Prepare(command, pipes, request);
    if (error == 0) error = attachment.Start(*this, request);
    if (error == ECANCELED) {
      return Outcome{.kind = Outcome::Kind::kSignalled, .signal = SIGTERM};
    }
    alive_ = error != EPIPE && error != ECONNRESET;
    if (!alive_) return std::nullopt;
    if (error != 0) return SystemError(command, error);
    request = {};

    last = Relay(socket_.get(), pipes, callbacks);
    alive_ = last.error == 0;
    // With no kStop sent, the message that it left unread was the kRun.
    if (last.error == ECONNRESET && !execution.stopped()) return std::nullopt;
  }
  for (OutputPipe& pipe : pipes) pipe.Drain();
  if (alive_) return ToOutcome(command, last.message.ending);
  return Outcome{.kind = Outcome::Kind::kHelperLost,
                 .error = "the helper process (pid " + std::to_string(pid_) +
                          ") of " + Shortened(command.argv[0]) + " was killed"};
}

Outcome SpawnError(const Command& command, std::string_view cause) {
  const bool named = !command.argv.empty() && !command.argv[0].empty();
  return {.kind = Outcome::Kind::kSpawnError,
          .error = "cannot run " +
                   (named ? Shortened(command.argv[0]) : "the command") + ": " +
                   std::string(cause)};
}

}  // namespace drover::process
