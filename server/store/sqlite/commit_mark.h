// A small file beside the SQLite store that says how far its commits had got.
//
// SQLite takes a log that is missing, cut short or garbled for one that ends
// there, and opens the store without the commits that followed. Only a witness
// outside the log can tell.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "server/model/ids.h"
#include "server/store/sqlite/file_system.h"

namespace drover {

struct CommitMark {
  uint32_t store_id = 0;
  int64_t commits = 0;
  JobId last_job;
};

// None if there is no file, or it was never written. DATA_LOSS if it is
// garbled.
absl::StatusOr<std::optional<CommitMark>> ReadCommitMark(
    const std::filesystem::path& file);

// For one thread at a time. A mark must be of a commit that is durable: it may
// lag behind the store, but never run ahead.
class CommitMarkFile {
 public:
  // Makes the file if need be, durably.
  static absl::StatusOr<CommitMarkFile> Open(const std::filesystem::path& file);

  // Outlasts the process at once, and a loss of power when the kernel has
  // written it back.
  absl::Status Write(const CommitMark& mark);
  absl::Status WriteAndSync(const CommitMark& mark);

 private:
  CommitMarkFile(std::filesystem::path file, Descriptor fd)
      : file_(std::move(file)), fd_(std::move(fd)) {}

  std::filesystem::path file_;
  Descriptor fd_;
};

}  // namespace drover
