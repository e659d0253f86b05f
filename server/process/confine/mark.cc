#include "server/process/confine/mark.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/base/descriptor.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/socket_diag.h"

namespace drover::process {
namespace {

// SO_PEERPIDFD, which Linux has had since 6.5.
constexpr int kPeerPidfdOption = 77;

// Returns nullopt if the process is gone or cannot be seen.
std::optional<bool> ReadMark(pid_t pid) {
  if (rlimit limit{}; prlimit(pid, RLIMIT_LOCKS, nullptr, &limit) == 0)
    return limit.rlim_max == 0;
  // Another user's limits can be read only here.
  const std::string limits = ReadProcFile(ProcessFolder(pid) + "/limits");
  const std::vector<std::string_view> soft_and_hard =
      Split(LabelledText(limits, "Max file locks"));
  if (soft_and_hard.size() < 2) return std::nullopt;
  return soft_and_hard[1] == "0";
}

// Returns false if the process is seen not to hold the other end of `socket`.
bool MayHoldOtherEnd(const ucred& peer, int socket) {
  const std::string folder = ProcessFolder(peer.pid);
  struct stat own = {};
  fstat(socket, &own);
  const std::optional<uint64_t> other_end = UnixPeer(own.st_ino);
  const std::vector<int> descriptors = ListNumbered(folder + "/fd");
  if (!other_end || descriptors.empty() ||
      (ReadLink(folder + "/root").empty() && errno == EACCES)) {
    const std::string status = ReadProcFile(folder + "/status");
    const std::vector<std::string_view> uids =
        Split(LabelledText(status, "Uid:"));
    return uids.size() > 1 && ParseNumber(uids[1]) == peer.uid;
  }
  return std::ranges::any_of(descriptors, [&](int fd) {
    return LinkedInode(DescriptorLink(folder, fd), "socket") == other_end;
  });
}

// A job could connect, pass the socket on and exit, so that its pid comes to
// name a process without the mark.
bool PidStillNamesPeer(const ucred& peer, int socket) {
  int fd = -1;
  socklen_t size = sizeof fd;
  if (getsockopt(socket, SOL_SOCKET, kPeerPidfdOption, &fd, &size) != 0)
    return errno == ENOPROTOOPT && MayHoldOtherEnd(peer, socket);
  const Descriptor process(fd);
  pollfd exited = {process.get(), POLLIN};
  return poll(&exited, 1, 0) == 0;
}

}  // namespace

bool MarkAsConfined() {
  const rlimit none = {0, 0};
  return setrlimit(RLIMIT_LOCKS, &none) == 0;
}

bool IsMarkedAsConfined(pid_t pid) { return ReadMark(pid).value_or(false); }

bool PeerIsConfined(int socket) {
  ucred peer = {};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
    return true;
  if (peer.uid != geteuid() && peer.uid != 0) return true;
  // The peer is outside this pid namespace, as the host of a container is. No
  // job that was started in here can get there.
  if (peer.pid == 0) return false;
  const std::optional<bool> marked = ReadMark(peer.pid);
  if (marked) return *marked || !PidStillNamesPeer(peer, socket);
  // With hidepid, /proc does not show root's processes to another user.
  const bool is_hidden_root = peer.uid != geteuid() && kill(peer.pid, 0) != 0 &&
                              errno == EPERM &&
                              access("/proc/1/limits", R_OK) != 0;
  return !is_hidden_root;
}

}  // namespace drover::process
