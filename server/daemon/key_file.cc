#include "server/daemon/key_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/descriptor.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "client/connection/secret_files.h"
#include "server/daemon/secrets.h"
#include "server/log/log.h"
#include "server/store/sqlite/file_system.h"

namespace drover {
namespace {

absl::StatusOr<Keyring> ReadKeys(const std::filesystem::path& file,
                                 std::string& text) {
  DROVER_ASSIGN_OR_RETURN(text, ReadSecretFile(file));
  return Keyring::Parse(text, Printable(file.native()));
}

// Syncs the key file, so that a power cut cannot lose a new key while keeping
// the data that it encrypted. Errors are ignored, because a mounted secret
// cannot be synced and does not need to be.
void SyncKeys(const std::filesystem::path& file) {
  const Descriptor descriptor(
      open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!descriptor.valid()) return;
  fsync(descriptor.get());
  SyncFolder(file.parent_path()).IgnoreError();
}

void LogChanges(const Keyring& known, const Keyring& read) {
  Log(LogLevel::kInfo, "read the encryption keys",
      {{"file", read.file()},
       {"encrypting_with", FormatKeyId(read.current())}});
  for (const KeyId key : known.ids()) {
    if (read.Has(key)) continue;
    Log(LogLevel::kWarn,
        "a key is no longer in the key file; after a restart, the jobs that "
        "are stored under it will wait for it",
        {{"key", FormatKeyId(key)}});
  }
}

}  // namespace

absl::Status KeyFile::Check(const FixedSettings& settings) {
  std::filesystem::path file = settings.encryption_key_file;
  if (file.empty()) {
    file = settings.data_dir / DataDir::kKeyFileName;
    if (std::error_code unknown; !std::filesystem::exists(file, unknown))
      return absl::OkStatus();
  }
  std::string text;
  return ReadKeys(file, text).status();
}

absl::StatusOr<std::shared_ptr<KeyFile>> KeyFile::Open(
    const FixedSettings& settings, const DataDir& folder) {
  const bool is_managed = settings.encryption_key_file.empty();
  if (is_managed && settings.store == StoreKind::kMemory) {
    DROVER_ASSIGN_OR_RETURN(const Keyring keys,
                            Keyring::Parse(Keyring::NewText(), "memory"));
    return std::make_shared<KeyFile>("", keys);
  }
  std::error_code unknown;
  const std::filesystem::path file =
      is_managed
          ? folder.encryption_key()
          : std::filesystem::absolute(settings.encryption_key_file, unknown);
  if (is_managed) {
    DROVER_ASSIGN_OR_RETURN(const bool made,
                            EnsureSecretFile(file, Keyring::NewText()));
    const bool is_shared = settings.store == StoreKind::kPostgres;
    if (made) {
      Log(is_shared ? LogLevel::kWarn : LogLevel::kInfo,
          is_shared ? "made a key for jobs' environments; keep a copy, and "
                      "give every replica the same key file"
                    : "made a key for jobs' environments; keep a copy",
          {{"file", file.native()}});
    }
  }
  std::string text;
  const absl::StatusOr<Keyring> keys = ReadKeys(file, text);
  if (!keys.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        keys.status().message(), "; put back a copy of the key file, or ",
        is_managed ? "move it away to have a new key made"
                   : "make a new one with `openssl rand -hex 32`",
        ", in which case stored jobs that have an environment wait for the old "
        "key"));
  }
  SyncKeys(file);
  return std::make_shared<KeyFile>(
      file, *keys, is_managed ? std::optional(text) : std::nullopt);
}

Keyring KeyFile::keys() const {
  const MutexLock lock(mutex_);
  return keys_;
}

void KeyFile::Supply(const std::shared_ptr<Master>& master) {
  const MutexLock lock(mutex_);
  master_ = master;
  master->SetKeys(keys_);
}

void KeyFile::Refresh() {
  if (file_.empty()) return;
  if (managed_text_ &&
      EnsureSecretFile(file_, *managed_text_).value_or(false)) {
    Log(LogLevel::kWarn, "the key file was removed, and has been put back",
        {{"file", file_.native()}});
  }
  std::string text;
  const absl::StatusOr<Keyring> read = ReadKeys(file_, text);
  if (read.ok() && managed_text_) managed_text_ = std::move(text);
  // Running out of descriptors does not mean that the file is bad.
  if (absl::IsResourceExhausted(read.status()) || read == last_read_) return;
  last_read_ = read;

  const Keyring known = keys();
  Keyring next = read.value_or(known);
  if (read.ok()) {
    SyncKeys(file_);
    LogChanges(known, next);
    next.AddKeysOf(known);
  } else {
    const std::string why = Printable(std::string(read.status().message()));
    Log(LogLevel::kError,
        "the key file is bad, so new jobs that have an environment are refused",
        {{"why", why}});
    next.StopEncrypting(why);
  }
  const MutexLock lock(mutex_);
  keys_ = std::move(next);
  if (const auto master = master_.lock()) master->SetKeys(keys_);
}

}  // namespace drover
