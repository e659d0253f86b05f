#include "server/secrets.h"

#include <fcntl.h>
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

absl::Status EnsureToken(const std::filesystem::path& file) {
  constexpr size_t kRandomBytes = 32;
  if (access(file.c_str(), F_OK) == 0) return absl::OkStatus();
  const std::string line = RandomHex(kRandomBytes) + "\n";
  // By way of another name, so that a crash leaves no half of one.
  const std::string draft = file.native() + ".new";
  const int descriptor =
      open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (descriptor < 0)
    return absl::ErrnoToStatus(errno, "cannot create " + draft);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  if (write(descriptor, line.data(), line.size()) != std::ssize(line) ||
      fsync(descriptor) != 0 || std::rename(draft.c_str(), file.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write " + file.native());
  }
  return SyncFolder(file.parent_path());
}

absl::StatusOr<std::unique_ptr<pool::Pool>> FollowSecrets(
    const TokenFiles& files, const std::shared_ptr<Access>& access,
    const std::shared_ptr<ServerTls>& tls) {
  constexpr std::chrono::seconds kPeriod{1};
  DROVER_RETURN_IF_ERROR(LoadTokens(files, *access));
  // A pool, so that a read that hangs cannot hold up the server's exit.
  auto reader = std::make_unique<pool::Pool>(
      pool::Options{.tick = kPeriod, .suspension_after = 2 * kPeriod});
  reader->Submit(
      [files, access, last = absl::OkStatus()]() mutable {
        const absl::Status status = LoadTokens(files, *access);
        if (std::exchange(last, status) == status || status.ok()) return;
        Log(LogLevel::kError,
            absl::IsResourceExhausted(status)
                ? "keeping the old tokens"
                : "a token file is bad, and admits nobody",
            {{"why", std::string(status.message())}});
      },
      {.repeat_after = kPeriod});
  if (tls == nullptr) return reader;
  reader->Submit(
      [tls, last = absl::OkStatus()]() mutable {
        const absl::Status status = tls->Refresh();
        if (std::exchange(last, status) == status || status.ok()) return;
        Log(LogLevel::kError, "a TLS file is bad; keeping the old ones",
            {{"why", std::string(status.message())}});
      },
      {.repeat_after = kPeriod});
  return reader;
}

}  // namespace drover
