#include "client/connection/authorities.h"

#include <openssl/x509.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/connection/environment.h"
#include "client/connection/secret_files.h"

namespace drover::client {
namespace {

void AppendFile(const std::filesystem::path& file, std::string& pem) {
  std::ostringstream text;
  text << std::ifstream(file, std::ios::binary).rdbuf();
  absl::StrAppend(&pem, text.str(), "\n");
}

// OpenSSL reads only the names that `openssl rehash` makes, such as 1a2b3c4d.0.
bool IsHashedName(const std::string& name) {
  constexpr size_t kHashDigits = 8;
  return name.find_first_not_of("0123456789abcdef") == kHashDigits &&
         name.find_last_not_of("0123456789") == kHashDigits &&
         name[kHashDigits] == '.';
}

void AppendFolder(const std::filesystem::path& folder, std::string& pem) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (IsHashedName(entry->path().filename())) AppendFile(*entry, pem);
  }
}

}  // namespace

absl::StatusOr<std::string> AuthoritiesFromEnvironment() {
  const std::string file = GetEnv("SSL_CERT_FILE");
  const std::string folders = GetEnv("SSL_CERT_DIR");
  if ((file.empty() && folders.empty()) ||
      !GetEnv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH").empty()) {
    return "";
  }
  if (const absl::Status usable = CheckTlsFiles("", "", file); !usable.ok()) {
    return absl::Status(usable.code(),
                        absl::StrCat("SSL_CERT_FILE: ", usable.message()));
  }
  std::string pem;
  AppendFile(file.empty() ? X509_get_default_cert_file() : file, pem);
  const std::string all =
      folders.empty() ? X509_get_default_cert_dir() : folders;
  for (const absl::string_view folder :
       absl::StrSplit(all, ':', absl::SkipEmpty())) {
    AppendFolder(std::string(folder), pem);
  }
  return pem;
}

}  // namespace drover::client
