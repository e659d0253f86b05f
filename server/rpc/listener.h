// Accepts connections and hands them to gRPC. gRPC's own listeners are not
// used, because they stop for good once the process runs out of descriptors.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "client/base/host_port.h"

namespace drover {

// Listens on a Unix socket and, optionally, on TCP, with one thread.
//
// To leave descriptors for jobs, it closes new TCP connections once three
// quarters of the process's limit are in use. For the Unix socket the threshold
// is seven eighths, so that an operator still gets in. If the socket's file is
// removed, the listener creates it again within a second.
class Listener {
 public:
  // Takes ownership of a new connection. `listening` is the socket that
  // accepted it.
  using ConnectionHandler = std::function<void(int listening, int connection)>;

  // `socket` is an absolute path, and an existing socket there is replaced.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(
      const std::filesystem::path& socket,
      const std::optional<HostPort>& tcp_address);
  // Stops the thread and removes the socket's file.
  ~Listener();

  // Starts accepting. Clients that connect earlier wait in the kernel's
  // backlog.
  void Start(ConnectionHandler local, ConnectionHandler tcp);

  uint16_t tcp_port() const { return tcp_port_; }

 private:
  explicit Listener(std::filesystem::path socket)
      : socket_(std::move(socket)) {}

  // Returns a new listening Unix socket. Its file must not exist yet.
  absl::StatusOr<Descriptor> MakeSocketFile();
  // Creates the socket again if its file is missing.
  absl::Status RestoreSocketFile();
  absl::Status BindTcp(const HostPort& address);
  void Serve(const std::stop_token& stop, const ConnectionHandler& local,
             const ConnectionHandler& tcp);

  const std::filesystem::path socket_;
  // The listening sockets: the Unix socket, then one for each address of the
  // TCP host.
  std::vector<Descriptor> descriptors_;
  ino_t socket_inode_ = 0;
  uint16_t tcp_port_ = 0;
  std::jthread thread_;
};

}  // namespace drover
