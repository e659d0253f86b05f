// A wrapper of libpq that sends statements in pipelines, limits every wait, and
// returns absl::Status.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

struct pg_conn;
struct pg_result;

namespace drover::postgres {

// Which database to connect to, and with what credentials. No error message
// quotes the URI or the password.
struct Target {
  // A libpq connection URI. libpq's environment variables and files supply
  // whatever it leaves out.
  std::string uri;
  // If this is set, it is called for each new connection.
  std::function<absl::StatusOr<std::string>()> password;
};

// Returns whether libpq can parse the URI, and would not misread a password in
// it.
bool IsValidUri(const std::string& uri);

// A statement's parameter in PostgreSQL's binary format: a bigint, a bytea, or
// an array of either.
class Parameter {
 public:
  // NOLINTBEGIN(google-explicit-constructor): for use in initializer lists.
  Parameter(int64_t number);
  Parameter(std::string_view bytes);
  Parameter(const std::string& bytes) : Parameter(std::string_view(bytes)) {}
  Parameter(const std::vector<int64_t>& numbers);
  Parameter(const std::vector<std::string_view>& blobs);
  // NOLINTEND(google-explicit-constructor)

 private:
  friend class Connection;

  uint32_t type_;
  std::string bytes_;
};

struct Statement {
  std::string sql;
  std::vector<Parameter> parameters;
};

// The rows that a query returned. Each column must be a bigint or a bytea.
class QueryResult {
 public:
  explicit QueryResult(pg_result* result);

  int size() const;
  int64_t Integer(int row, int column) const;
  std::string Bytes(int row, int column) const;

 private:
  std::shared_ptr<pg_result> result_;
};

// A connection to PostgreSQL, for one thread at a time. It keeps no session
// state between transactions, so it works through a pooler such as PgBouncer.
// After an error it must be discarded.
class Connection {
 public:
  // This is polled during a wait, and returns an error to cancel the wait.
  using CancelCheck = absl::FunctionRef<absl::Status()>;

  // These wait as long as libpq's timeouts allow, unless
  // `check_cancelled` ends the wait sooner.
  static absl::StatusOr<std::unique_ptr<Connection>> Open(const Target& target);
  static absl::StatusOr<std::unique_ptr<Connection>> Open(
      const Target& target, CancelCheck check_cancelled);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // Sends all the statements at once, waits up to `limit`, and returns the rows
  // of the last statement that is a query. Errors have the same codes as a
  // Store's. A violation of NOT NULL is ABORTED, as that is how a write from a
  // stale epoch is refused.
  //
  // With `first_answer_limit`, the first statement must be answered within that
  // time, which tells a dead connection from slow work.
  absl::StatusOr<QueryResult> Run(
      const std::vector<Statement>& statements, std::chrono::milliseconds limit,
      CancelCheck check_cancelled = [] { return absl::OkStatus(); },
      std::optional<std::chrono::milliseconds> first_answer_limit = {});

  // Returns whether the server has closed the connection, as after an idle
  // timeout. Call it only between transactions. It never waits.
  bool WasClosed() const;

 private:
  explicit Connection(pg_conn* connection) : connection_(connection) {}

  bool Send(const Statement& statement);
  // Waits until PQgetResult would not block.
  absl::Status WaitForResult(CancelCheck check_cancelled);
  absl::Status ConnectionError() const;

  pg_conn* const connection_;
  // Whether the wait for a synchronous standby has been cancelled, which COMMIT
  // reports only by a warning.
  bool unreplicated_ = false;
};

// Returns a CancelCheck that fails with UNAVAILABLE once `limit` has passed.
std::function<absl::Status()> TimeLimit(std::chrono::milliseconds limit);

}  // namespace drover::postgres
