// A new SQLite database that is built under a temporary name, and takes the
// store's name only when it is complete.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "server/store/sqlite/connection.h"

namespace drover {

// The temporary file is removed on destruction, unless it has been installed.
class StagedDatabase {
 public:
  // Creates an empty file named `target` plus `suffix`, replacing any that a
  // crash has left. `target` must not be a symbolic link.
  static absl::StatusOr<std::unique_ptr<StagedDatabase>> Create(
      const std::filesystem::path& target, const char* suffix);
  ~StagedDatabase() { Remove(); }

  // Opens a connection for filling the database, with no journal and no syncs.
  // Close the connection before calling Install.
  absl::StatusOr<std::unique_ptr<SqliteConnection>> Connect();

  // Syncs the file and renames it over the target, whose owner and mode it
  // takes. The caller must then sync the folder to make the rename durable.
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
