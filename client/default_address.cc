#include "client/default_address.h"

#include <filesystem>
#include <system_error>

#include "client/base/caller.h"
#include "client/connection/environment.h"
#include "drover/paths.h"

namespace drover::client {

std::string DefaultAddress(const Credentials& credentials) {
  if (std::string named = GetEnv("DROVER_SERVER"); !named.empty()) return named;
  const std::filesystem::path socket = DefaultDataDir() / kSocketFileName;
  std::string local = "unix:" + socket.string();
  std::string own = GetEnv(kJobServerVariable);
  if (own.empty() || !GetEnv("DROVER_DATA_DIR").empty()) return local;
  // Over TCP a call without credentials could only be refused.
  const bool may_get_in =
      own.starts_with("unix:") || !credentials.token.empty() ||
      !credentials.token_file.empty() || !credentials.tls_cert.empty();
  std::error_code ignored;
  return may_get_in || !std::filesystem::exists(socket, ignored) ? own : local;
}

}  // namespace drover::client
