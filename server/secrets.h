// Keeps a server's tokens and certificates the same as their files.
#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "drover/pool.h"
#include "server/rpc/access.h"
#include "server/rpc/tls.h"

namespace drover {

using TokenFiles = std::map<Scope, std::filesystem::path>;

// Makes a file with one random token, for its owner alone, unless it is there.
absl::Status EnsureToken(const std::filesystem::path& file);

// Gives `access` the files' tokens, now and then every second for as long as
// the result lives. A file that goes bad later is logged, and admits nobody.
// Refreshes `tls` as often, unless it is null.
absl::StatusOr<std::unique_ptr<pool::Pool>> FollowSecrets(
    const TokenFiles& files, const std::shared_ptr<Access>& access,
    const std::shared_ptr<ServerTls>& tls);

}  // namespace drover
