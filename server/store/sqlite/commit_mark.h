// The commit mark is a small file beside the SQLite store that records how many
// commits the store has had.
//
// If the write-ahead log is missing, cut short or garbled, SQLite silently
// opens the store without the last commits. Only a record outside the log can
// reveal that loss.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "server/model/ids.h"

namespace drover {

struct CommitMark {
  uint32_t store_id = 0;
  int64_t commits = 0;
  JobId last_job;
};

// Returns nothing if the file is missing or has never been written, and
// DATA_LOSS if it is garbled.
absl::StatusOr<std::optional<CommitMark>> ReadCommitMark(
    const std::filesystem::path& file);

// Writes the commit mark, from one thread at a time. Write a mark only after
// its commit is durable: the mark may lag behind the store, but never run
// ahead.
class CommitMarkFile {
 public:
  // Opens the file. If it is missing, this creates it durably.
  absl::Status Open(const std::filesystem::path& file);

  // Writes the mark without a sync. It survives a crash of the process at once,
  // but a loss of power only after the kernel has written it back.
  absl::Status Write(const CommitMark& mark);
  absl::Status WriteAndSync(const CommitMark& mark);

 private:
  std::filesystem::path file_;
  Descriptor fd_;
};

}  // namespace drover
