// The file of keys with which the server encrypts jobs' environments.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/base/mutex.h"
#include "server/config/settings.h"
#include "server/daemon/data_dir.h"
#include "server/master/master.h"
#include "server/model/keyring.h"

namespace drover {

// Keeps every key that it has ever read, so that an assigned job can always be
// decrypted. It never overwrites an existing file. Thread-safe.
class KeyFile {
 public:
  // Reads the file that the settings name. If they name none, uses the managed
  // file in the data folder, and creates it if needed. In that case a memory
  // store gets a random key and no file.
  static absl::StatusOr<std::shared_ptr<KeyFile>> Open(
      const FixedSettings& settings, const DataDir& folder);

  // Returns the error that Open would meet in reading, and creates nothing.
  static absl::Status Check(const FixedSettings& settings);

  // `file` is empty if the keys have no file. `managed_text` is the content of
  // a managed file, which is kept so that the file can be restored.
  KeyFile(std::filesystem::path file, const Keyring& keys,
          std::optional<std::string> managed_text = std::nullopt)
      : file_(std::move(file)),
        last_read_(keys),
        managed_text_(std::move(managed_text)),
        keys_(keys) {}

  Keyring keys() const;

  // Gives `master` the keys, now and whenever they change. It replaces the
  // master of any earlier call.
  void Supply(const std::shared_ptr<Master>& master);

  // Reads the file again, which may hang, and restores a managed file that was
  // removed. While the file is missing or bad, encryption is refused, because
  // the data could not be read after a restart. Only one thread at a time may
  // call this.
  void Refresh();

 private:
  const std::filesystem::path file_;
  // Only Refresh uses these two.
  absl::StatusOr<Keyring> last_read_;
  std::optional<std::string> managed_text_;

  mutable Mutex mutex_;
  Keyring keys_ DROVER_GUARDED_BY(mutex_);
  std::weak_ptr<Master> master_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
