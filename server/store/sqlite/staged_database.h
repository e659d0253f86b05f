// A new SQLite file that takes the store's name only once it is whole.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "server/store/sqlite/connection.h"

namespace drover {

// Removes itself unless it has been published.
class StagedDatabase {
 public:
  // Its name is that of `target`, which must not be a link, and `suffix`. It
  // replaces any draft that a crash has left.
  static absl::StatusOr<std::unique_ptr<StagedDatabase>> Create(
      const std::filesystem::path& target, const char* suffix);
  ~StagedDatabase() { Remove(); }

  // For filling it, without a journal or syncs. Close it before Install.
  absl::StatusOr<std::unique_ptr<SqliteConnection>> Connect();

  // Syncs it and renames it over the file, whose owner and mode it takes. The
  // new name is durable once the caller has synced the folder.
  absl::Status Install();

 private:
  StagedDatabase(std::filesystem::path target, std::string path)
      : target_(std::move(target)), path_(std::move(path)) {}
  void Remove() const;

  const std::filesystem::path target_;
  const std::string path_;
  Descriptor fd_;
};

}  // namespace drover
