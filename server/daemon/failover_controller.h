// One of the processes that share a PostgreSQL store: it leads when nobody else
// does and it can write, and otherwise relays its calls to the one that does.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "server/config/settings.h"
#include "server/daemon/master_instance.h"
#include "server/rpc/call_router.h"
#include "server/store/postgres/election.h"

namespace drover {

postgres::Target PostgresTargetOf(const FixedSettings& settings);

// Thread-safe.
class FailoverController {
 public:
  // The database must have been prepared. `address` is how others reach this
  // process. `access`, `call_router` and `key_file` must outlive the replica.
  FailoverController(Settings settings, std::string address, Access& access,
                     CallRouter& call_router, KeyFile& key_file);
  // Commits what has arrived, unless that hangs, and leaves the lead free.
  ~FailoverController();

  // Its fixed settings stay as they were.
  void Reconfigure(Settings settings);
  // For a process that is about to exit: gives up the lead, and takes it again
  // only if no other replica does.
  void YieldLead();
  // OK while it leads, or reaches the database and the leader.
  absl::Status Health() const;

 private:
  using TimePoint = std::chrono::steady_clock::time_point;

  void Run(const std::stop_token& stop);
  // For a leader. An error once its store has been failing for too long.
  absl::Status CheckWrites();
  void NoteFailedTerm();
  // How long it leaves a vacant lead to others.
  std::chrono::seconds ElectionDelay() const;
  // Each may block on the database.
  absl::Status FindLeader(const std::stop_token& stop);
  absl::Status Lead(const postgres::Leader& self);
  absl::Status Follow(const postgres::Leader& leader);
  // Neither leads nor follows any more. It waits for no hung connection.
  void StopLeadingOrFollowing(const absl::Status& why);

  const std::string address_;
  Access& access_;
  CallRouter& call_router_;
  KeyFile& key_file_;

  mutable std::mutex mutex_;
  std::condition_variable_any sleeper_;
  std::optional<Settings> reloaded_;   // Guarded by mutex_.
  std::optional<TimePoint> yield_at_;  // Guarded by mutex_.
  absl::Status health_ =
      absl::UnavailableError("the replica is starting");  // Guarded by mutex_.

  // The thread's own.
  Settings settings_;
  postgres::Election election_;
  std::unique_ptr<MasterInstance> instance_;
  std::shared_ptr<Relay> relay_;
  std::string followed_secret_;
  bool yielded_ = false;
  TimePoint leader_seen_at_;  // When it last saw anybody lead.
  TimePoint healthy_at_;      // When its own store last was.
  std::optional<TimePoint> no_leader_since_;
  // The terms that ended because it could not write, lately.
  int failed_terms_ = 0;
  TimePoint failed_at_;
  bool failed_last_term_ = false;

  std::jthread thread_;
};

}  // namespace drover
