// The connections that the PostgreSQL store uses during one term as leader
// (see election.h).
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/mutex.h"
#include "server/store/postgres/connection.h"
#include "server/store/postgres/election.h"

namespace drover::postgres {

// Keeps idle connections for reuse. It is thread-safe. Every wait is cancelled
// when the term ends. After an error, the caller's `connection` is null.
class ConnectionPool {
 public:
  ConnectionPool(Target target, const Election& election)
      : target_(std::move(target)), election_(election) {}

  // Runs statements, the first of which is BEGIN, on an idle connection or a
  // new one, and hands that connection to the caller. If the statements are
  // `retryable` and fail on an idle connection, they are retried on a new one.
  absl::StatusOr<QueryResult> Begin(const std::vector<Statement>& statements,
                                    std::chrono::seconds limit, bool retryable,
                                    std::unique_ptr<Connection>& connection);
  absl::StatusOr<QueryResult> Run(
      const std::vector<Statement>& statements, std::chrono::seconds limit,
      std::unique_ptr<Connection>& connection,
      std::optional<std::chrono::milliseconds> first_answer_limit = {});
  // Takes back a connection that has no open transaction. It may be null.
  void Return(std::unique_ptr<Connection> connection);

 private:
  // Returns null if no idle connection is still open.
  std::unique_ptr<Connection> TakeIdle();

  const Target target_;
  const Election& election_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::postgres
