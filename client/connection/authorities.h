// Loads the certificate authorities that OpenSSL's environment variables name.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace drover::client {

// Returns, as PEM, the certificates that OpenSSL would trust under
// $SSL_CERT_FILE and $SSL_CERT_DIR, which gRPC ignores. The result is empty if
// neither is set, or if $GRPC_DEFAULT_SSL_ROOTS_FILE_PATH is.
absl::StatusOr<std::string> AuthoritiesFromEnvironment();

}  // namespace drover::client
