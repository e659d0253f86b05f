// What the server knows of the process at the other end of its Unix socket, and
// how that reaches the process's calls.
//
// All that gRPC tells a call about its connection is the address of the peer,
// and a client's Unix socket has none. So a job's connection is forwarded
// through a socket whose address spells out what is known of the job. A call
// thus never depends on a descriptor or a pid, which may have been reused.
#pragma once

#include <sys/types.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"

namespace drover {

struct SocketPeer {
  bool is_job() const { return confined || !caller.empty(); }

  // The process belongs to a confined job.
  bool confined = false;
  // The $DROVER_CALLER of the process's job, or empty.
  std::string caller;
};

// Returns the $DROVER_CALLER of the process, or else of its nearest ancestor
// that has one. It is empty if there is none, or if the value is not one that a
// worker would set. This hangs while one of those processes has its memory
// locked, as it may on a dead mount.
std::string FindCallerOfProcess(pid_t pid);

// Returns two connected sockets. To the second, the first has an address that
// PeerAtAddress turns back into `peer`.
absl::StatusOr<std::array<Descriptor, 2>> MakeSocketsFor(
    const SocketPeer& peer);

// Reads a call's peer address, as gRPC gives it. Returns nothing for TCP.
std::optional<SocketPeer> PeerAtAddress(std::string_view address);

}  // namespace drover
