// Who gets in.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace drover {

// Reads the token, less the white space around it. With `create`, first makes a
// missing file, for its owner alone.
absl::StatusOr<std::string> LoadToken(const std::filesystem::path& file,
                                      bool create);

// `peer` is as gRPC gives it, and `authorization` is the call's header. Whoever
// can reach the Unix socket is in; anyone else needs `token`, and with an empty
// one nobody else is.
absl::Status Admit(std::string_view peer, std::string_view authorization,
                   std::string_view token);

}  // namespace drover
