// Drover's tables in PostgreSQL.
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

// drover_head.bytes counts each row's bytea columns, and this much more for any
// but a page's. The tables' own sizes would include what is free for reuse.
inline constexpr int64_t kRowOverheadBytes = 64;

// How long the store waits for a statement that concerns a row or two, and for
// a commit or a scan.
inline constexpr std::chrono::seconds kBriefLimit{5};
inline constexpr std::chrono::seconds kLongLimit{60};

// These begin a transaction that the database's defaults do not affect. The
// database ends it if a statement takes over `limit`, by when its caller has
// given up, or if this process freezes in it.
//
// Its commit is durable, also on a synchronous standby.
std::vector<Statement> BeginWriting(std::chrono::seconds limit);
// It sees one snapshot.
std::vector<Statement> BeginReading(std::chrono::seconds limit);

// Each parameter is an array, and one of the table's columns.
Statement InsertInto(const char* table, std::vector<Parameter> columns);

std::string TerminateWritersSql(const char* table, const char* condition);

// Script N takes the schema from version N to N + 1. Released ones never
// change.
std::span<const char* const> Migrations();

// Does what SQL cannot, after the scripts. It is given the version before them.
using RewriteRows = absl::FunctionRef<absl::Status(int64_t version)>;

// In one transaction, for which other replicas wait. A newer schema is
// FAILED_PRECONDITION, and left untouched.
absl::Status Migrate(Connection& connection,
                     std::span<const char* const> migrations,
                     RewriteRows rewrite);

}  // namespace drover::postgres
