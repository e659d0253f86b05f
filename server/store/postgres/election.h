// Elects the leader among the replicas that share a PostgreSQL database.
//
// The leader holds the row of drover_leader for a term, which a thread keeps
// renewing. The database's clock decides when a term has expired. This
// process's clock only makes the leader give up before then.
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
  // The address and the secret are empty while there is no leader.
  std::string address;
  // A random value that is new with each term. The leader uses it to recognize
  // the calls that other replicas relay.
  std::string secret;
  // The key that the leader used to encrypt environments when its term began.
  KeyId key;
  bool is_self = false;
};

// Only one thread may call CurrentLeader, TryToLead and Resign. Once it has won
// a term, it must call Resign before either of the other two.
class Election {
 public:
  // A leader that has not renewed its term for this long can be replaced.
  static constexpr std::chrono::seconds kTerm{5};

  explicit Election(Target target) : target_(std::move(target)) {}
  ~Election() { Resign(); }

  // Returns the leader, if another replica leads.
  absl::StatusOr<Leader> CurrentLeader(const std::stop_token& stop = {});
  // If there is no leader, begins a term with this address and key, and keeps
  // renewing it until that fails or Resign is called. Returns an empty Leader
  // if another replica leads.
  absl::StatusOr<Leader> TryToLead(const std::string& address, KeyId key,
                                   const std::stop_token& stop = {});
  // Ends this replica's term, so that another can lead at once. It waits for a
  // second at most.
  void Resign();

  // Makes CheckLeading fail within `limit`, which also cancels whatever the
  // term's store is waiting for. It is thread-safe, and never waits.
  void EndTermWithin(std::chrono::milliseconds limit);

  // Returns OK while it is certain that no other replica has become the leader.
  // Once it has failed, it fails until the next term. It is thread-safe, and
  // never waits.
  absl::Status CheckLeading() const;
  const std::string& secret() const { return secret_; }

 private:
  using TimePoint = std::chrono::steady_clock::time_point;

  // Runs one statement in a transaction of its own, connecting if need be.
  absl::StatusOr<QueryResult> RunTransaction(
      Statement statement, bool writes,
      Connection::CancelCheck check_cancelled);
  void KeepRenewing(const std::stop_token& stop);

  const Target target_;
  // While the thread `renewer_` runs, only that thread uses the connection.
  std::unique_ptr<Connection> connection_;
  std::string secret_;
  mutable Mutex mutex_;
  // Until this time, no other replica can have become the leader.
  TimePoint certain_until_ DROVER_GUARDED_BY(mutex_);
  // The deadline that EndTermWithin has set.
  TimePoint ends_by_ DROVER_GUARDED_BY(mutex_);
  std::jthread renewer_;
};

}  // namespace drover::postgres
