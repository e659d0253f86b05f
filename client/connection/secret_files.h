// The files that hold tokens, certificates and keys. Every error is
// INVALID_ARGUMENT, names the file and quotes nothing from it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace drover {

// Of 1 MiB at most, without its byte-order mark. No file gives no text.
// RESOURCE_EXHAUSTED is a want of descriptors or memory, and no fault of its.
absl::StatusOr<std::string> ReadSecretFile(const std::filesystem::path& file);

// One or more, a line each. Blank lines, and those that begin with #, are
// passed over.
absl::StatusOr<std::vector<std::string>> ReadTokens(
    const std::filesystem::path& file);

// That each is PEM of its kind, and that the key is the certificate's. Those
// two, or `ca`, may be left empty. gRPC would only fail every handshake.
absl::Status CheckTlsFiles(const std::filesystem::path& certificate,
                           const std::filesystem::path& key,
                           const std::filesystem::path& ca);

}  // namespace drover
