// A helper's connection to its server, and to each server that takes over.
#pragma once

#include <poll.h>
#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <map>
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

// Returns the timeout with which poll returns at `time`.
int MillisecondsUntil(std::chrono::steady_clock::time_point time);

// What a helper holds of a command, until its record is used again.
struct HeldForServer {
  explicit HeldForServer(const SharedMemory& memory) : spool(memory) {}

  // The contents of the kRun. `note` points into it.
  std::string request;
  std::string_view note;
  std::unique_ptr<Lease> lease;
  Descriptor kept_descriptor;
  SpoolWriter spool;
};

// See HelperProcess.
struct CommandRecord {
  SharedState& state() const { return memory->state(); }

  std::unique_ptr<SharedMemory> memory;
  std::optional<HeldForServer> held;
};

// When the server goes, the link waits for a new one if the command is to be
// kept. Otherwise, or when the time for that is over, it gives up. The result
// of each earlier command that is still kept goes to a copy of the process,
// which waits by itself.
class ServerLink {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // `lock` is the helper's share of the lock on `lock_file`; see takeover.h.
  // Without a file, no command is kept.
  ServerLink(Descriptor socket, std::string lock_file, Descriptor lock);

  // Makes the record that a kRun names the current one, with nothing held yet.
  // If it cannot be had, this gives up and returns null.
  CommandRecord* UseRecord(Received& run);

  // Makes the server look at the shared state.
  void Notify();

  // What to poll for, before a call to Read.
  pollfd event() const;
  // Reads a message, and returns it unless the link has dealt with it.
  std::optional<Received> Read(std::span<char> buffer = {});
  // Blocks until there is such a message. Returns nothing once the link has
  // given up.
  std::optional<Received> Await(std::span<char> buffer = {});

  bool connected() const { return socket_.valid() && !gave_up_; }
  // When the link will give up, if it is waiting for a server.
  TimePoint deadline() const { return deadline_; }
  // Whether the helper should kill its tree and exit.
  bool gave_up() const {
    return gave_up_ ||
           (!socket_.valid() && std::chrono::steady_clock::now() >= deadline_);
  }

 private:
  void HandleLoss();
  // Waits for a new server, or gives up, as the current command asks.
  void BeginToWait();
  void LeaveToCopy(CommandRecord& record);
  void HandleTakeOver(Received& request);
  // Whether the descriptor could only have come from opening the lock file.
  bool IsOpenLockFile(const Descriptor& file) const;

  const std::string lock_file_;
  std::map<int32_t, CommandRecord> records_;
  // Null until the first command.
  CommandRecord* current_ = nullptr;
  Descriptor socket_;
  Descriptor lock_;
  // The lock file, as it was when the server connected.
  struct stat lock_status_ = {};
  std::optional<WaitingSocket> waiting_;
  TimePoint deadline_ = TimePoint::max();
  bool gave_up_ = false;
  // From then on, only the current record is this process's.
  bool has_left_copies_ = false;
};

}  // namespace drover::process
