// Writes a file that appears complete or not at all, for `drover backup`.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"

namespace drover::cli {

// The data goes to a temporary file, PATH.partial-XXXXXX with mode 0600, which
// Publish renames to PATH.
class AtomicFile {
 public:
  // Creates the temporary file. Without `may_replace`, both Create and Publish
  // fail if `path` exists. Only a regular file is ever replaced, and never one
  // that belongs to an open SQLite database.
  static absl::StatusOr<std::unique_ptr<AtomicFile>> Create(
      const std::string& path, bool may_replace);

  ~AtomicFile() { Discard(); }

  absl::Status Append(std::string_view bytes);
  // Syncs the file to disk, and durably renames it to its final path.
  absl::Status Publish();
  // Removes the temporary file. A published file is not affected. Thread-safe.
  void Discard() const;

 private:
  AtomicFile(std::string path, std::string temp_path, int descriptor,
             bool may_replace)
      : path_(std::move(path)),
        temp_path_(std::move(temp_path)),
        file_(descriptor),
        may_replace_(may_replace) {}

  const std::string path_;
  const std::string temp_path_;
  const Descriptor file_;
  const bool may_replace_;
};

}  // namespace drover::cli
