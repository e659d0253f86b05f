#include "server/rpc/socket_connections.h"

#include <sys/socket.h>

#include <chrono>
#include <utility>

#include "server/log/log.h"

namespace drover {
namespace {

constexpr std::chrono::seconds kSearchPatience{1};
// While this many searches hang no more begin, so the pool always has a thread.
constexpr int kMaxHungSearches = 32;

}  // namespace

// Looks for the job of one connection, and serves the connection when that has
// ended or is stuck. Only Run may outlive the owner.
class SocketConnections::Search final : public pool::Task {
 public:
  Search(SocketConnections& owner, int listening, Descriptor connection)
      : owner_(owner),
        find_caller_(owner.lookup_.find_caller),
        searches_(owner.searches_),
        listening_(listening),
        connection_(std::move(connection)),
        confined_(owner.lookup_.is_confined(connection_.get())) {
    socklen_t size = sizeof process_;
    getsockopt(connection_.get(), SOL_SOCKET, SO_PEERCRED, &process_, &size);
  }

  // Does nothing if the connection has been served already.
  void Serve(const std::string& caller) {
    if (!connection_.valid()) return;
    owner_.Serve(listening_, std::move(connection_), {confined_, caller});
  }

 private:
  void Run(pool::Context& /*context*/) override {
    if (++*searches_ <= kMaxHungSearches) caller_ = find_caller_(process_.pid);
    --*searches_;
  }
  void OnChange(pool::Change /*change*/,
                const pool::Activity& /*activity*/) override {
    Serve("");
  }
  void OnEnd(const pool::Outcome& /*outcome*/) override { Serve(caller_); }

  SocketConnections& owner_;
  const std::function<std::string(pid_t)> find_caller_;
  const std::shared_ptr<std::atomic<int>> searches_;
  const int listening_;
  Descriptor connection_;
  const bool confined_;
  ucred process_{};
  std::string caller_;
};

SocketConnections::SocketConnections(Listener::ConnectionHandler serve,
                                     Listener::ConnectionHandler serve_confined,
                                     PeerLookup lookup)
    : serve_(std::move(serve)),
      serve_confined_(std::move(serve_confined)),
      lookup_(std::move(lookup)),
      pool_({.max_limbo = 2 * kMaxHungSearches,
             .stuck_policy = pool::RunningLongerThan(kSearchPatience),
             .tick = std::chrono::milliseconds(100),
             .suspension_after = kSearchPatience,
             .name = "callers"}) {}

void SocketConnections::Add(int listening, int connection) {
  const auto search =
      std::make_shared<Search>(*this, listening, Descriptor(connection));
  if (pool_.TrySubmit(search) != pool::Admission::kAccepted) search->Serve("");
}

void SocketConnections::Serve(int listening, Descriptor connection,
                              const SocketPeer& peer) {
  if (!peer.is_job()) return serve_(listening, connection.Release());
  auto sockets = MakeSocketsFor(peer.caller);
  const absl::Status forwarded =
      sockets.ok()
          ? forwarder_.Add(std::move(connection), std::move(sockets->front()))
          : sockets.status();
  const auto& serve = peer.confined ? serve_confined_ : serve_;
  if (forwarded.ok()) return serve(listening, sockets->back().Release());
  Log(LogLevel::kWarn, "cannot take a job's connection",
      {{"why", std::string(forwarded.message())}});
}

}  // namespace drover
