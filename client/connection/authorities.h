// The certificate authorities that the environment names.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace drover::client {

// As PEM, what OpenSSL would trust under $SSL_CERT_FILE and $SSL_CERT_DIR,
// which gRPC ignores. Empty if neither is set, or if gRPC's own variable is.
absl::StatusOr<std::string> AuthoritiesFromEnvironment();

}  // namespace drover::client
