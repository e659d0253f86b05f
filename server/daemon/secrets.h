// Creates and checks the server's secret files, and reloads its tokens and TLS
// certificates when their files change.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "drover/credentials.h"
#include "drover/pool.h"
#include "server/rpc/access.h"
#include "server/rpc/tls.h"

namespace drover {

using TokenFiles = std::map<Scope, std::filesystem::path>;

// Creates `file` atomically and durably, with mode 0600, unless the name
// already exists. Returns whether the file was created.
absl::StatusOr<bool> EnsureSecretFile(const std::filesystem::path& file,
                                      const std::string& text);

// Checks a worker's addresses and credentials, without connecting.
absl::Status CheckMasters(const std::set<std::string>& masters,
                          const Credentials& credentials);

inline constexpr std::chrono::seconds kRefreshPeriod{1};

// Loads the token files into `access`, and reloads them periodically for as
// long as `reader` lives. A file that goes bad later is logged, and its tokens
// expire after a grace period. Also refreshes `tls`, unless that is null.
absl::Status WatchSecretFiles(pool::Pool& reader, const TokenFiles& files,
                              const std::shared_ptr<Access>& access,
                              const std::shared_ptr<ServerTls>& tls);

}  // namespace drover
