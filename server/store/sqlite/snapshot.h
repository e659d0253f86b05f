// Reading the SQLite store. Every row is held against its checksum.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "client/base/mutex.h"
#include "server/store/sqlite/connection.h"
#include "server/store/store.h"

namespace drover {

struct SqliteHead : StoreHead {
  // How many transactions the store has had.
  int64_t commits = 0;
};

absl::StatusOr<SqliteHead> ReadHead(SqliteConnection& connection);

// Keeps as many connections as there have been readers at once. Thread-safe,
// and must outlive its snapshots.
class SqliteReaderPool {
 public:
  explicit SqliteReaderPool(std::filesystem::path file)
      : file_(std::move(file)) {}

  // Opens this many now, so that reads go on when descriptors have run out.
  absl::Status Reserve(size_t count);

  absl::StatusOr<std::unique_ptr<Snapshot>> Read();
  // For a snapshot that has ended.
  void Return(std::unique_ptr<SqliteConnection> connection);

 private:
  absl::StatusOr<std::unique_ptr<SqliteConnection>> Take();

  const std::filesystem::path file_;
  Mutex mutex_;
  std::vector<std::unique_ptr<SqliteConnection>> idle_
      DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
