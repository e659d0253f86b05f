// A new SQLite file that takes the store's name only once it is whole.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/store/sqlite/connection.h"

namespace drover {

// Removes itself unless it has been published.
class SqliteDraft {
 public:
  // Its name is that of `file`, which must not be a link, and `suffix`. It
  // replaces any draft that a crash has left.
  static absl::StatusOr<std::unique_ptr<SqliteDraft>> Create(
      const std::filesystem::path& file, const char* suffix);
  SqliteDraft(const SqliteDraft&) = delete;
  SqliteDraft& operator=(const SqliteDraft&) = delete;
  ~SqliteDraft();

  // For filling it, without a journal or syncs. Close it before Publish.
  absl::StatusOr<std::unique_ptr<SqliteConnection>> Connect();

  // Syncs it and renames it over the file, whose owner and mode it takes. The
  // new name is durable once the caller has synced the folder.
  absl::Status Publish();

 private:
  SqliteDraft(std::filesystem::path file, std::string draft)
      : file_(std::move(file)), draft_(std::move(draft)) {}
  void Remove() const;
  absl::Status Failure(const char* verb) const;

  const std::filesystem::path file_;
  const std::string draft_;
  int descriptor_ = -1;
};

}  // namespace drover
