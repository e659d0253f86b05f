// A helper's connection to its server, and to each server that takes over.
#pragma once

#include <poll.h>
#include <sys/stat.h>

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "client/base/descriptor.h"
#include "server/process/launch/lease.h"
#include "server/process/launch/shared_state.h"
#include "server/process/launch/spool_writer.h"
#include "server/process/launch/takeover.h"
#include "server/process/protocol.h"

namespace drover::process {

// What a helper holds for its command's server, until the next command.
struct HeldForServer {
  explicit HeldForServer(const SharedMemory& memory) : spool(memory) {}

  // The contents of the kRun. `note` points into it.
  std::string request;
  std::string_view note;
  std::unique_ptr<Lease> lease;
  Descriptor kept_descriptor;
  SpoolWriter spool;
};

// When the server goes, the link waits for a new one if the command is to be
// kept. Otherwise, or when the time for that is over, it gives up.
class ServerLink {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // `lock` is the helper's share of the lock on `lock_file`; see takeover.h.
  // Without a file, no command is kept.
  ServerLink(Descriptor socket, std::string lock_file, Descriptor lock,
             const SharedMemory& memory);

  // Makes the server look at the shared state.
  void Notify();

  // What to poll for, before a call to Read.
  pollfd event() const;
  // Reads a message, and returns it unless the link has dealt with it.
  std::optional<Received> Read(const HeldForServer* held,
                               std::span<char> buffer = {});

  bool connected() const { return socket_.valid() && !gave_up_; }
  // When the link will give up, if it is waiting for a server.
  TimePoint deadline() const { return deadline_; }
  // Whether the helper should kill its tree and exit.
  bool gave_up() const {
    return gave_up_ ||
           (!socket_.valid() && std::chrono::steady_clock::now() >= deadline_);
  }

 private:
  void HandleLoss(const HeldForServer* held);
  void HandleTakeOver(Received& request, const HeldForServer& held);
  // Whether the descriptor could only have come from opening the lock file.
  bool IsOpenLockFile(const Descriptor& file) const;

  const std::string lock_file_;
  const SharedMemory& memory_;
  Descriptor socket_;
  Descriptor lock_;
  // The lock file, as it was when the server connected.
  struct stat lock_status_ = {};
  std::optional<WaitingSocket> waiting_;
  TimePoint deadline_ = TimePoint::max();
  bool gave_up_ = false;
};

}  // namespace drover::process
