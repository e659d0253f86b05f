// Takes connections on behalf of gRPC, whose own listeners stop for good when
// they once find no descriptor.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"

namespace drover {

// It turns connections away before they have used up the descriptors that jobs
// need: over TCP from three quarters of the limit, and on the socket from seven
// eighths, so that an operator still gets in. If the socket's file is removed,
// it makes it again within a second.
class Listener {
 public:
  // Is given a new connection, which it then owns.
  using ConnectionHandler = std::function<void(int listening, int connection)>;

  // `socket` is absolute, and one that is there already is replaced.
  // `tcp_address` is HOST:PORT, or empty for none.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(
      const std::filesystem::path& socket, const std::string& tcp_address);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  // Removes the socket. Afterwards no taker is called.
  ~Listener();

  // Until now, callers wait.
  void Start(ConnectionHandler local, ConnectionHandler tcp);

  int tcp_port() const { return tcp_port_; }

 private:
  explicit Listener(std::filesystem::path socket)
      : socket_(std::move(socket)) {}

  absl::Status BindLocal();
  // Gives the descriptor of a new socket, whose file must not be there.
  absl::StatusOr<int> MakeSocketFile();
  // Does nothing unless the socket's file is missing.
  absl::Status RestoreSocketFile();
  absl::Status BindTcp(const std::string& address);
  void Serve(const std::stop_token& stop, const ConnectionHandler& local,
             const ConnectionHandler& tcp);

  const std::filesystem::path socket_;
  // The socket's first, then one for each of the TCP host's addresses.
  std::vector<int> descriptors_;
  // The inode of the socket's file.
  ino_t socket_inode_ = 0;
  int tcp_port_ = 0;
  std::jthread thread_;
};

}  // namespace drover
