// What the server knows of the process at the other end of its Unix socket, and
// how that reaches the process's calls.
//
// gRPC tells a call two things about its connection: the type of the
// credentials that it was accepted with, and the address of the peer. A
// confined job's connection is accepted with "local" credentials and any other
// with "insecure" ones, which are the same on the wire. A client's Unix socket
// has no address, so a job's connection is forwarded through a socket whose
// address names the job. A call thus never depends on a descriptor or a pid,
// which may have been reused, and its rights never depend on how gRPC spells an
// address.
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
// SocketPeerOf turns back into `caller`.
absl::StatusOr<std::array<Descriptor, 2>> MakeSocketsFor(
    const std::string& caller);

// Reads a call's peer address and its transport security type, as gRPC gives
// them. Returns nothing for TCP. A peer on the socket counts as confined unless
// the type shows that it is not.
std::optional<SocketPeer> SocketPeerOf(std::string_view address,
                                       std::string_view security_type);

}  // namespace drover
