// Writes a file that appears complete or not at all, for `drover backup`.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "client/base/descriptor.h"

namespace drover::cli {

// The data goes to a temporary file, PATH.partial-XXXXXX with mode 0600, which
// Publish renames to PATH.
class AtomicFile {
 public:
  AtomicFile(std::string path, bool may_replace)
      : path_(std::move(path)), may_replace_(may_replace) {}
  ~AtomicFile() { Discard(); }

  // Creates the temporary file. Without `may_replace`, both Create and Publish
  // fail if `path` exists. Only a regular file is ever replaced, and never one
  // that belongs to an open SQLite database.
  absl::Status Create();
  absl::Status Append(std::string_view bytes);
  // Syncs the file to disk, and durably renames it to its final path.
  absl::Status Publish();
  // Removes the temporary file. A published file is not affected. Thread-safe.
  void Discard() const;

 private:
  const std::string path_;
  const bool may_replace_;
  std::string temp_path_ = path_ + ".partial-XXXXXX";
  Descriptor file_;
};

}  // namespace drover::cli
