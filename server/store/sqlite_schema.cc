#include "server/store/sqlite_schema.h"

#include <sqlite3.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "server/model/propagate.h"
#include "server/model/text.h"

namespace drover {
namespace {

// "DROV".
constexpr int64_t kApplicationId = 0x44524F56;

// store.h describes the rows.
constexpr std::array kMigrations = {R"sql(
  CREATE TABLE head (
    store_id INTEGER NOT NULL, epoch INTEGER NOT NULL,
    last_job INTEGER NOT NULL, last_change INTEGER NOT NULL, horizon INTEGER NOT NULL);
  INSERT INTO head VALUES (random() & 0xffffffff, 0, 0, 0, 0);

  CREATE TABLE specs (first_job INTEGER PRIMARY KEY, defaults INTEGER NOT NULL, specs BLOB NOT NULL);
  CREATE TABLE defaults (first_job INTEGER PRIMARY KEY, spec BLOB NOT NULL);

  CREATE TABLE pages (
    page INTEGER PRIMARY KEY, open INTEGER NOT NULL, states INTEGER NOT NULL, log BLOB NOT NULL);
  CREATE INDEX open_pages ON pages (page) WHERE open > 0;

  CREATE TABLE events (last_change INTEGER PRIMARY KEY, log BLOB NOT NULL);
  CREATE TABLE details (change INTEGER PRIMARY KEY, details BLOB NOT NULL);

  CREATE TABLE requests (
    serial INTEGER PRIMARY KEY, first_job INTEGER NOT NULL, count INTEGER NOT NULL,
    time_us INTEGER NOT NULL, id BLOB NOT NULL UNIQUE, duplicates BLOB NOT NULL);

  CREATE TABLE entries (
    kind INTEGER NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL,
    PRIMARY KEY (kind, key)) WITHOUT ROWID;

  CREATE TABLE output (
    job INTEGER NOT NULL, attempt INTEGER NOT NULL, stream INTEGER NOT NULL,
    start INTEGER NOT NULL, data BLOB NOT NULL,
    UNIQUE (job, attempt, stream, start));
)sql"};

}  // namespace

std::span<const char* const> SqliteMigrations() { return kMigrations; }

absl::Status Migrate(SqliteConnection& connection,
                     std::span<const char* const> migrations) {
  DROVER_ASSIGN_OR_RETURN(const int64_t version,
                          connection.QueryInteger("PRAGMA user_version"));
  DROVER_ASSIGN_OR_RETURN(const int64_t owner,
                          connection.QueryInteger("PRAGMA application_id"));
  DROVER_ASSIGN_OR_RETURN(
      const int64_t tables,
      connection.QueryInteger("SELECT count(*) FROM sqlite_schema"));
  const std::string file =
      Printable(sqlite3_db_filename(connection.handle(), "main"));
  if (version < 0 || (owner != kApplicationId && (tables > 0 || version > 0))) {
    return absl::FailedPreconditionError(
        absl::StrCat(file, " is not a Drover database"));
  }
  if (version > std::ssize(migrations)) {
    return absl::FailedPreconditionError(
        absl::StrCat(file, " has schema version ", version,
                     ", and this droverd knows only up to ", migrations.size(),
                     "; use a newer one"));
  }
  if (version == std::ssize(migrations)) return absl::OkStatus();
  return connection.Transact([&] {
    for (const char* script : migrations.subspan(version)) {
      DROVER_RETURN_IF_ERROR(connection.RunScript(script));
    }
    return connection.RunScript(
        absl::StrCat("PRAGMA application_id = ", kApplicationId,
                     "; PRAGMA user_version = ", migrations.size()));
  });
}

}  // namespace drover
