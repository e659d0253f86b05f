// Whether a port can be had, before gRPC or the HTTP server asks for it.
#pragma once

#include "absl/status/status.h"
#include "server/config/listen_address.h"

namespace drover {

// Says why the address cannot be listened on, if it cannot, and which process
// has it.
absl::Status CheckPortIsFree(const ListenAddress& address);

}  // namespace drover
