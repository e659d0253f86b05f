// A wrapper of SQLite's C interface that owns the handles and returns
// absl::Status.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

struct sqlite3;
struct sqlite3_stmt;

namespace drover {

// A connection to a database file, for one thread at a time. It adds the SQL
// function checksum(earlier, values...), which adds the values to
// RowChecksum(earlier).
class SqliteConnection {
 public:
  // Strings are bound as blobs.
  using Parameters =
      std::initializer_list<std::variant<int64_t, std::string_view>>;

  // The current row of a query. It is valid only during the call of the
  // visitor.
  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    int64_t Integer(int column) const;
    std::string Bytes(int column) const { return std::string(View(column)); }
    int64_t BlobBytes() const;
    // Returns whether the column `sum` holds the checksum of the other columns,
    // from `first_column` on.
    bool IsIntact(int first_column = 0) const;

   private:
    std::string_view View(int column) const;

    sqlite3_stmt* statement_;
  };

  // An empty `file` opens a new database in memory.
  static absl::StatusOr<std::unique_ptr<SqliteConnection>> Open(
      const std::filesystem::path& file);
  SqliteConnection(const SqliteConnection&) = delete;
  SqliteConnection& operator=(const SqliteConnection&) = delete;
  ~SqliteConnection();

  // Runs any number of statements, without caching them.
  absl::Status RunScript(const std::string& sql);

  // Runs one statement. This and the queries below cache it once prepared.
  absl::Status Run(const char* sql, Parameters parameters = {});
  // Calls `visit` with each row, until it returns false.
  absl::Status Query(const char* sql, Parameters parameters,
                     absl::FunctionRef<bool(Row)> visit);
  // Does the same as Query for whole rows of a table, and returns DATA_LOSS if
  // a row does not match its checksum.
  absl::Status QueryChecked(const char* sql, Parameters parameters,
                            absl::FunctionRef<bool(Row)> visit);
  // Calls `visit` with each row, until it returns an error.
  absl::Status ForEachRow(const char* sql,
                          absl::FunctionRef<absl::Status(Row)> visit);
  // These return the first column of the first row, or 0 or an empty string if
  // there is no row.
  absl::StatusOr<int64_t> QueryInteger(const char* sql,
                                       Parameters parameters = {});
  absl::StatusOr<std::string> QueryBytes(const char* sql,
                                         Parameters parameters = {});

  // Returns the size of the database without its free pages.
  absl::StatusOr<int64_t> UsedBytes();

  // Runs `body` in a transaction, which is committed if `body` succeeds and is
  // otherwise rolled back.
  absl::Status Transact(absl::FunctionRef<absl::Status()> body);

  // Rolls back any open transaction. Returns false if it is still open.
  bool RollBack();

  // Copies the write-ahead log (WAL) into the database file, in one of the
  // SQLITE_CHECKPOINT modes. Returns false if older snapshots still prevented a
  // full copy after `max_wait`. An error loses nothing, and can be retried.
  absl::StatusOr<bool> Checkpoint(int mode, std::chrono::milliseconds max_wait);

  // Reads raw bytes of the database file, ignoring the WAL. Bytes past its end
  // read as zeros. It uses SQLite's own descriptor, because closing a second
  // one would drop the process's POSIX locks on the file.
  absl::StatusOr<std::string> ReadFile(int64_t offset, size_t size);

  // Makes the running statement fail, if there is one. It is thread-safe.
  void Interrupt();

  // Returns a DATA_LOSS error that names the file.
  absl::Status DamagedError(const std::string& how) const;

  // Returns the file's name, escaped for use in messages.
  const std::string& file() const { return file_; }
  sqlite3* handle() { return database_; }

 private:
  explicit SqliteConnection(std::string file) : file_(std::move(file)) {}
  absl::Status ToStatus(int code) const;
  void ResetCheckpointProgress();

  const std::string file_;
  sqlite3* database_ = nullptr;
  absl::flat_hash_map<std::string, sqlite3_stmt*> statements_;
};

}  // namespace drover
