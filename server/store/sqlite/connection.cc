#include "server/store/sqlite/connection.h"

#include <sqlite3.h>

#include <cerrno>
#include <optional>
#include <span>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/store/sqlite/row_checksum.h"

namespace drover {
namespace {

constexpr int kBusyTimeoutMs = 2000;

std::string_view ViewOfBlob(const void* data, int size) {
  return {static_cast<const char*>(data), static_cast<size_t>(size)};
}

// Implements the SQL function checksum(earlier, values...).
void ChecksumFunction(sqlite3_context* context, int count,
                      sqlite3_value** values) {
  if (count == 0) return sqlite3_result_null(context);
  RowChecksum sum(sqlite3_value_int64(values[0]));
  for (sqlite3_value* value : std::span(values, count).subspan(1)) {
    if (sqlite3_value_type(value) == SQLITE_INTEGER) {
      sum.Add(sqlite3_value_int64(value));
    } else {
      const void* data = sqlite3_value_blob(value);
      sum.Add(ViewOfBlob(data, sqlite3_value_bytes(value)));
    }
  }
  sqlite3_result_int64(context, sum.value());
}

}  // namespace

int64_t SqliteConnection::Row::Integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string_view SqliteConnection::Row::View(int column) const {
  const void* data = sqlite3_column_blob(statement_, column);
  return ViewOfBlob(data, sqlite3_column_bytes(statement_, column));
}

int64_t SqliteConnection::Row::BlobBytes() const {
  int64_t bytes = 0;
  for (int column = 0; column < sqlite3_column_count(statement_); ++column) {
    if (sqlite3_column_type(statement_, column) == SQLITE_BLOB)
      bytes += sqlite3_column_bytes(statement_, column);
  }
  return bytes;
}

bool SqliteConnection::Row::IsIntact(int first_column) const {
  RowChecksum sum;
  std::optional<int64_t> stored;
  for (int column = first_column; column < sqlite3_column_count(statement_);
       ++column) {
    const int type = sqlite3_column_type(statement_, column);
    if (std::string_view(sqlite3_column_name(statement_, column)) == "sum") {
      stored = Integer(column);
    } else if (type == SQLITE_INTEGER) {
      sum.Add(Integer(column));
    } else if (type == SQLITE_BLOB) {
      sum.Add(View(column));
    } else {
      return false;
    }
  }
  return sum.value() == stored;
}

absl::StatusOr<std::unique_ptr<SqliteConnection>> SqliteConnection::Open(
    const std::filesystem::path& file) {
  const std::string name =
      file.empty() ? ":memory:" : std::filesystem::absolute(file).native();
  std::unique_ptr<SqliteConnection> connection(
      new SqliteConnection(Printable(name)));
  constexpr int kFlags =
      SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
  DROVER_RETURN_IF_ERROR(connection->ToStatus(
      sqlite3_open_v2(name.c_str(), &connection->database_, kFlags, nullptr)));
  DROVER_RETURN_IF_ERROR(connection->ToStatus(sqlite3_create_function(
      connection->database_, "checksum", -1, SQLITE_UTF8, nullptr,
      ChecksumFunction, nullptr, nullptr)));
  sqlite3_busy_timeout(connection->database_, kBusyTimeoutMs);
  return connection;
}

SqliteConnection::~SqliteConnection() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(database_);
}

absl::Status SqliteConnection::ToStatus(int code) const {
  if (code == SQLITE_OK || code == SQLITE_DONE) return absl::OkStatus();
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
    return DamagedError(sqlite3_errmsg(database_));
  std::string message =
      absl::StrCat(file_, ": ", Printable(sqlite3_errmsg(database_)));
  const int cause = code == SQLITE_IOERR || code == SQLITE_CANTOPEN
                        ? sqlite3_system_errno(database_)
                        : 0;
  if (cause != 0)
    absl::StrAppend(&message, " (", std::generic_category().message(cause),
                    ")");
  if (code == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT)
    return absl::ResourceExhaustedError(message);
  return absl::UnavailableError(message);
}

absl::Status SqliteConnection::DamagedError(const std::string& how) const {
  constexpr size_t kMaxBytes = 300;
  return absl::DataLossError(
      absl::StrCat(file_, " is damaged: ", Printable(how, kMaxBytes)));
}

absl::Status SqliteConnection::RunScript(const std::string& sql) {
  return ToStatus(
      sqlite3_exec(database_, sql.c_str(), nullptr, nullptr, nullptr));
}

absl::Status SqliteConnection::Query(const char* sql, Parameters parameters,
                                     absl::FunctionRef<bool(Row)> visit) {
  sqlite3_stmt*& prepared = statements_[sql];
  if (prepared == nullptr) {
    DROVER_RETURN_IF_ERROR(ToStatus(sqlite3_prepare_v3(
        database_, sql, -1, SQLITE_PREPARE_PERSISTENT, &prepared, nullptr)));
  }
  sqlite3_stmt* const statement = prepared;
  const absl::Cleanup reset = [statement] { sqlite3_reset(statement); };
  int index = 0;
  for (const auto& parameter : parameters) {
    const auto* bytes = std::get_if<std::string_view>(&parameter);
    DROVER_RETURN_IF_ERROR(
        ToStatus(bytes == nullptr
                     ? sqlite3_bind_int64(statement, ++index,
                                          std::get<int64_t>(parameter))
                     : sqlite3_bind_blob64(statement, ++index, bytes->data(),
                                           bytes->size(), SQLITE_STATIC)));
  }
  int code = SQLITE_OK;
  while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
    if (!visit(Row(statement))) return absl::OkStatus();
  }
  return ToStatus(code);
}

absl::Status SqliteConnection::QueryChecked(
    const char* sql, Parameters parameters,
    absl::FunctionRef<bool(Row)> visit) {
  bool intact = true;
  DROVER_RETURN_IF_ERROR(Query(sql, parameters, [&](Row row) {
    intact = row.IsIntact();
    return intact && visit(row);
  }));
  return intact ? absl::OkStatus()
                : DamagedError("a row does not match its checksum");
}

absl::Status SqliteConnection::ForEachRow(
    const char* sql, absl::FunctionRef<absl::Status(Row)> visit) {
  absl::Status visited;
  DROVER_RETURN_IF_ERROR(Query(sql, {}, [&](Row row) {
    visited = visit(row);
    return visited.ok();
  }));
  return visited;
}

absl::StatusOr<std::string> SqliteConnection::ReadFile(int64_t offset,
                                                       size_t size) {
  sqlite3_file* file = nullptr;
  DROVER_RETURN_IF_ERROR(ToStatus(
      sqlite3_file_control(database_, "main", SQLITE_FCNTL_FILE_POINTER,
                           static_cast<void*>(&file))));
  std::string bytes(size, '\0');
  const int code =
      file->pMethods->xRead(file, bytes.data(), static_cast<int>(size), offset);
  if (code == SQLITE_OK || code == SQLITE_IOERR_SHORT_READ) return bytes;
  return absl::UnavailableError(
      absl::StrCat(file_, ": ", sqlite3_errstr(code)));
}

absl::StatusOr<bool> SqliteConnection::Checkpoint(
    int mode, std::chrono::milliseconds max_wait) {
  int pages = 0;
  int copied = 0;
  sqlite3_busy_timeout(database_, static_cast<int>(max_wait.count()));
  const int code =
      sqlite3_wal_checkpoint_v2(database_, nullptr, mode, &pages, &copied);
  const absl::Status status =
      code == SQLITE_BUSY ? absl::OkStatus() : ToStatus(code);
  sqlite3_busy_timeout(database_, kBusyTimeoutMs);
  if (status.ok()) return code == SQLITE_OK && copied == pages;
  ResetCheckpointProgress();
  return status;
}

// Makes the next checkpoint start at the beginning of the WAL, as it does after
// a restart. This prevents a loss of data after a failed sync.
//
// A checkpoint that a reader cuts short copies pages without syncing them, and
// no later checkpoint copies them again. When a sync fails, Linux drops the
// unsynced pages and lets the next sync succeed. SQLite would then discard the
// WAL, which holds the only copy. SQLite has no call to reset its progress, but
// its count of copied frames, nBackfill, is part of the documented format of
// the -shm file.
void SqliteConnection::ResetCheckpointProgress() {
  constexpr int kRegionBytes = 32768;
  constexpr size_t kBackfillOffset = 96;
  sqlite3_file* file = nullptr;
  volatile void* region = nullptr;
  if (sqlite3_file_control(database_, "main", SQLITE_FCNTL_FILE_POINTER,
                           static_cast<void*>(&file)) != SQLITE_OK ||
      file->pMethods->xShmMap(file, 0, kRegionBytes, /*extend=*/0, &region) !=
          SQLITE_OK ||
      region == nullptr) {
    return;
  }
  static_cast<volatile uint32_t*>(region)[kBackfillOffset / sizeof(uint32_t)] =
      0;
  file->pMethods->xShmBarrier(file);
}

void SqliteConnection::Interrupt() { sqlite3_interrupt(database_); }

bool SqliteConnection::RollBack() {
  // After some errors, SQLite has already rolled back.
  return sqlite3_get_autocommit(database_) != 0 || Run("ROLLBACK").ok();
}

absl::Status SqliteConnection::Run(const char* sql, Parameters parameters) {
  return Query(sql, parameters, [](Row) { return true; });
}

absl::StatusOr<int64_t> SqliteConnection::QueryInteger(const char* sql,
                                                       Parameters parameters) {
  int64_t value = 0;
  DROVER_RETURN_IF_ERROR(Query(sql, parameters, [&](Row row) {
    value = row.Integer(0);
    return false;
  }));
  return value;
}

absl::StatusOr<std::string> SqliteConnection::QueryBytes(
    const char* sql, Parameters parameters) {
  std::string value;
  DROVER_RETURN_IF_ERROR(Query(sql, parameters, [&](Row row) {
    value = row.Bytes(0);
    return false;
  }));
  return value;
}

absl::StatusOr<int64_t> SqliteConnection::UsedBytes() {
  return QueryInteger(
      "SELECT (page_count - freelist_count) * page_size FROM "
      "pragma_page_count, pragma_freelist_count, pragma_page_size");
}

absl::Status SqliteConnection::Transact(
    absl::FunctionRef<absl::Status()> body) {
  DROVER_RETURN_IF_ERROR(Run("BEGIN IMMEDIATE"));
  absl::Status status = body();
  if (status.ok()) status = Run("COMMIT");
  if (!status.ok()) RollBack();
  return status;
}

}  // namespace drover
