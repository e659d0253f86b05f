// Defines and migrates Drover's tables in PostgreSQL, and builds the statements
// that the store, the election and the copy share.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/store/postgres/connection.h"

namespace drover::postgres {

// drover_head.bytes is the store's size: the bytea columns of all the rows,
// plus this much for each row that is not a page. PostgreSQL's own table sizes
// would include space that is free for reuse.
inline constexpr int64_t kRowOverheadBytes = 64;

// How long the store waits for a statement that touches a row or two, and how
// long for a commit or a scan.
inline constexpr std::chrono::seconds kBriefLimit{5};
inline constexpr std::chrono::seconds kLongLimit{60};

// These begin a transaction that is independent of the database's default
// settings. The database ends it if this process freezes in it, or if a
// statement outlasts `limit`, by when the caller has given up. A write commits
// durably, also on a synchronous standby. A read sees a single snapshot.
std::vector<Statement> BeginWriting(std::chrono::seconds limit);
std::vector<Statement> BeginReading(std::chrono::seconds limit);

// Returns a statement that inserts many rows. Each parameter is an array that
// holds the values of one column.
Statement InsertInto(const char* table, std::vector<Parameter> columns);

// Returns SQL that ends the sessions that are writing `table` and meet the SQL
// `condition`.
std::string TerminateWritersSql(const char* table, const char* condition);

// Returns the migration scripts. The schema version counts the scripts that a
// database has had. Never edit a script that has been released: add another.
std::span<const char* const> Migrations();

// Runs the scripts that the database has not had yet, in one transaction, for
// which other replicas wait. It then calls `rewrite` with the version from
// before them, to do what SQL cannot. A newer schema is left untouched, and
// gives FAILED_PRECONDITION.
absl::Status Migrate(Connection& connection,
                     std::span<const char* const> migrations,
                     absl::FunctionRef<absl::Status(int64_t version)> rewrite);

}  // namespace drover::postgres
