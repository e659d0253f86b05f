// Which of the replicas that share a database leads. The database's clock
// decides; this process's only makes it give up first.
#pragma once

#include <chrono>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "client/base/mutex.h"
#include "server/model/keyring.h"
#include "server/store/postgres/connection.h"

namespace drover::postgres {

struct Leader {
  // Both are empty while nobody leads.
  std::string address;
  // New with each term. By it the leader knows the calls that replicas relay.
  std::string secret;
  // What it encrypted environments with when its term began.
  KeyId key;
  bool is_self = false;
};

class Election {
 public:
  // A leader that has not renewed its term for this long is replaced.
  static constexpr std::chrono::seconds kTerm{5};

  explicit Election(Target target) : target_(std::move(target)) {}
  ~Election() { Resign(); }

  // Says who leads. These three are for one thread, which must resign between
  // two terms.
  absl::StatusOr<Leader> Look(const std::stop_token& stop = {});
  // If nobody leads, this process begins a term with that address and key,
  // and renews it until that fails or it resigns.
  absl::StatusOr<Leader> Stand(const std::string& address, KeyId key,
                               const std::stop_token& stop = {});
  // So that another can lead at once. It waits a second at most.
  void Resign();

  // Makes Check fail that soon at the latest, and with it whatever the term's
  // store waits for. Thread-safe, and never waits.
  void EndTermWithin(std::chrono::milliseconds limit);

  // OK while it is certain that nobody else has begun to lead. Once it has
  // failed, it does so until the next term. Thread-safe, and never waits.
  absl::Status Check() const;
  // Of the current term.
  const std::string& secret() const { return secret_; }

 private:
  using TimePoint = std::chrono::steady_clock::time_point;

  absl::StatusOr<QueryResult> RunTransaction(
      Statement statement, bool writes,
      Connection::CancelCheck check_cancelled);
  void KeepRenewing(const std::stop_token& stop);

  const Target target_;
  // The renewer's while there is one.
  std::unique_ptr<Connection> connection_;
  std::string secret_;
  mutable Mutex mutex_;
  TimePoint certain_until_ DROVER_GUARDED_BY(mutex_);
  TimePoint ends_by_ DROVER_GUARDED_BY(mutex_);
  std::jthread renewer_;
};

}  // namespace drover::postgres
