// A private file that appears whole or not at all.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace drover::cli {

// It is written as PATH.partial-XXXXXX, with mode 0600.
class WholeFile {
 public:
  // Unless `may_replace`, it fails if `path` exists, now or when it is
  // published. It replaces only a regular file, and never an open database.
  static absl::StatusOr<std::unique_ptr<WholeFile>> Create(
      const std::string& path, bool may_replace);
  WholeFile(const WholeFile&) = delete;
  WholeFile& operator=(const WholeFile&) = delete;
  ~WholeFile();

  absl::Status Append(std::string_view bytes);
  // Gives it its name, durably.
  absl::Status Publish();
  // Removes it, unless it has been published. Thread-safe.
  void Discard() const;

 private:
  WholeFile(std::string path, std::string draft, int descriptor,
            bool may_replace)
      : path_(std::move(path)),
        draft_(std::move(draft)),
        descriptor_(descriptor),
        may_replace_(may_replace) {}

  const std::string path_;
  const std::string draft_;
  const int descriptor_;
  const bool may_replace_;
};

}  // namespace drover::cli
