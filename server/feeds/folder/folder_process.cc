#include "server/feeds/folder/folder_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <clocale>
#include <csignal>
#include <string_view>
#include <system_error>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "client/base/status_macros.h"
#include "google/protobuf/io/zero_copy_stream_impl.h"
#include "google/protobuf/util/delimited_message_util.h"
#include "server/feeds/folder/file_mover.h"
#include "server/feeds/folder/scanner.h"

namespace drover::feeds {
namespace {

using google::protobuf::io::FileInputStream;
using google::protobuf::util::ParseDelimitedFromZeroCopyStream;

// Its argv[0]. The second argument is the folder, for those who read `ps`.
constexpr char kProcessName[] = "drover-scout";

// The scout has the socket as its standard input, and nothing else of ours.
absl::StatusOr<pid_t> SpawnFolderProcess(int socket, std::string folder) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup destroy = [&actions] {
    posix_spawn_file_actions_destroy(&actions);
  };
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_WRONLY, 0);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  std::string name = kProcessName;
  const std::array<char*, 3> argv = {name.data(), folder.data(), nullptr};
  pid_t pid = 0;
  const int error = posix_spawn(&pid, "/proc/self/exe", &actions, nullptr,
                                argv.data(), environ);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start a scout");
  return pid;
}

// False if the other end has gone.
bool SendDelimited(const google::protobuf::MessageLite& message, int socket) {
  std::string bytes;
  google::protobuf::io::StringOutputStream stream(&bytes);
  google::protobuf::util::SerializeDelimitedToZeroCopyStream(message, &stream);
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) rest.remove_prefix(sent);
  }
  return true;
}

void SendToServer(const wire::Reply& reply) {
  if (!SendDelimited(reply, STDIN_FILENO)) _exit(0);
}

void SendHeartbeat() {
  constexpr std::chrono::milliseconds kPause{50};
  static std::chrono::steady_clock::time_point last;
  const auto now = std::chrono::steady_clock::now();
  if (now - last < kPause) return;
  last = now;
  wire::Reply reply;
  reply.set_heartbeat(true);
  SendToServer(reply);
}

wire::Reply Serve(const wire::Request& request, Scanner& scanner) {
  wire::Reply reply;
  if (request.scan()) *reply.mutable_listing() = scanner.Scan();
  for (const std::string& name : request.names()) {
    reply.add_being_written(scanner.BeingWritten(scanner.root() / name));
  }
  FileMover mover(scanner);
  for (const wire::Removal& removal : request.removals()) {
    *reply.add_results() = mover.Remove(removal);
  }
  mover.Sync();
  reply.set_saw_changes(scanner.SawChanges());
  return reply;
}

// glibc gives constructors the arguments of `main`. This one runs after those
// of the libraries, and before the program's own.
__attribute__((constructor(200))) void BecomeFolderProcessIfAsked(int argc,
                                                                  char** argv) {
  if (argc != 2 || std::string_view(argv[0]) != kProcessName) return;
  prctl(PR_SET_NAME, kProcessName);
  // So that a glob's ? and letter case go by characters, not bytes.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  // Sent when a file is opened just as the scout looks for its writers.
  std::signal(SIGIO, SIG_IGN);
  // Ends the process even while the main thread waits for the folder.
  std::thread([] {
    pollfd server{.fd = STDIN_FILENO, .events = POLLRDHUP};
    while (poll(&server, 1, -1) != 1) {
    }
    _exit(0);
  }).detach();

  FileInputStream input(STDIN_FILENO);
  wire::Request request;
  if (!ParseDelimitedFromZeroCopyStream(&request, &input, nullptr)) _exit(0);
  Scanner scanner(request.scan_options(), SendHeartbeat);
  do {
    SendToServer(Serve(request, scanner));
    request.Clear();
  } while (ParseDelimitedFromZeroCopyStream(&request, &input, nullptr));
  _exit(0);
}

}  // namespace

class FolderProcess::Connection {
 public:
  Connection(int socket, pid_t pid)
      : socket_(socket), pid_(pid), input_(socket) {}
  ~Connection() {
    close(socket_);
    try {
      std::thread([pid = pid_] { waitpid(pid, nullptr, 0); }).detach();
    } catch (const std::system_error&) {
      // Not for ever, as it may be stuck on its folder.
      for (int i = 0; i < 100 && waitpid(pid_, nullptr, WNOHANG) == 0; ++i)
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

  static absl::StatusOr<std::unique_ptr<Connection>> Open(
      const std::string& folder) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      return absl::ErrnoToStatus(errno, "cannot start a scout");
    }
    const absl::StatusOr<pid_t> pid = SpawnFolderProcess(ends[1], folder);
    close(ends[1]);
    if (pid.ok()) return std::make_unique<Connection>(ends[0], *pid);
    close(ends[0]);
    return pid.status();
  }

  absl::StatusOr<wire::Reply> Call(const wire::Request& request,
                                   pool::Context& context) {
    const std::stop_callback hang_up(context.stop_token(),
                                     [this] { shutdown(socket_, SHUT_RDWR); });
    context.Heartbeat();
    for (bool ok = SendDelimited(request, socket_); ok;) {
      wire::Reply reply;
      ok = ParseDelimitedFromZeroCopyStream(&reply, &input_, nullptr);
      context.Heartbeat();
      if (ok && !reply.heartbeat()) return reply;
    }
    return absl::UnavailableError("the folder's scout has died");
  }

 private:
  const int socket_;
  const pid_t pid_;
  FileInputStream input_;
};

FolderProcess::FolderProcess(wire::ScanOptions scan_options)
    : scan_options_(std::move(scan_options)) {}

FolderProcess::~FolderProcess() = default;

absl::StatusOr<wire::Reply> FolderProcess::Call(const wire::Request& request,
                                                pool::Context& context) {
  std::unique_ptr<Connection> connection = std::move(connection_);
  if (connection == nullptr) {
    DROVER_ASSIGN_OR_RETURN(connection, Connection::Open(scan_options_.path()));
    wire::Request first;
    *first.mutable_scan_options() = scan_options_;
    DROVER_RETURN_IF_ERROR(connection->Call(first, context).status());
  }
  DROVER_ASSIGN_OR_RETURN(wire::Reply reply,
                          connection->Call(request, context));
  connection_ = std::move(connection);
  return reply;
}

}  // namespace drover::feeds
