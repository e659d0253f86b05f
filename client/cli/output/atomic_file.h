// A private file that appears whole or not at all.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"

namespace drover::cli {

// It is written as PATH.partial-XXXXXX, with mode 0600.
class AtomicFile {
 public:
  // Unless `may_replace`, it fails if `path` exists, now or when it is
  // published. It replaces only a regular file, and never an open database.
  static absl::StatusOr<std::unique_ptr<AtomicFile>> Create(
      const std::string& path, bool may_replace);

  ~AtomicFile() { Discard(); }

  absl::Status Append(std::string_view bytes);
  // Gives it its name, durably.
  absl::Status Publish();
  // Removes it, unless it has been published. Thread-safe.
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
