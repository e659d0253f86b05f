// Keeps a server's tokens and certificates the same as their files.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "drover/pool.h"
#include "server/rpc/access.h"
#include "server/rpc/tls.h"

namespace drover {

using TokenFiles = std::map<Scope, std::filesystem::path>;

// Makes a file with that text, whole, durable and for its owner alone, unless
// something has that name. Returns whether it has made it.
absl::StatusOr<bool> EnsureSecretFile(const std::filesystem::path& file,
                                      const std::string& text);

// The same, with one random token.
absl::Status EnsureToken(const std::filesystem::path& file);

// How often the files of secrets are read again.
inline constexpr std::chrono::seconds kRefreshPeriod{1};

// How long the tokens of a file that is missing or bad stay good, so that
// replacing the file, or a fault of its mount, ends no call.
inline constexpr std::chrono::seconds kBadTokenFileGrace{10};

// Where they are read: a pool, so that a read that hangs cannot hold up the
// server's exit.
std::unique_ptr<pool::Pool> MakeRefreshPool();

// Gives `access` the files' tokens, now and then every second for as long as
// `reader` lives. A file that goes bad later is logged, and after the
// grace admits nobody. Refreshes `tls` as often, unless it is null.
absl::Status WatchSecretFiles(pool::Pool& reader, const TokenFiles& files,
                              const std::shared_ptr<Access>& access,
                              const std::shared_ptr<ServerTls>& tls);

}  // namespace drover
