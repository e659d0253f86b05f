// Looking for damage in a SQLite store that is in use, a little at a time.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/store/sqlite/connection.h"

namespace drover {

// One pass over every row. Each must match its checksum, and be found by its
// key and by its table's index. For one thread at a time.
class SqliteScrubber {
 public:
  SqliteScrubber();

  // Reads about this many more bytes, and holds no snapshot afterwards. After
  // an error the next step begins at the row that gave it.
  absl::Status Step(SqliteConnection& db, int64_t bytes);

  bool finished() const { return unfinished_.empty(); }

 private:
  struct Scan {
    const char* table;
    const char* query;
    // The key of the last row that was sound.
    int64_t last_key_number = 0;
    std::string last_key_bytes;
    bool finished = false;
  };

  static absl::Status Advance(SqliteConnection& db, Scan& scan, int64_t bytes);

  std::vector<Scan> unfinished_;
};

}  // namespace drover
