#include "server/store/postgres/connection_pool.h"

#include <string>

#include "client/base/status_macros.h"
#include "server/log/log.h"

namespace drover::postgres {

absl::StatusOr<QueryResult> ConnectionPool::Begin(
    const std::vector<Statement>& statements, std::chrono::seconds limit,
    bool retryable, std::unique_ptr<Connection>& connection) {
  // A connection that does not answer BEGIN in this time counts as dead.
  constexpr std::chrono::seconds kBeginWithin{3};
  connection = TakeIdle();
  if (connection != nullptr) {
    absl::StatusOr<QueryResult> answer =
        Run(statements, limit, connection, kBeginWithin);
    if (answer.ok() || !retryable || !election_.CheckLeading().ok())
      return answer;
    Log(LogLevel::kWarn, "a connection to PostgreSQL failed; opening another",
        {{"why", std::string(answer.status().message())}});
  }
  DROVER_ASSIGN_OR_RETURN(connection, Connection::Open(target_, [this] {
                            return election_.CheckLeading();
                          }));
  return Run(statements, limit, connection);
}

absl::StatusOr<QueryResult> ConnectionPool::Run(
    const std::vector<Statement>& statements, std::chrono::seconds limit,
    std::unique_ptr<Connection>& connection,
    std::optional<std::chrono::milliseconds> first_answer_limit) {
  if (connection == nullptr)
    return absl::UnavailableError("the connection to PostgreSQL has broken");
  absl::StatusOr<QueryResult> answer = connection->Run(
      statements, limit, [this] { return election_.CheckLeading(); },
      first_answer_limit);
  if (answer.ok()) return answer;
  connection.reset();
  // Whatever broke this connection has probably broken the idle ones too, and
  // finding that out would take another timeout for each.
  const MutexLock lock(mutex_);
  idle_.clear();
  return answer;
}

void ConnectionPool::Return(std::unique_ptr<Connection> connection) {
  const MutexLock lock(mutex_);
  if (connection != nullptr) idle_.push_back(std::move(connection));
}

std::unique_ptr<Connection> ConnectionPool::TakeIdle() {
  const MutexLock lock(mutex_);
  while (!idle_.empty()) {
    auto connection = std::move(idle_.back());
    idle_.pop_back();
    if (!connection->WasClosed()) return connection;
  }
  return nullptr;
}

}  // namespace drover::postgres
