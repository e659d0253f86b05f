// Finds out who is behind each new connection to the Unix socket, before gRPC
// gets it. socket_peer.h says how its calls then learn that.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "drover/pool.h"
#include "server/process/confine/mark.h"
#include "server/rpc/forwarder.h"
#include "server/rpc/listener.h"
#include "server/rpc/socket_peer.h"

namespace drover {

// The ways to look at a peer, which tests replace.
struct PeerLookup {
  // Takes the connection, and must not block.
  std::function<bool(int)> is_confined = process::PeerIsConfined;
  std::function<std::string(pid_t)> find_caller = FindCallerOfProcess;
};

// Looking for a peer's job may hang, so that runs on a watched thread. After a
// second the connection is served without it. Whether the peer is confined is
// always known. Thread-safe.
class SocketConnections {
 public:
  // The handlers give a connection to gRPC, each with its own credentials.
  SocketConnections(Listener::ConnectionHandler serve,
                    Listener::ConnectionHandler serve_confined,
                    PeerLookup lookup);

  // Takes a connection that has just been accepted. It does not block.
  void Add(int listening, int connection);

  // Serves no more connections. The forwarded ones last as long as this object.
  void Stop() { pool_.Shutdown(std::chrono::seconds(0)); }

 private:
  class Search;

  void Serve(int listening, Descriptor connection, const SocketPeer& peer);

  const Listener::ConnectionHandler serve_;
  const Listener::ConnectionHandler serve_confined_;
  const PeerLookup lookup_;
  // How many searches are running. All but one of them hang.
  const std::shared_ptr<std::atomic<int>> searches_ =
      std::make_shared<std::atomic<int>>(0);
  Forwarder forwarder_;
  pool::Pool pool_;
};

}  // namespace drover
