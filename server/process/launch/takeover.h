// How a new server finds the helpers that an earlier one has left running.
//
// The zygote and each helper that has a server share a lock on one file. A
// helper whose server has gone either kills its tree and exits, or opens a
// socket beside that file and gives up its share. So once a new server has the
// whole lock, every earlier command is either gone or waiting at a socket.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/base/descriptor.h"
#include "server/process/launch/helper.h"
#include "server/process/launch/lease.h"

namespace drover::process {

// A command that an earlier server started with a Keeping. It may have ended.
// If this is destroyed before Launcher::Resume, the command waits for the next
// server.
struct KeptCommand {
  std::shared_ptr<Helper> helper;
  // How much of its spool can be read before Resume.
  SpoolSizes sizes;
  // These two are from its Keeping.
  std::string note;
  Descriptor descriptor;
  // Null if it has no lease.
  std::shared_ptr<Lease> lease;
};

// Waits, for at most `limit`, until every earlier helper has exited or is
// waiting. Creates the lock file and its folder if they are missing.
absl::Status AwaitEarlierHelpers(const std::string& lock_file,
                                 std::chrono::milliseconds limit);

// Connects to every waiting helper. Each has `limit` to answer. One of a later
// version of the protocol is not returned, and has killed its tree.
std::vector<KeptCommand> TakeOverHelpers(const std::string& lock_file,
                                         std::chrono::milliseconds limit);

// The socket at which a helper waits for a new server. It is removed when this
// object is destroyed.
class WaitingSocket {
 public:
  explicit WaitingSocket(const std::string& lock_file);
  WaitingSocket(const WaitingSocket&) = delete;
  WaitingSocket& operator=(const WaitingSocket&) = delete;
  ~WaitingSocket();

  // Negative if the socket could not be made.
  int descriptor() const { return socket_.get(); }

 private:
  const std::string path_;
  Descriptor socket_;
};

}  // namespace drover::process
