// The file of keys under which a server stores jobs' environments.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/config/settings.h"
#include "server/daemon/data_dir.h"
#include "server/master/master.h"
#include "server/model/keyring.h"

namespace drover {

// Thread-safe. It never changes a file that is there. It keeps every key that
// it has read, so a job that has been assigned can always be decrypted.
class KeyFile {
 public:
  // Reads the file that the settings name, or else the data folder's own, which
  // it makes if need be. A store in memory gets a key that is in no file.
  static absl::StatusOr<std::shared_ptr<KeyFile>> Open(
      const FixedSettings& settings, const DataDir& folder);

  // `file` is empty if the keys are in none. `managed_text` is what it holds,
  // if it is the data folder's own.
  KeyFile(std::filesystem::path file, const Keyring& keys,
          std::optional<std::string> managed_text = std::nullopt)
      : file_(std::move(file)),
        last_read_(keys),
        managed_text_(std::move(managed_text)),
        keys_(keys) {}

  Keyring keys() const;

  // Gives the master the keys, now and whenever they change, in place of the
  // master before.
  void Supply(const std::shared_ptr<Master>& master);

  // Reads the file again, and may hang on it. For one thread at a time. While
  // the file is missing or bad no key encrypts, as what was stored under it
  // could not be read after a restart. The data folder's own file is put back
  // if it has been removed.
  void Refresh();

 private:
  const std::filesystem::path file_;
  // Refresh's own.
  absl::StatusOr<Keyring> last_read_;
  std::optional<std::string> managed_text_;

  mutable std::mutex mutex_;
  Keyring keys_;                  // Guarded by mutex_.
  std::weak_ptr<Master> master_;  // Guarded by mutex_.
};

}  // namespace drover
