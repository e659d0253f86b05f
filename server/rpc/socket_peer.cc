#include "server/rpc/socket_peer.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/base/caller.h"
#include "server/model/random.h"
#include "server/process/diagnose/procfs.h"

namespace drover {
namespace {

// An address is this prefix, random digits that make it unique, and the caller
// with dots for its colons. gRPC escapes none of those characters.
constexpr std::string_view kAddressPrefix = "drover-job-";
constexpr size_t kRandomBytes = 8;
constexpr size_t kBytesBeforeCaller = kAddressPrefix.size() + 2 * kRandomBytes;
constexpr size_t kMaxCallerInAddress =
    sizeof(sockaddr_un::sun_path) - 2 - kBytesBeforeCaller;

bool FitsInAddress(std::string_view caller) {
  return caller.size() <= kMaxCallerInAddress &&
         std::ranges::all_of(caller, [](char c) {
           return absl::ascii_isalnum(c) || c == ':' || c == '-';
         });
}

// The scheme is "unix" or "unix-abstract", and an escaped NUL may follow it.
std::string CallerInAddress(std::string_view address) {
  const size_t start = address.find(kAddressPrefix);
  if (start == address.npos || address.size() - start < kBytesBeforeCaller)
    return "";
  std::string caller(address.substr(start + kBytesBeforeCaller));
  std::ranges::replace(caller, '.', ':');
  return FitsInAddress(caller) ? caller : "";
}

}  // namespace

std::string FindCallerOfProcess(pid_t pid) {
  constexpr int kMaxAncestors = 64;
  const std::string assignment = '\0' + absl::StrCat(kCallerVariable, "=");
  // The server's own variable, if it has one, names another server's job.
  for (int i = 0; i <= kMaxAncestors && pid > 1 && pid != getpid(); ++i) {
    const std::string folder = process::ProcessFolder(pid);
    const std::string environment =
        '\0' + process::ReadProcFile(folder + "/environ");
    if (const size_t at = environment.find(assignment);
        at != std::string::npos) {
      // The value ends at the next NUL.
      const std::string_view caller = &environment[at + assignment.size()];
      return std::string(FitsInAddress(caller) ? caller : "");
    }
    const std::optional<process::TaskStat> stat = process::ReadStat(folder);
    pid = stat ? stat->parent : 0;
  }
  return "";
}

absl::StatusOr<std::array<Descriptor, 2>> MakeSocketsFor(
    const std::string& caller) {
  std::string name =
      absl::StrCat(std::string(kAddressPrefix), RandomHex(kRandomBytes),
                   FitsInAddress(caller) ? caller : "");
  std::ranges::replace(name, ':', '.');
  // The leading NUL makes the address abstract.
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length =
      name.copy(&address.sun_path[1], sizeof address.sun_path - 1);

  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0,
                 ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a pair of sockets");
  }
  std::array sockets = {Descriptor(ends[0]), Descriptor(ends[1])};
  if (bind(ends[0], reinterpret_cast<const sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + 1 + length) != 0) {
    return absl::ErrnoToStatus(errno, "cannot name a socket");
  }
  return sockets;
}

std::optional<SocketPeer> SocketPeerOf(std::string_view address,
                                       std::string_view security_type) {
  if (!address.starts_with("unix") && security_type != "local")
    return std::nullopt;
  return SocketPeer{.confined = security_type != "insecure",
                    .caller = CallerInAddress(address)};
}

}  // namespace drover
