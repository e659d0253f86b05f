#include "server/store/sqlite/schema.h"

#include <array>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/base/status_macros.h"
#include "server/store/errors.h"

namespace drover {
namespace {

// "DROV" in ASCII, which marks the file as Drover's.
constexpr int64_t kApplicationId = 0x44524F56;

// store.h describes the rows. `sum` is the checksum of the other columns.
constexpr std::array kMigrations = {R"sql(
  CREATE TABLE head (
    store_id INTEGER NOT NULL, epoch INTEGER NOT NULL, last_job INTEGER NOT NULL,
    last_change INTEGER NOT NULL, horizon INTEGER NOT NULL, commits INTEGER NOT NULL,
    sum INTEGER NOT NULL);
  INSERT INTO head VALUES (random() & 0xffffffff, 0, 0, 0, 0, 0, 0);
  UPDATE head SET sum = checksum(0, store_id, 0, 0, 0, 0, 0);

  CREATE TABLE specs (
    first_job INTEGER PRIMARY KEY, defaults INTEGER NOT NULL, specs BLOB NOT NULL,
    sum INTEGER NOT NULL);
  CREATE TABLE defaults (first_job INTEGER PRIMARY KEY, spec BLOB NOT NULL, sum INTEGER NOT NULL);

  CREATE TABLE pages (
    page INTEGER PRIMARY KEY, open INTEGER NOT NULL, states INTEGER NOT NULL, log BLOB NOT NULL,
    sum INTEGER NOT NULL);
  CREATE INDEX open_pages ON pages (page) WHERE open > 0;

  CREATE TABLE events (last_change INTEGER PRIMARY KEY, log BLOB NOT NULL, sum INTEGER NOT NULL);
  CREATE TABLE details (change INTEGER PRIMARY KEY, details BLOB NOT NULL, sum INTEGER NOT NULL);

  CREATE TABLE requests (
    serial INTEGER PRIMARY KEY, first_job INTEGER NOT NULL, count INTEGER NOT NULL,
    time_us INTEGER NOT NULL, id BLOB NOT NULL UNIQUE, duplicates BLOB NOT NULL,
    sum INTEGER NOT NULL);

  CREATE TABLE entries (
    kind INTEGER NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL, sum INTEGER NOT NULL,
    PRIMARY KEY (kind, key)) WITHOUT ROWID;

  CREATE TABLE output (
    job INTEGER NOT NULL, attempt INTEGER NOT NULL, stream INTEGER NOT NULL,
    start INTEGER NOT NULL, data BLOB NOT NULL, sum INTEGER NOT NULL,
    UNIQUE (job, attempt, stream, start));
)sql",
                                    R"sql(
  ALTER TABLE output ADD COLUMN marks BLOB NOT NULL DEFAULT x'';
)sql"};

// Maps the name of each table and index to its type and its CREATE statement.
using Definitions = std::map<std::string, std::pair<std::string, std::string>>;

absl::StatusOr<Definitions> DefinitionsOf(SqliteConnection& connection) {
  Definitions definitions;
  DROVER_RETURN_IF_ERROR(connection.Query(
      "SELECT name, type, sql FROM sqlite_schema", {},
      [&](SqliteConnection::Row row) {
        definitions[row.Bytes(0)] = {row.Bytes(1), row.Bytes(2)};
        return true;
      }));
  return definitions;
}

absl::StatusOr<Definitions> DefinitionsAfter(
    std::span<const char* const> migrations) {
  DROVER_ASSIGN_OR_RETURN(const auto in_memory, SqliteConnection::Open({}));
  DROVER_RETURN_IF_ERROR(Migrate(*in_memory, migrations));
  return DefinitionsOf(*in_memory);
}

}  // namespace

std::span<const char* const> SqliteMigrations() { return kMigrations; }

absl::StatusOr<size_t> SchemaVersion(SqliteConnection& connection,
                                     std::span<const char* const> migrations) {
  DROVER_ASSIGN_OR_RETURN(const int64_t version,
                          connection.QueryInteger("PRAGMA user_version"));
  DROVER_ASSIGN_OR_RETURN(const int64_t application_id,
                          connection.QueryInteger("PRAGMA application_id"));
  DROVER_ASSIGN_OR_RETURN(
      const int64_t tables,
      connection.QueryInteger("SELECT count(*) FROM sqlite_schema"));
  const std::string& file = connection.file();
  const bool is_blank = tables == 0 && version == 0;
  if (version < 0 || (application_id != kApplicationId && !is_blank)) {
    return absl::FailedPreconditionError(
        absl::StrCat(file, " is not a Drover database"));
  }
  if (version > std::ssize(migrations))
    return SchemaTooNewError(file, version, migrations.size());
  if (version == 0 && tables > 0)
    return connection.DamagedError("it has no schema version");
  return static_cast<size_t>(version);
}

absl::Status CheckDefinitions(SqliteConnection& connection,
                              std::span<const char* const> migrations) {
  DROVER_ASSIGN_OR_RETURN(const Definitions expected,
                          DefinitionsAfter(migrations));
  DROVER_ASSIGN_OR_RETURN(Definitions found, DefinitionsOf(connection));
  for (const auto& [name, definition] : expected) {
    if (found[name] != definition)
      return connection.DamagedError(name + " is not defined as it should be");
  }
  return absl::OkStatus();
}

absl::Status CheckIntact(SqliteConnection& connection,
                         std::span<const char* const> migrations) {
  DROVER_RETURN_IF_ERROR(CheckDefinitions(connection, migrations));
  DROVER_ASSIGN_OR_RETURN(const Definitions expected,
                          DefinitionsAfter(migrations));
  DROVER_ASSIGN_OR_RETURN(const std::string report,
                          connection.QueryBytes("PRAGMA integrity_check(1)"));
  if (report != "ok") {
    return connection.DamagedError(
        std::string(absl::StripPrefix(report, "*** in database main ***\n")));
  }
  for (const auto& [name, definition] : expected) {
    if (definition.first != "table") continue;
    const std::string query = "SELECT * FROM " + name;
    DROVER_RETURN_IF_ERROR(
        connection.ForEachRow(query.c_str(), [&](SqliteConnection::Row row) {
          if (row.IsIntact()) return absl::OkStatus();
          return connection.DamagedError("a row of " + name +
                                         " does not match its checksum");
        }));
  }
  return absl::OkStatus();
}

absl::Status Migrate(SqliteConnection& connection,
                     std::span<const char* const> migrations) {
  DROVER_ASSIGN_OR_RETURN(const size_t version,
                          SchemaVersion(connection, migrations));
  if (version == migrations.size()) return absl::OkStatus();
  return connection.Transact([&] {
    for (const char* script : migrations.subspan(version))
      DROVER_RETURN_IF_ERROR(connection.RunScript(script));
    return connection.RunScript(
        absl::StrCat("PRAGMA application_id = ", kApplicationId,
                     "; PRAGMA user_version = ", migrations.size()));
  });
}

}  // namespace drover
