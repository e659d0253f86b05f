#include "server/daemon/secrets.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>
#include <vector>

#include "client/base/descriptor.h"
#include "client/base/status_macros.h"
#include "client/connection/connection.h"
#include "client/connection/secret_files.h"
#include "server/log/log.h"
#include "server/store/sqlite/file_system.h"

namespace drover {
namespace {

// How long tokens stay valid after their file goes missing or bad, so that
// replacing the file, or a short outage of its mount, ends no call.
constexpr std::chrono::seconds kBadTokenFileGrace{10};

struct TokenFile {
  void Refresh() {
    const auto read = ReadTokens(path);
    const auto now = std::chrono::steady_clock::now();
    if (read.ok()) texts = *read;
    // Running out of descriptors or memory does not mean that the file is bad.
    if (read.ok() || absl::IsResourceExhausted(read.status())) good_at = now;
    const bool is_new = std::exchange(status, read.status()) != read.status();
    if (read.ok()) return;
    const bool expires = !texts.empty() && now - good_at > kBadTokenFileGrace;
    if (expires) texts.clear();
    if (!is_new && !expires) return;
    Log(LogLevel::kError,
        texts.empty() ? "a token file is bad, and admits nobody"
                      : "keeping the old tokens for now",
        {{"why", std::string(status.message())}});
  }

  Scope scope;
  std::filesystem::path path;
  std::vector<std::string> texts;
  absl::Status status;
  std::chrono::steady_clock::time_point good_at =
      std::chrono::steady_clock::now();
};

std::vector<Token> TokensOf(const std::vector<TokenFile>& files) {
  std::vector<Token> tokens;
  for (const TokenFile& file : files) {
    for (const std::string& text : file.texts)
      tokens.push_back({text, file.scope});
  }
  return tokens;
}

}  // namespace

absl::StatusOr<bool> EnsureSecretFile(const std::filesystem::path& file,
                                      const std::string& text) {
  // lstat also finds a dangling symbolic link, whose target may not be mounted
  // yet.
  if (struct stat status; lstat(file.c_str(), &status) == 0 || errno != ENOENT)
    return false;
  // Write under another name and rename, so that a crash leaves no partial
  // file.
  const std::string draft = file.native() + ".new";
  unlink(draft.c_str());
  const Descriptor out(
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!out.valid()) return absl::ErrnoToStatus(errno, "cannot create " + draft);
  if (write(out.get(), text.data(), text.size()) != std::ssize(text) ||
      fsync(out.get()) != 0 || std::rename(draft.c_str(), file.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write " + file.native());
  }
  DROVER_RETURN_IF_ERROR(SyncFolder(file.parent_path()));
  return true;
}

absl::Status CheckMasters(const std::set<std::string>& masters,
                          const Credentials& credentials) {
  for (const std::string& master : masters) {
    DROVER_ASSIGN_OR_RETURN(const auto address, client::Address::Parse(master));
    DROVER_RETURN_IF_ERROR(client::Connection::Prepare(
                               address, client::WithEnvironment(credentials))
                               .status());
  }
  return absl::OkStatus();
}

absl::Status WatchSecretFiles(pool::Pool& reader, const TokenFiles& files,
                              const std::shared_ptr<Access>& access,
                              const std::shared_ptr<ServerTls>& tls) {
  std::vector<TokenFile> watched;
  for (const auto& [scope, file] : files) {
    DROVER_ASSIGN_OR_RETURN(auto texts, ReadTokens(file));
    watched.push_back({scope, file, std::move(texts)});
  }
  access->SetTokens(TokensOf(watched));
  reader.Submit(
      [watched, access]() mutable {
        for (TokenFile& file : watched) file.Refresh();
        access->SetTokens(TokensOf(watched));
      },
      {.repeat_after = kRefreshPeriod});
  if (tls == nullptr) return absl::OkStatus();
  reader.Submit(
      [tls, last = absl::OkStatus()]() mutable {
        const absl::Status status = tls->Refresh();
        if (std::exchange(last, status) == status || status.ok()) return;
        Log(LogLevel::kError, "a TLS file is bad; keeping the old ones",
            {{"why", std::string(status.message())}});
      },
      {.repeat_after = kRefreshPeriod});
  return absl::OkStatus();
}

}  // namespace drover
