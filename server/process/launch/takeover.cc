#include "server/process/launch/takeover.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/process/confine/files.h"
#include "server/process/protocol.h"

namespace drover::process {
namespace {

constexpr char kSocketSuffix[] = ".sock";

// Returns a datagram socket on which `attach`, which is bind or connect, has
// been called with `path`. A socket's path is limited to 107 bytes, so this
// goes by way of a descriptor of the folder. On failure, sets errno.
Descriptor SocketAt(const std::string& path, decltype(bind)* attach) {
  const Descriptor folder(open(ParentOf(path).c_str(), O_PATH | O_CLOEXEC));
  Descriptor result(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!folder.valid() || !result.valid()) return {};
  sockaddr_un address = {.sun_family = AF_UNIX};
  absl::StrCat(PathOf(folder), path.substr(path.rfind('/')))
      .copy(address.sun_path, sizeof address.sun_path - 1);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  if (attach(result.get(), generic, sizeof address) != 0) return {};
  return result;
}

int ConnectTo(int socket, const sockaddr* address, socklen_t size) noexcept {
  return connect(socket, address, size);
}

std::optional<KeptCommand> TakeOverHelper(const std::string& path,
                                          const Descriptor& lock,
                                          std::chrono::milliseconds limit) {
  const Descriptor waiting = SocketAt(path, ConnectTo);
  if (!waiting.valid()) {
    // Its helper was killed, or the machine has restarted.
    if (errno == ECONNREFUSED) unlink(path.c_str());
    return std::nullopt;
  }
  auto [ours, theirs] = NewSocketPair();
  if (!ours.valid() ||
      Send(waiting.get(), {.type = Message::Type::kTakeOver},
           {{Passed::kSocket, theirs.get()}, {Passed::kLock, lock.get()}}) != 0)
    return std::nullopt;
  theirs = Descriptor();
  Received ready = ReceiveWithin(ours.get(), static_cast<int>(limit.count()));
  std::unique_ptr<SharedMemory> memory =
      SharedMemory::Open(ready.Take(Passed::kSharedState));
  if (memory == nullptr) {
    // The job will run again, so this attempt must not go on.
    Send(ours.get(), {.type = Message::Type::kGiveUp});
    return std::nullopt;
  }
  auto helper = std::make_shared<Helper>(
      std::make_shared<HelperProcess>(ready.message.pid, std::move(ours)),
      HelperProcess::Record{.memory = std::move(memory)});
  helper->spool().SetFile(ready.Take(Passed::kSpoolFile));
  SpoolSizes sizes = helper->spool().Sizes();
  // The file may have been made since, and only the first blocks are without
  // it.
  for (int64_t& size : sizes) {
    if (helper->spool().lacks_file()) size = std::min(size, kSpoolBlockBytes);
  }
  return KeptCommand{.helper = std::move(helper),
                     .sizes = sizes,
                     .note = ReadWhole(ready.Take(Passed::kContents)),
                     .descriptor = ready.Take(Passed::kKept),
                     .lease = Lease::Open(ready.Take(Passed::kLease))};
}

}  // namespace

absl::Status AwaitEarlierHelpers(const std::string& lock_file,
                                 std::chrono::milliseconds limit) {
  mkdir(ParentOf(lock_file).c_str(), 0700);
  const Descriptor file(
      open(lock_file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file.valid()) {
    const int error = errno;
    return absl::ErrnoToStatus(error, "cannot open " + lock_file);
  }
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (std::chrono::steady_clock::now() >= deadline) {
      // This tells a helper that is still slower that it has been passed over.
      futimens(file.get(), nullptr);
      break;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  // Unlock explicitly. If another thread has just forked, the child's copy of
  // the descriptor would keep the lock after this one is closed.
  flock(file.get(), LOCK_UN);
  return absl::OkStatus();
}

std::vector<KeptCommand> TakeOverHelpers(const std::string& lock_file,
                                         std::chrono::milliseconds limit) {
  // The helpers keep this share of the lock.
  const Descriptor lock(open(lock_file.c_str(), O_RDWR | O_CLOEXEC));
  flock(lock.get(), LOCK_SH | LOCK_NB);
  std::vector<KeptCommand> commands;
  const std::string folder = ParentOf(lock_file);
  for (const std::string& name : NamesIn(folder)) {
    if (!name.ends_with(kSocketSuffix)) continue;
    if (auto command =
            TakeOverHelper(absl::StrCat(folder, "/", name), lock, limit))
      commands.push_back(*std::move(command));
  }
  return commands;
}

WaitingSocket::WaitingSocket(const std::string& lock_file)
    : path_(absl::StrCat(ParentOf(lock_file), "/", getpid(), kSocketSuffix)) {
  unlink(path_.c_str());
  socket_ = SocketAt(path_, bind);
}

WaitingSocket::~WaitingSocket() { unlink(path_.c_str()); }

}  // namespace drover::process
