#include "server/secrets.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "client/connection/secret_files.h"
#include "server/log/log.h"
#include "server/model/propagate.h"
#include "server/model/random.h"
#include "server/store/commit_mark.h"

namespace drover {
namespace {

// The error is that of the first bad file. The others count all the same.
// After RESOURCE_EXHAUSTED, which says nothing of the files, nothing changes.
absl::Status LoadTokens(const TokenFiles& files, Access& access) {
  absl::Status status;
  std::vector<Token> tokens;
  for (const auto& [scope, file] : files) {
    const auto read = ReadTokens(file);
    if (absl::IsResourceExhausted(read.status())) return read.status();
    status.Update(read.status());
    if (!read.ok()) continue;
    for (const std::string& text : *read) tokens.push_back({text, scope});
  }
  access.SetTokens(tokens);
  return status;
}

}  // namespace

absl::StatusOr<bool> EnsureSecretFile(const std::filesystem::path& file,
                                      const std::string& text) {
  // A link whose target is away, as on a mount that is late, is not replaced.
  if (struct stat status; lstat(file.c_str(), &status) == 0 || errno != ENOENT)
    return false;
  // By way of another name, so that a crash leaves no half of one.
  const std::string draft = file.native() + ".new";
  unlink(draft.c_str());
  const int descriptor =
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0)
    return absl::ErrnoToStatus(errno, "cannot create " + draft);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  if (write(descriptor, text.data(), text.size()) != std::ssize(text) ||
      fsync(descriptor) != 0 || std::rename(draft.c_str(), file.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write " + file.native());
  }
  DROVER_RETURN_IF_ERROR(SyncFolder(file.parent_path()));
  return true;
}

absl::Status EnsureToken(const std::filesystem::path& file) {
  constexpr size_t kRandomBytes = 32;
  return EnsureSecretFile(file, RandomHex(kRandomBytes) + "\n").status();
}

std::unique_ptr<pool::Pool> MakeSecretReader() {
  return std::make_unique<pool::Pool>(pool::Options{
      .tick = kSecretsPeriod, .suspension_after = 2 * kSecretsPeriod});
}

absl::Status FollowSecrets(pool::Pool& reader, const TokenFiles& files,
                           const std::shared_ptr<Access>& access,
                           const std::shared_ptr<ServerTls>& tls) {
  DROVER_RETURN_IF_ERROR(LoadTokens(files, *access));
  reader.Submit(
      [files, access, last = absl::OkStatus()]() mutable {
        const absl::Status status = LoadTokens(files, *access);
        if (std::exchange(last, status) == status || status.ok()) return;
        Log(LogLevel::kError,
            absl::IsResourceExhausted(status)
                ? "keeping the old tokens"
                : "a token file is bad, and admits nobody",
            {{"why", std::string(status.message())}});
      },
      {.repeat_after = kSecretsPeriod});
  if (tls == nullptr) return absl::OkStatus();
  reader.Submit(
      [tls, last = absl::OkStatus()]() mutable {
        const absl::Status status = tls->Refresh();
        if (std::exchange(last, status) == status || status.ok()) return;
        Log(LogLevel::kError, "a TLS file is bad; keeping the old ones",
            {{"why", std::string(status.message())}});
      },
      {.repeat_after = kSecretsPeriod});
  return absl::OkStatus();
}

}  // namespace drover
