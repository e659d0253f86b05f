// libpq's pipelines, with ownership, deadlines and absl::Status.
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

// Which database, and how to get in. No error quotes either.
struct Target {
  // A libpq connection URI. libpq's variables and files fill in the rest.
  std::string uri;
  // Asked at every connection, if it is set.
  std::function<absl::StatusOr<std::string>()> password;
};

// Whether libpq can read it, and would not misread a password in it.
bool IsValidUri(const std::string& uri);

// A bigint, a bytea, or an array of either, as it goes over the wire.
class Parameter {
 public:
  // NOLINTBEGIN(google-explicit-constructor): they are written in lists.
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

// Rows whose columns are bigint or bytea.
class QueryResult {
 public:
  explicit QueryResult(pg_result* result);

  int size() const;
  int64_t Integer(int row, int column) const;
  std::string Bytes(int row, int column) const;

 private:
  std::shared_ptr<pg_result> result_;
};

// It keeps no state between transactions, so a pooler may be in between. For
// one thread at a time. After an error it is of no more use.
class Connection {
 public:
  // Gives an error once the wait should be given up.
  using CancelCheck = absl::FunctionRef<absl::Status()>;

  // Takes as long as libpq's timeouts allow, unless `check_cancelled` ends
  // first.
  static absl::StatusOr<std::unique_ptr<Connection>> Open(const Target& target);
  static absl::StatusOr<std::unique_ptr<Connection>> Open(
      const Target& target, CancelCheck check_cancelled);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // Sends all in one go, and gives the rows of the last one that returns any.
  // Errors are as a Store's; a NULL where none may be is ABORTED. With
  // `first_answer_limit`, the first statement must be answered that soon, which
  // tells a dead connection from slow work.
  absl::StatusOr<QueryResult> Run(
      const std::vector<Statement>& statements, std::chrono::milliseconds limit,
      CancelCheck check_cancelled = [] { return absl::OkStatus(); },
      std::optional<std::chrono::milliseconds> first_answer_limit =
          std::nullopt);

  // Between transactions: whether the other end has hung up, as an idle timeout
  // does. It never waits.
  bool WasClosed() const;

 private:
  explicit Connection(pg_conn* connection) : connection_(connection) {}

  bool Send(const Statement& statement);
  // CancelledBy there is a result to take.
  absl::Status WaitForResult(CancelCheck check_cancelled);
  absl::Status ConnectionError() const;

  pg_conn* const connection_;
  // The wait for a synchronous standby was cancelled, which COMMIT reports only
  // by a warning.
  bool unreplicated_ = false;
};

// UNAVAILABLE once `limit` has passed since it was made.
class TimeLimit {
 public:
  explicit TimeLimit(std::chrono::milliseconds limit) : limit_(limit) {}

  absl::Status operator()() const;

 private:
  std::chrono::milliseconds limit_;
  std::chrono::steady_clock::time_point began_ =
      std::chrono::steady_clock::now();
};

}  // namespace drover::postgres
