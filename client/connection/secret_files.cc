#include "client/connection/secret_files.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <memory>
#include <sstream>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/base/status_macros.h"
#include "client/connection/environment.h"

namespace drover {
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

absl::StatusOr<std::string> ReadSecretFile(const std::filesystem::path& file) {
  constexpr size_t kMaxBytes = size_t{1} << 20;
  if (file.empty()) return "";
  std::ifstream in(file, std::ios::binary);
  std::string text(kMaxBytes + 1, '\0');
  text.resize(in.read(text.data(), std::ssize(text)).gcount());
  if (text.size() > kMaxBytes)
    return absl::InvalidArgumentError(file.native() +
                                      " is over the limit of 1 MiB");
  if (in.eof()) return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  const int cause = errno;
  return absl::Status(cause == EMFILE || cause == ENFILE || cause == ENOMEM
                          ? absl::StatusCode::kResourceExhausted
                          : absl::StatusCode::kInvalidArgument,
                      absl::StrCat("cannot read ", file.native(), ": ",
                                   std::generic_category().message(cause)));
}

absl::StatusOr<std::vector<std::string>> ReadTokens(
    const std::filesystem::path& file) {
  constexpr size_t kMinBytes = 16;
  constexpr size_t kMaxBytes = 1024;
  DROVER_ASSIGN_OR_RETURN(const std::string text, ReadSecretFile(file));
  std::vector<std::string> tokens;
  int number = 0;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.front() == '#') continue;
    if (line.size() < kMinBytes || line.size() > kMaxBytes ||
        !std::ranges::all_of(line, absl::ascii_isgraph)) {
      return absl::InvalidArgumentError(absl::StrCat(
          file.native(), ":", number, ": a token must be ", kMinBytes, " to ",
          kMaxBytes, " ASCII characters, without spaces"));
    }
    tokens.emplace_back(line);
  }
  if (tokens.empty())
    return absl::InvalidArgumentError(file.native() + " holds no token");
  return tokens;
}

absl::Status CheckTlsFiles(const std::filesystem::path& certificate,
                           const std::filesystem::path& key,
                           const std::filesystem::path& ca) {
  if (certificate.empty() != key.empty())
    return absl::InvalidArgumentError(
        "a TLS certificate and its key must be given together");
  for (const auto* file : {&certificate, &key, &ca}) {
    DROVER_RETURN_IF_ERROR(ReadSecretFile(*file).status());
  }
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> owner(
      SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* const context = owner.get();
  // Without this callback, OpenSSL would ask for a passphrase on the terminal.
  SSL_CTX_set_default_passwd_cb(context,
                                [](char*, int, int, void*) { return 0; });
  std::string fault;
  if (!ca.empty() &&
      SSL_CTX_load_verify_locations(context, ca.c_str(), nullptr) != 1) {
    fault = ca.native() + " holds no PEM certificate";
  } else if (!certificate.empty() && SSL_CTX_use_certificate_chain_file(
                                         context, certificate.c_str()) != 1) {
    fault = certificate.native() + " holds no usable PEM certificate";
  } else if (!key.empty() &&
             (SSL_CTX_use_PrivateKey_file(context, key.c_str(),
                                          SSL_FILETYPE_PEM) != 1 ||
              SSL_CTX_check_private_key(context) != 1)) {
    fault = key.native() + " is not the unencrypted PEM key of " +
            certificate.native();
  }
  ERR_clear_error();
  return fault.empty() ? absl::OkStatus() : absl::InvalidArgumentError(fault);
}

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

}  // namespace drover
