#include "server/rpc/access.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/model/propagate.h"

namespace drover {
namespace {

constexpr size_t kRandomBytes = 32;
constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxTokenBytes = 1024;

// By way of another name, so that a crash leaves no half of one.
absl::Status CreateToken(const std::filesystem::path& file) {
  std::string random(kRandomBytes, '\0');
  if (getentropy(random.data(), random.size()) != 0)
    return absl::ErrnoToStatus(errno, "getentropy");
  const std::string line = absl::BytesToHexString(random) + "\n";
  const std::string draft = file.native() + ".new";
  const int descriptor =
      open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (descriptor < 0)
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot create ", draft));
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  if (write(descriptor, line.data(), line.size()) != std::ssize(line) ||
      fsync(descriptor) != 0 || std::rename(draft.c_str(), file.c_str()) != 0) {
    return absl::ErrnoToStatus(errno,
                               absl::StrCat("cannot write ", file.native()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> LoadToken(const std::filesystem::path& file,
                                      bool create) {
  if (create && access(file.c_str(), F_OK) != 0)
    DROVER_RETURN_IF_ERROR(CreateToken(file));
  std::ifstream in(file);
  if (!in)
    return absl::ErrnoToStatus(
        errno, absl::StrCat("cannot read the token in ", file.native()));
  std::string text(2 * kMaxTokenBytes, '\0');
  text.resize(in.read(text.data(), std::ssize(text)).gcount());
  const std::string token(
      absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF")));
  if (token.size() < kMinTokenBytes || token.size() > kMaxTokenBytes ||
      !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(absl::StrCat(
        file.native(), " must hold one token of ", kMinTokenBytes, " to ",
        kMaxTokenBytes, " ASCII characters, without spaces"));
  }
  return token;
}

absl::Status Admit(std::string_view peer, std::string_view authorization,
                   std::string_view token) {
  constexpr std::string_view kScheme = "bearer ";
  if (peer.starts_with("unix:")) return absl::OkStatus();
  if (absl::AsciiStrToLower(
          std::string(authorization.substr(0, kScheme.size()))) != kScheme) {
    return absl::UnauthenticatedError(
        "a call over TCP needs the header \"authorization: Bearer TOKEN\"");
  }
  const std::string_view given = authorization.substr(kScheme.size());
  if (token.empty() || given.size() != token.size() ||
      CRYPTO_memcmp(given.data(), token.data(), token.size()) != 0) {
    return absl::UnauthenticatedError("the token is wrong");
  }
  return absl::OkStatus();
}

}  // namespace drover
