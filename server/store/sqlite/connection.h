// SQLite's C interface, with ownership and absl::Status.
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

// For one thread at a time. Its SQL has checksum(earlier, values...), which is
// RowChecksum's.
class SqliteConnection {
 public:
  // Strings are bound as blobs.
  using Parameters =
      std::initializer_list<std::variant<int64_t, std::string_view>>;

  // As sqlite3_wal_checkpoint_v2 describes them.
  enum class CheckpointMode { kPassive, kFull, kRestart, kTruncate };

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    int64_t Integer(int column) const;
    std::string Bytes(int column) const;
    // Of all its blobs.
    int64_t BlobBytes() const;
    // Whether the column `sum` is the checksum of the others from this one on.
    bool IsIntact(int first_column = 0) const;

   private:
    sqlite3_stmt* statement_;
  };

  static absl::StatusOr<std::unique_ptr<SqliteConnection>> Open(
      const std::filesystem::path& file);
  static absl::StatusOr<std::unique_ptr<SqliteConnection>> OpenInMemory();
  SqliteConnection(const SqliteConnection&) = delete;
  SqliteConnection& operator=(const SqliteConnection&) = delete;
  ~SqliteConnection();

  // Runs any number of statements, once.
  absl::Status RunScript(const std::string& sql);

  // These prepare `sql` once and know it again by its address, so it must be a
  // literal.
  absl::Status Run(const char* sql, Parameters parameters = {});
  // Stops early if `visit` returns false.
  absl::Status Query(const char* sql, Parameters parameters,
                     absl::FunctionRef<bool(Row)> visit);
  // The same for whole rows of a table: DATA_LOSS if one is not intact.
  absl::Status QueryChecked(const char* sql, Parameters parameters,
                            absl::FunctionRef<bool(Row)> visit);
  absl::Status ForEachRow(const char* sql,
                          absl::FunctionRef<absl::Status(Row)> visit);
  // The first column of the first row; 0 or empty if there is none.
  absl::StatusOr<int64_t> QueryInteger(const char* sql,
                                       Parameters parameters = {});
  absl::StatusOr<std::string> QueryBytes(const char* sql,
                                         Parameters parameters = {});

  absl::StatusOr<int64_t> UsedBytes();

  // Commits if `body` succeeds, and otherwise rolls back.
  absl::Status Transact(absl::FunctionRef<absl::Status()> body);

  // Ends any transaction. False if it goes on.
  bool RollBack();

  // Folds all of the log into the file. False if readers of earlier commits
  // were still in the way after `max_wait`. After an error nothing is lost, and
  // it can be tried again.
  absl::StatusOr<bool> Checkpoint(CheckpointMode mode,
                                  std::chrono::milliseconds max_wait);

  // DATA_LOSS unless every row of the table is intact.
  absl::Status CheckTable(const std::string& table);

  // Bytes of the file itself, whatever the log holds; zeros past its end.
  // Closing a second descriptor of the file would drop the process's locks.
  absl::StatusOr<std::string> ReadFile(int64_t offset, size_t size);

  // Thread-safe. Fails the statement that is running, if one is.
  void Interrupt();

  absl::Status DamagedError(const std::string& how) const;

  // Printable.
  const std::string& file() const { return file_; }
  sqlite3* handle() { return database_; }

 private:
  explicit SqliteConnection(std::string file) : file_(std::move(file)) {}
  static absl::StatusOr<std::unique_ptr<SqliteConnection>> OpenNamed(
      const char* name);
  absl::Status ToStatus(int code) const;
  void ResetCheckpointProgress();

  const std::string file_;
  sqlite3* database_ = nullptr;
  absl::flat_hash_map<const void*, sqlite3_stmt*> statements_;
};

}  // namespace drover
