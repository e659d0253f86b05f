// The connections of one term: as many as there have been callers at once.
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

// Thread-safe. Every wait ends with the term. After an error the caller's
// connection is null.
class ConnectionPool {
 public:
  ConnectionPool(Target target, const Election& election)
      : target_(std::move(target)), election_(election) {}

  // Runs statements, the first of which is BEGIN, on an idle connection or a
  // new one, which is then the caller's. If they may be repeated, a failure on
  // an idle one is followed by a try on a new one.
  absl::StatusOr<QueryResult> Begin(const std::vector<Statement>& statements,
                                    std::chrono::seconds limit, bool retryable,
                                    std::unique_ptr<Connection>& connection);
  // Connection::Run describes `first_answer_limit`.
  absl::StatusOr<QueryResult> Run(const std::vector<Statement>& statements,
                                  std::chrono::seconds limit,
                                  std::unique_ptr<Connection>& connection,
                                  std::optional<std::chrono::milliseconds>
                                      first_answer_limit = std::nullopt);
  void Return(std::unique_ptr<Connection> connection);

 private:
  // Null if there is none.
  std::unique_ptr<Connection> TakeIdle();

  const Target target_;
  const Election& election_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::postgres
