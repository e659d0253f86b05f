#include "server/store/sqlite_connection.h"

#include <sqlite3.h>

#include <cerrno>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "server/model/propagate.h"
#include "server/model/text.h"

namespace drover {
namespace {

constexpr int kBusyTimeoutMs = 2000;

}  // namespace

int64_t SqliteConnection::Row::Integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string SqliteConnection::Row::Bytes(int column) const {
  const auto* data =
      static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return data == nullptr
             ? ""
             : std::string(data, sqlite3_column_bytes(statement_, column));
}

absl::StatusOr<std::unique_ptr<SqliteConnection>> SqliteConnection::Open(
    const std::filesystem::path& file) {
  std::unique_ptr<SqliteConnection> connection(
      new SqliteConnection(Printable(file.native())));
  constexpr int kFlags =
      SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
  DROVER_RETURN_IF_ERROR(connection->Check(
      sqlite3_open_v2(std::filesystem::absolute(file).c_str(),
                      &connection->database_, kFlags, nullptr)));
  sqlite3_busy_timeout(connection->database_, kBusyTimeoutMs);
  return connection;
}

SqliteConnection::~SqliteConnection() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(database_);
}

absl::Status SqliteConnection::Check(int code) const {
  if (code == SQLITE_OK || code == SQLITE_DONE) return absl::OkStatus();
  std::string message = absl::StrCat(file_, ": ", sqlite3_errmsg(database_));
  const int cause = code == SQLITE_IOERR || code == SQLITE_CANTOPEN
                        ? sqlite3_system_errno(database_)
                        : 0;
  if (cause != 0)
    absl::StrAppend(&message, " (", std::generic_category().message(cause),
                    ")");
  if (code == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT)
    return absl::ResourceExhaustedError(message);
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
    return absl::DataLossError(message);
  return absl::UnavailableError(message);
}

absl::Status SqliteConnection::RunScript(const std::string& sql) {
  return Check(sqlite3_exec(database_, sql.c_str(), nullptr, nullptr, nullptr));
}

absl::Status SqliteConnection::Query(const char* sql, Parameters parameters,
                                     absl::FunctionRef<bool(Row)> visit) {
  sqlite3_stmt*& prepared = statements_[sql];
  if (prepared == nullptr) {
    DROVER_RETURN_IF_ERROR(Check(sqlite3_prepare_v3(
        database_, sql, -1, SQLITE_PREPARE_PERSISTENT, &prepared, nullptr)));
  }
  sqlite3_stmt* const statement = prepared;
  const absl::Cleanup reset = [statement] { sqlite3_reset(statement); };
  int index = 0;
  for (const auto& parameter : parameters) {
    const auto* bytes = std::get_if<std::string_view>(&parameter);
    DROVER_RETURN_IF_ERROR(
        Check(bytes == nullptr
                  ? sqlite3_bind_int64(statement, ++index,
                                       std::get<int64_t>(parameter))
                  : sqlite3_bind_blob64(statement, ++index, bytes->data(),
                                        bytes->size(), SQLITE_STATIC)));
  }
  int code = SQLITE_OK;
  while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
    if (!visit(Row(statement))) return absl::OkStatus();
  }
  return Check(code);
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

absl::Status SqliteConnection::Transact(
    absl::FunctionRef<absl::Status()> body) {
  DROVER_RETURN_IF_ERROR(Run("BEGIN IMMEDIATE"));
  absl::Status status = body();
  if (status.ok()) status = Run("COMMIT");
  // After some errors SQLite has already rolled back.
  if (!status.ok() && sqlite3_get_autocommit(database_) == 0)
    Run("ROLLBACK").IgnoreError();
  return status;
}

}  // namespace drover
