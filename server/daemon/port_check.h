// Checks a TCP port before the server starts, to give a better error than gRPC
// or the HTTP server would.
#pragma once

#include "absl/status/status.h"
#include "client/base/host_port.h"

namespace drover {

// Fails if the address cannot be bound. If the port is in use, the error names
// the process that has it.
absl::Status CheckPortIsFree(const HostPort& address);

}  // namespace drover
