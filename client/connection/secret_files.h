// Reads and checks the files that hold tokens, certificates and keys. An error
// names the file and never quotes from it. A bad file is INVALID_ARGUMENT.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace drover {

// Reads a file of at most 1 MiB, and drops its byte-order mark. An empty path
// gives empty text. RESOURCE_EXHAUSTED means that the process ran out of
// descriptors or memory, and the file itself may be fine.
absl::StatusOr<std::string> ReadSecretFile(const std::filesystem::path& file);

// Reads one token from each line, and skips blank lines and lines that begin
// with #. The file must hold at least one token.
absl::StatusOr<std::vector<std::string>> ReadTokens(
    const std::filesystem::path& file);

// Checks that each file is PEM of the right kind, and that the key belongs to
// the certificate. `ca` may be empty, and so may the other two together. Given
// bad files, gRPC would only fail every handshake.
absl::Status CheckTlsFiles(const std::filesystem::path& certificate,
                           const std::filesystem::path& key,
                           const std::filesystem::path& ca);

// Returns, as PEM, the certificates that OpenSSL would trust under
// $SSL_CERT_FILE and $SSL_CERT_DIR, which gRPC ignores. The result is empty if
// neither is set, or if $GRPC_DEFAULT_SSL_ROOTS_FILE_PATH is.
absl::StatusOr<std::string> AuthoritiesFromEnvironment();

}  // namespace drover
