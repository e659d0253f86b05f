#include "server/store/postgres/schema.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "client/base/status_macros.h"
#include "server/store/errors.h"

namespace drover::postgres {
namespace {

// store.h describes the rows. An entry's key may be too long for an index, so
// only its first 1,024 bytes are indexed. Columns that are written often are
// stored uncompressed.
//
// A replica checks the schema version only when it starts, and a replica of
// version 1 would run jobs without the values of their environments. So the
// second script renames a column that such a replica needs in order to lead,
// and waits for its term to end.
constexpr std::array kPostgresMigrations = {R"sql(
  CREATE TABLE drover_head (
    store_id bigint PRIMARY KEY, epoch bigint NOT NULL, last_job bigint NOT NULL,
    last_change bigint NOT NULL, horizon bigint NOT NULL, bytes bigint NOT NULL);
  INSERT INTO drover_head VALUES (floor(random() * 4294967295) + 1, 0, 0, 0, 0, 0);

  CREATE TABLE drover_leader (secret bytea NOT NULL, address bytea NOT NULL, until timestamptz NOT NULL);
  INSERT INTO drover_leader VALUES ('', '', '-infinity');

  CREATE TABLE drover_specs (first_job bigint PRIMARY KEY, defaults bigint NOT NULL, specs bytea NOT NULL);
  CREATE TABLE drover_defaults (first_job bigint PRIMARY KEY, spec bytea NOT NULL);

  CREATE TABLE drover_pages (
    page bigint PRIMARY KEY, open bigint NOT NULL, states bigint NOT NULL, log bytea NOT NULL);
  CREATE INDEX ON drover_pages (page) WHERE open > 0;

  CREATE TABLE drover_events (last_change bigint PRIMARY KEY, log bytea NOT NULL);
  CREATE TABLE drover_details (change bigint PRIMARY KEY, details bytea NOT NULL);

  CREATE TABLE drover_requests (
    first_job bigint NOT NULL, count bigint NOT NULL, time_us bigint NOT NULL,
    id bytea PRIMARY KEY, duplicates bytea NOT NULL);
  CREATE INDEX ON drover_requests (time_us);

  CREATE TABLE drover_entries (kind bigint NOT NULL, key bytea NOT NULL, value bytea NOT NULL);
  CREATE INDEX ON drover_entries (kind, substr(key, 1, 1024));

  CREATE TABLE drover_output (
    job bigint, attempt bigint, stream bigint, start bigint, data bytea NOT NULL,
    PRIMARY KEY (job, attempt, stream, start));

  ALTER TABLE drover_specs ALTER specs SET STORAGE EXTERNAL;
  ALTER TABLE drover_pages ALTER log SET STORAGE EXTERNAL;
  ALTER TABLE drover_events ALTER log SET STORAGE EXTERNAL;
  ALTER TABLE drover_output ALTER data SET STORAGE EXTERNAL;
)sql",
                                            R"sql(
  ALTER TABLE drover_leader RENAME until TO term_end;
  PERFORM pg_sleep(5) FROM drover_leader WHERE term_end > clock_timestamp();
  LOCK TABLE drover_head;

  ALTER TABLE drover_leader ADD COLUMN key_id bigint NOT NULL DEFAULT 0;
  ALTER TABLE drover_output ADD COLUMN marks bytea NOT NULL DEFAULT '';

  -- They have no primary key, without which a publication forbids changes.
  ALTER TABLE drover_leader REPLICA IDENTITY FULL;
  ALTER TABLE drover_entries REPLICA IDENTITY FULL;
)sql"};

// Returns SQL that sets the timeouts for the current transaction only, so that
// a pooler's other clients are not affected. It turns off transaction_timeout,
// which exists only from PostgreSQL 17 on.
std::string SelectTimeouts(std::chrono::seconds statement,
                           std::chrono::seconds lock,
                           std::chrono::seconds idle) {
  return absl::Substitute(
      "SELECT set_config('statement_timeout', '$0s', true),"
      " set_config('lock_timeout', '$1s', true),"
      " set_config('idle_in_transaction_session_timeout', '$2s', true),"
      " CASE WHEN current_setting('transaction_timeout', true) <> '0'"
      " THEN set_config('transaction_timeout', '0', true) END",
      statement.count(), lock.count(), idle.count());
}

}  // namespace

std::vector<Statement> BeginWriting(std::chrono::seconds limit) {
  // synchronous_commit is set to "on", unless it has the only stronger value,
  // "remote_apply". Warnings are enabled because only a warning tells
  // Connection that a commit has not reached the standby.
  return {{"BEGIN ISOLATION LEVEL READ COMMITTED"},
          {SelectTimeouts(limit, limit, std::chrono::seconds(30)) +
           ", set_config('client_min_messages', 'warning', true),"
           " CASE WHEN current_setting('synchronous_commit') <> 'remote_apply'"
           " THEN set_config('synchronous_commit', 'on', true) END"}};
}

std::vector<Statement> BeginReading(std::chrono::seconds limit) {
  return {{"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"},
          {SelectTimeouts(limit, std::min(limit, kBriefLimit),
                          std::chrono::seconds(60))}};
}

Statement InsertInto(const char* table, std::vector<Parameter> columns) {
  std::string sql =
      absl::StrCat("INSERT INTO ", table, " SELECT * FROM unnest($1");
  for (size_t i = 2; i <= columns.size(); ++i) absl::StrAppend(&sql, ", $", i);
  return {sql + ")", std::move(columns)};
}

std::string TerminateWritersSql(const char* table, const char* condition) {
  return absl::StrCat(
      "SELECT pg_terminate_backend(pid)"
      " FROM pg_locks JOIN pg_stat_activity USING (pid)"
      " WHERE relation = '",
      table,
      "'::regclass AND mode = 'RowExclusiveLock'"
      " AND datname = current_database() AND ",
      condition);
}

std::span<const char* const> Migrations() { return kPostgresMigrations; }

absl::Status Migrate(Connection& connection,
                     std::span<const char* const> migrations,
                     absl::FunctionRef<absl::Status(int64_t version)> rewrite) {
  constexpr std::chrono::minutes kLimit{10};
  // The key of the advisory lock is "DROV" in ASCII.
  constexpr int64_t kLock = 0x44524F56;
  std::vector<Statement> statements = BeginWriting(kLimit);
  statements.push_back({"SELECT pg_advisory_xact_lock($1)", {kLock}});
  statements.push_back(
      {"CREATE TABLE IF NOT EXISTS drover_schema"
       " (version bigint PRIMARY KEY)"});
  statements.push_back({"SELECT coalesce(max(version), 0) FROM drover_schema"});
  DROVER_ASSIGN_OR_RETURN(const QueryResult found,
                          connection.Run(statements, kLimit));
  const int64_t version = found.Integer(0, 0);
  if (version > std::ssize(migrations))
    return SchemaTooNewError("the database", version, migrations.size());
  std::vector<Statement> steps;
  for (int64_t next = version; next < std::ssize(migrations); ++next) {
    steps.push_back({absl::StrCat("DO $script$ BEGIN ", migrations[next],
                                  " END $script$")});
    steps.push_back({"INSERT INTO drover_schema VALUES ($1)", {next + 1}});
  }
  DROVER_RETURN_IF_ERROR(connection.Run(steps, kLimit).status());
  DROVER_RETURN_IF_ERROR(rewrite(version));
  return connection.Run({{"COMMIT"}}, kLimit).status();
}

}  // namespace drover::postgres
