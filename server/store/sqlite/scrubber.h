// Looks for damage in a SQLite store that is in use, a little at a time.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "server/store/sqlite/connection.h"

namespace drover {

// Makes one pass over every row. Each row must match its checksum, and be found
// by its key and through its table's index. Use it from one thread at a time.
class SqliteScrubber {
 public:
  SqliteScrubber();

  // Checks about `bytes` more of the store, and leaves no transaction open.
  // After an error, the next call starts again at the row that caused it.
  absl::Status Step(SqliteConnection& db, int64_t bytes);

  bool finished() const { return unfinished_.empty(); }

 private:
  // The progress of the pass through one table.
  struct Scan {
    const char* table;
    std::string query;
    // The key of the last good row. Only `entries` has bytes in its key.
    int64_t last_key_number = std::numeric_limits<int64_t>::min();
    std::string last_key_bytes;
    bool finished = false;
  };

  static absl::Status Advance(SqliteConnection& db, Scan& scan, int64_t bytes);

  std::vector<Scan> unfinished_;
};

}  // namespace drover
