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

// The child's argv[0]. Its argv[1] is the folder, only so that `ps` shows it.
constexpr char kProcessName[] = "drover-scout";

// Returns false if the other end has closed the socket.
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

// The child's main loop. glibc passes `main`'s arguments to constructor
// functions. Priority 200 runs this one after those of shared libraries, and
// before the program's static initialisers.
__attribute__((constructor(200))) void BecomeFolderProcessIfAsked(int argc,
                                                                  char** argv) {
  if (argc != 2 || std::string_view(argv[0]) != kProcessName) return;
  prctl(PR_SET_NAME, kProcessName);
  // Make a glob's ? and case folding work on characters instead of bytes.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  // SIGIO arrives if a file is opened while the scanner holds a read lease
  // (F_SETLEASE) on it.
  std::signal(SIGIO, SIG_IGN);
  // This thread exits the process when the server hangs up, even if the main
  // thread is blocked on the folder.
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

// The child gets the socket as its standard input, and no other descriptor of
// the server's.
absl::Status FolderProcess::Start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return absl::ErrnoToStatus(errno, "cannot start the folder's process");
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup destroy = [&actions] {
    posix_spawn_file_actions_destroy(&actions);
  };
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_WRONLY, 0);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  std::string name = kProcessName;
  std::string folder = scan_options_.path();
  const std::array<char*, 3> argv = {name.data(), folder.data(), nullptr};
  const int error = posix_spawn(&pid_, "/proc/self/exe", &actions, nullptr,
                                argv.data(), environ);
  if (error != 0)
    return absl::ErrnoToStatus(error, "cannot start the folder's process");
  socket_ = std::move(ours);
  return absl::OkStatus();
}

void FolderProcess::Stop() {
  if (!socket_.valid()) return;
  socket_ = Descriptor();
  try {
    std::thread([pid = pid_] { waitpid(pid, nullptr, 0); }).detach();
  } catch (const std::system_error&) {
    // With no thread to spare, wait only a second, because the child may be
    // hung.
    for (int i = 0; i < 100 && waitpid(pid_, nullptr, WNOHANG) == 0; ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

absl::StatusOr<wire::Reply> FolderProcess::Call(wire::Request request,
                                                pool::Context& context) {
  if (!socket_.valid()) {
    DROVER_RETURN_IF_ERROR(Start());
    *request.mutable_scan_options() = scan_options_;
  }
  // After any error the child is stopped, so the next call starts a new one.
  absl::Cleanup stop_child = [this] { Stop(); };
  const std::stop_callback hang_up(
      context.stop_token(), [this] { shutdown(socket_.get(), SHUT_RDWR); });
  context.Heartbeat();
  // The child sends nothing after its answer, so no buffered bytes are lost.
  FileInputStream input(socket_.get());
  for (bool ok = SendDelimited(request, socket_.get()); ok;) {
    wire::Reply reply;
    ok = ParseDelimitedFromZeroCopyStream(&reply, &input, nullptr);
    context.Heartbeat();
    if (ok && !reply.heartbeat()) {
      std::move(stop_child).Cancel();
      return reply;
    }
  }
  return absl::UnavailableError("the folder's process has died");
}

}  // namespace drover::feeds
