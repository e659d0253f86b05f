#include "server/rpc/listener.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <limits>
#include <string>
#include <system_error>
#include <utility>

#include "client/base/status_macros.h"
#include "server/log/log.h"

namespace drover {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
constexpr std::chrono::milliseconds kPauseAfterError{50};
constexpr std::chrono::milliseconds kSocketCheckPeriod{500};
constexpr std::chrono::seconds kWarningPeriod{10};
// The kernel drops a connection whose data goes unacknowledged for this long.
// gRPC waits equally long for the answer to a ping.
constexpr int kTcpUserTimeoutMs = 20'000;

void SetOption(int descriptor, int level, int name, int value) {
  setsockopt(descriptor, level, name, &value, sizeof(value));
}

// Returns a socket that listens on `address`. An error starts with `subject`.
absl::StatusOr<Descriptor> Listen(const sockaddr* address, socklen_t size,
                                  const std::string& subject) {
  Descriptor listening(
      socket(address->sa_family, SOCK_STREAM | kSocketFlags, 0));
  const int descriptor = listening.get();
  if (descriptor < 0) return absl::ErrnoToStatus(errno, subject);
  if (address->sa_family == AF_INET6)
    SetOption(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (address->sa_family == AF_UNIX) {
    // bind creates the file with this mode, so that no umask opens it to
    // others.
    fchmod(descriptor, S_IRWXU);
  } else {
    // Accepted connections inherit these options.
    SetOption(descriptor, SOL_SOCKET, SO_REUSEADDR, 1);
    SetOption(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
    SetOption(descriptor, IPPROTO_TCP, TCP_USER_TIMEOUT, kTcpUserTimeoutMs);
  }
  // The kernel lowers the backlog to its own limit.
  if (bind(descriptor, address, size) == 0 &&
      listen(descriptor, std::numeric_limits<int>::max()) == 0)
    return listening;
  return absl::ErrnoToStatus(errno, subject);
}

in_port_t& PortOf(sockaddr_storage& address) {
  return address.ss_family == AF_INET6
             ? reinterpret_cast<sockaddr_in6&>(address).sin6_port
             : reinterpret_cast<sockaddr_in&>(address).sin_port;
}

// Applies the thresholds that listener.h gives. A new descriptor gets the
// lowest free number, so all numbers below it are in use.
bool LeavesEnoughDescriptors(int descriptor, bool is_local) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<rlim_t>(descriptor) <
         limit.rlim_cur - limit.rlim_cur / (is_local ? 8 : 4);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(
    const std::filesystem::path& socket,
    const std::optional<HostPort>& tcp_address) {
  std::unique_ptr<Listener> listener(new Listener(socket));
  if (struct stat old{};
      lstat(socket.c_str(), &old) == 0 && S_ISSOCK(old.st_mode))
    unlink(socket.c_str());
  DROVER_ASSIGN_OR_RETURN(Descriptor local, listener->MakeSocketFile());
  listener->descriptors_.push_back(std::move(local));
  if (tcp_address) DROVER_RETURN_IF_ERROR(listener->BindTcp(*tcp_address));
  return listener;
}

Listener::~Listener() {
  thread_.request_stop();
  // Shutting the sockets down wakes the thread from poll.
  for (const Descriptor& listening : descriptors_)
    shutdown(listening.get(), SHUT_RDWR);
  thread_ = {};
  // The file may be another server's, if the data folder has been replaced.
  if (struct stat file{}; !descriptors_.empty() &&
                          lstat(socket_.c_str(), &file) == 0 &&
                          file.st_ino == socket_inode_)
    unlink(socket_.c_str());
}

absl::StatusOr<Descriptor> Listener::MakeSocketFile() {
  const std::string subject = "cannot listen on " + socket_.native();
  sockaddr_un address{.sun_family = AF_UNIX};
  if (socket_.native().size() >= sizeof(address.sun_path))
    return absl::ErrnoToStatus(ENAMETOOLONG, subject);
  socket_.native().copy(address.sun_path, sizeof(address.sun_path) - 1);
  DROVER_ASSIGN_OR_RETURN(Descriptor listening,
                          Listen(reinterpret_cast<const sockaddr*>(&address),
                                 sizeof(address), subject));
  if (struct stat file{}; lstat(socket_.c_str(), &file) == 0)
    socket_inode_ = file.st_ino;
  return listening;
}

absl::Status Listener::RestoreSocketFile() {
  if (struct stat file{}; lstat(socket_.c_str(), &file) == 0 || errno != ENOENT)
    return absl::OkStatus();
  DROVER_ASSIGN_OR_RETURN(const Descriptor listening, MakeSocketFile());
  // The new socket takes the number of the old one, which Serve is polling.
  dup3(listening.get(), descriptors_.front().get(), O_CLOEXEC);
  Log(LogLevel::kWarn, "the socket was removed, and has been made again",
      {{"socket", socket_.native()}});
  return absl::OkStatus();
}

absl::Status Listener::BindTcp(const HostPort& address) {
  const std::string subject = "cannot listen on " + address.ToString();
  // Either wildcard means every address. "::" covers IPv4 too, and "0.0.0.0" is
  // the fallback for a machine without IPv6.
  std::vector<HostPort> choices = {address};
  if (address.host == "0.0.0.0" || address.host == "::")
    choices = {{"::", address.port}, {"0.0.0.0", address.port}};
  absl::Status last_error = absl::UnavailableError(subject);
  for (const HostPort& choice : choices) {
    DROVER_ASSIGN_OR_RETURN(const auto found, choice.AddressesToBind());
    for (const addrinfo* one = found.get(); one != nullptr;
         one = one->ai_next) {
      sockaddr_storage bound{};
      auto* const as_address = reinterpret_cast<sockaddr*>(&bound);
      socklen_t size = one->ai_addrlen;
      std::memcpy(&bound, one->ai_addr, size);
      // If port 0 was asked for, every address uses the port that the first one
      // got.
      if (tcp_port_ != 0) PortOf(bound) = htons(tcp_port_);
      absl::StatusOr<Descriptor> listening = Listen(as_address, size, subject);
      if (!listening.ok()) {
        last_error = listening.status();
        continue;
      }
      getsockname(listening->get(), as_address, &size);
      descriptors_.push_back(*std::move(listening));
      tcp_port_ = ntohs(PortOf(bound));
    }
    if (tcp_port_ != 0) return absl::OkStatus();
  }
  return last_error;
}

void Listener::Start(ConnectionHandler local, ConnectionHandler tcp) {
  thread_ = std::jthread([this, local = std::move(local),
                          tcp = std::move(tcp)](const std::stop_token& stop) {
    Serve(stop, local, tcp);
  });
  pthread_setname_np(thread_.native_handle(), "drover-listen");
}

void Listener::Serve(const std::stop_token& stop,
                     const ConnectionHandler& local,
                     const ConnectionHandler& tcp) {
  using Clock = std::chrono::steady_clock;
  auto quiet_until = Clock::time_point::min();
  const auto warn = [&](const std::string& why) {
    const auto now = Clock::now();
    if (now < quiet_until) return;
    quiet_until = now + kWarningPeriod;
    Log(LogLevel::kWarn, "cannot take more connections", {{"why", why}});
  };
  std::vector<pollfd> events;
  events.reserve(descriptors_.size());
  for (const Descriptor& listening : descriptors_)
    events.push_back({.fd = listening.get(), .events = POLLIN});
  auto next_socket_check = Clock::now() + kSocketCheckPeriod;
  while (!stop.stop_requested()) {
    if (const auto now = Clock::now(); now >= next_socket_check) {
      next_socket_check = now + kSocketCheckPeriod;
      if (const absl::Status restored = RestoreSocketFile(); !restored.ok())
        warn(std::string(restored.message()));
    }
    if (poll(events.data(), events.size(), kSocketCheckPeriod.count()) < 0) {
      std::this_thread::sleep_for(kPauseAfterError);
      continue;
    }
    for (const pollfd& event : events) {
      if (event.revents == 0 || stop.stop_requested()) continue;
      const bool is_local = event.fd == descriptors_.front().get();
      const int connection = accept4(event.fd, nullptr, nullptr, kSocketFlags);
      const int cause = errno;
      if (connection >= 0 && LeavesEnoughDescriptors(connection, is_local)) {
        (is_local ? local : tcp)(event.fd, connection);
      } else if (connection >= 0) {
        close(connection);
        warn("the remaining descriptors are kept for jobs");
      } else if (cause == EMFILE || cause == ENFILE || cause == ENOBUFS ||
                 cause == ENOMEM) {
        warn(std::generic_category().message(cause));
        std::this_thread::sleep_for(kPauseAfterError);
      }
    }
  }
}

}  // namespace drover
