#include "server/daemon/port_check.h"

#include <netdb.h>
#include <sys/socket.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "client/base/descriptor.h"
#include "client/base/status_macros.h"

namespace drover {
namespace {

namespace fs = std::filesystem;

// Returns the sockets as /proc/PID/fd names them: "socket:[INODE]".
std::set<std::string> SocketsListeningOn(uint16_t port) {
  constexpr size_t kLocal = 1;
  constexpr size_t kState = 3;
  constexpr size_t kInode = 9;
  constexpr char kListening[] = "0A";
  std::set<std::string> sockets;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream in(table);
    for (std::string line; std::getline(in, line);) {
      const std::vector<std::string> fields =
          absl::StrSplit(line, ' ', absl::SkipEmpty());
      if (fields.size() > kInode && fields[kState] == kListening &&
          fields[kLocal].ends_with(absl::StrFormat(":%04X", port))) {
        sockets.insert(absl::StrCat("socket:[", fields[kInode], "]"));
      }
    }
  }
  return sockets;
}

std::string DescribeListener(uint16_t port) {
  const std::set<std::string> sockets = SocketsListeningOn(port);
  std::error_code error;
  for (fs::directory_iterator process("/proc", error), end; process != end;
       process.increment(error)) {
    for (fs::directory_iterator open(process->path() / "fd", error);
         open != end; open.increment(error)) {
      if (!sockets.contains(fs::read_symlink(open->path(), error))) continue;
      std::string name;
      std::getline(std::ifstream(process->path() / "comm"), name);
      return absl::StrCat(name, " (pid ", process->path().filename().native(),
                          ")");
    }
  }
  return "a process that this user cannot see";
}

}  // namespace

absl::Status CheckPortIsFree(const HostPort& address) {
  const std::string subject = "cannot listen on " + address.ToString();
  DROVER_ASSIGN_OR_RETURN(const auto found, address.AddressesToBind());
  // Check every address of the host. The listener succeeds if it binds any one
  // of them, so it would not notice a port that is taken on the others.
  int last_error = 0;
  bool usable = false;
  for (const addrinfo* one = found.get(); one != nullptr; one = one->ai_next) {
    const Descriptor trial(
        socket(one->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    setsockopt(trial.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    last_error =
        bind(trial.get(), one->ai_addr, one->ai_addrlen) == 0 ? 0 : errno;
    if (last_error == EADDRINUSE) {
      return absl::UnavailableError(absl::StrCat(
          subject, ": the port is in use by ", DescribeListener(address.port)));
    }
    usable = usable || last_error == 0;
  }
  return usable ? absl::OkStatus() : absl::ErrnoToStatus(last_error, subject);
}

}  // namespace drover
