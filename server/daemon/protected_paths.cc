#include "server/daemon/protected_paths.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "client/connection/connection.h"
#include "drover/paths.h"

namespace drover {
namespace {

namespace fs = std::filesystem;

fs::path PathInVariable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Returns the values that a URI's query gives to keys that end in `key`.
std::vector<std::string_view> QueryValues(std::string_view uri,
                                          const std::string& key) {
  std::vector<std::string_view> values;
  for (size_t at = uri.find(key + "=", uri.find('?')); at != uri.npos;
       at = uri.find(key + "=", at + 1)) {
    const std::string_view rest = uri.substr(at + key.size() + 1);
    values.push_back(rest.substr(0, rest.find('&')));
  }
  return values;
}

// Finds the passwords in the first PostgreSQL URI of an argument or a line.
std::vector<std::string_view> PasswordsInUri(std::string_view text) {
  const size_t scheme_end = text.find("://", text.find("postgres"));
  if (scheme_end == text.npos) return {};
  const std::string_view uri = text.substr(scheme_end + 3);
  std::vector<std::string_view> passwords = QueryValues(uri, "password");
  const size_t at_sign = uri.substr(0, uri.find('/')).rfind('@');
  const size_t colon = uri.find(':');
  if (at_sign != uri.npos && colon < at_sign)
    passwords.push_back(uri.substr(colon + 1, at_sign - colon - 1));
  return passwords;
}

// A file that its owner has closed to others may have a task's secrets.
bool ConfigIsSecret(const fs::path& file) {
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  if (!fs::is_regular_file(status)) return false;
  if ((status.permissions() & fs::perms::others_read) == fs::perms::none)
    return true;
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with('#') && !PasswordsInUri(line).empty()) return true;
  }
  return false;
}

// Returns the files that exist, of those in which libpq looks for secrets.
std::vector<fs::path> SecretFilesOfLibpq(const std::string& uri) {
  const fs::path home = PathInVariable("HOME");
  std::vector<fs::path> files = {
      PathInVariable("PGPASSFILE"),    home / ".pgpass",
      PathInVariable("PGSERVICEFILE"), home / ".pg_service.conf",
      PathInVariable("PGSSLKEY"),      home / ".postgresql/postgresql.key"};
  for (const char* key : {"passfile", "sslkey"})
    std::ranges::copy(QueryValues(uri, key), std::back_inserter(files));
  std::erase_if(files, [](const fs::path& file) {
    std::error_code error;
    return !fs::exists(file, error);
  });
  return files;
}

// Makes the paths absolute. It leaves out empty and repeated ones, and those
// such as /dev/stdin, which mean something else in a job.
std::vector<std::string> UsablePaths(const std::vector<fs::path>& paths) {
  std::vector<std::string> usable;
  for (const fs::path& given : paths) {
    std::error_code error;
    const std::string path = given.empty() ? "" : fs::absolute(given, error);
    const bool is_special =
        path.starts_with("/proc/") ||
        (path.starts_with("/dev/") && !path.starts_with("/dev/shm/"));
    if (!path.empty() && !is_special && std::ranges::count(usable, path) == 0)
      usable.push_back(path);
  }
  return usable;
}

}  // namespace

process::ProtectedPaths ProtectedPathsOf(const Settings& settings) {
  const FixedSettings& fixed = settings.fixed;
  const Credentials credentials = client::WithEnvironment(fixed.credentials);
  std::vector<fs::path> hidden = {credentials.token_file, credentials.tls_key,
                                  fixed.encryption_key_file,
                                  fixed.store_password_file};
  for (const auto& [scope, file] : fixed.token_files) hidden.push_back(file);
  if (fixed.store == StoreKind::kPostgres) {
    std::ranges::copy(SecretFilesOfLibpq(fixed.store_uri),
                      std::back_inserter(hidden));
  }
  // Whoever can change these can admit callers, or pose as a master.
  std::vector<fs::path> read_only = {fixed.tls_client_ca, credentials.tls_ca};
  (ConfigIsSecret(settings.config_file) ? hidden : read_only)
      .push_back(settings.config_file);

  // A worker may share its machine and its user with a master, so this also
  // lists the folders that may be that master's.
  const fs::path home = PathInVariable("HOME");
  std::vector<fs::path> data_folders = {fixed.data_dir, DefaultDataDir(), home,
                                        credentials.token_file.parent_path()};
  constexpr std::string_view kSocketPrefix = "unix:";
  for (const std::string& master : settings.masters) {
    if (!master.starts_with(kSocketPrefix)) continue;
    const fs::path socket = master.substr(kSocketPrefix.size());
    data_folders.push_back(socket.has_parent_path() ? socket.parent_path()
                                                    : ".");
  }

  std::vector<fs::path> work_folders = {home, PathInVariable("TMPDIR"), "/tmp",
                                        "."};
  for (const auto& [name, task] : settings.templates)
    work_folders.emplace_back(task.cwd);
  return {.data_folders = UsablePaths(data_folders),
          .hidden_files = UsablePaths(hidden),
          .read_only_files = UsablePaths(read_only),
          .work_folders = UsablePaths(work_folders)};
}

void ErasePasswordsFromArguments(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    for (const std::string_view password : PasswordsInUri(argv[i]))
      std::fill_n(argv[i] + (password.data() - argv[i]), password.size(), '*');
  }
}

}  // namespace drover
