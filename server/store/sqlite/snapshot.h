// Reads the SQLite store. Every row that is read is checked against its
// checksum.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "client/base/mutex.h"
#include "server/store/sqlite/connection.h"
#include "server/store/store.h"

namespace drover {

// The row of the table `head`.
struct SqliteHead : StoreHead {
  // The number of commits so far, for comparison with commit_mark.h's record.
  int64_t commits = 0;
};

absl::StatusOr<SqliteHead> ReadHead(SqliteConnection& connection);

// Makes snapshots, and keeps their connections for reuse. It is thread-safe,
// and must outlive its snapshots.
class SqliteReaderPool {
 public:
  explicit SqliteReaderPool(std::filesystem::path file)
      : file_(std::move(file)) {}

  // Opens `count` connections now, so that reads still work if the process
  // later runs out of file descriptors.
  absl::Status Reserve(size_t count);

  absl::StatusOr<std::unique_ptr<Snapshot>> Read();
  void Return(std::unique_ptr<SqliteConnection> connection);

 private:
  const std::filesystem::path file_;
  Mutex mutex_;
  std::vector<std::unique_ptr<SqliteConnection>> idle_
      DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
