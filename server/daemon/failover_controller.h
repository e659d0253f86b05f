// Runs one replica of a group that shares a PostgreSQL store. The replica leads
// if nobody else does and it can write. Otherwise it relays calls to the
// leader.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "client/base/mutex.h"
#include "server/config/settings.h"
#include "server/daemon/master_instance.h"
#include "server/rpc/call_router.h"
#include "server/store/postgres/election.h"

namespace drover {

// The database's URI, with a function that reads the password file.
postgres::Target PostgresTargetOf(const FixedSettings& settings);

// Polls the election on its own thread, and points the CallRouter at a local
// master or at a relay. A leader that is destroyed commits its pending work,
// unless that hangs, and resigns. Thread-safe.
class FailoverController {
 public:
  // Call postgres::Prepare first. `address` is where other replicas
  // reach this one. The three references must outlive the controller.
  FailoverController(Settings settings, std::string address, Access& access,
                     CallRouter& call_router, KeyFile& key_file);

  // Applies the new settings at the next poll, except for FixedSettings.
  void Reconfigure(Settings settings);
  // Gives up the lead because the process is about to exit. The replica leads
  // again only if no other replica takes over.
  void YieldLead();
  // OK while this replica leads, or can reach the database and the leader.
  absl::Status Health() const;

 private:
  using TimePoint = std::chrono::steady_clock::time_point;

  void Run(const std::stop_token& stop);
  // Gives up the lead and returns an error if this leader's store has been
  // failing for too long.
  absl::Status CheckWrites();
  void NoteFailedTerm();
  // How long this replica waits before it tries to lead, if nobody does.
  std::chrono::seconds ElectionDelay() const;
  // Leads or follows as the election says. These may block on the database.
  absl::Status FindLeader(const std::stop_token& stop);
  absl::Status Lead(const postgres::Leader& self);
  absl::Status Follow(const postgres::Leader& leader);
  // Stops the master or closes the relay, and refuses new calls with `why`. It
  // does not wait for a hung connection.
  void StopLeadingOrFollowing(const absl::Status& why);

  const std::string address_;
  Access& access_;
  CallRouter& call_router_;
  KeyFile& key_file_;

  mutable Mutex mutex_;
  std::optional<Settings> reloaded_ DROVER_GUARDED_BY(mutex_);
  std::optional<TimePoint> yield_at_ DROVER_GUARDED_BY(mutex_);
  absl::Status health_ DROVER_GUARDED_BY(mutex_) =
      absl::UnavailableError("the replica is starting");

  // Only thread_ uses the members below, apart from the election's thread-safe
  // methods.
  Settings settings_;
  postgres::Election election_;
  std::unique_ptr<MasterInstance> instance_;
  std::shared_ptr<Relay> relay_;
  std::string followed_secret_;
  bool yielded_ = false;
  TimePoint leader_seen_at_;  // When any replica was last seen to lead.
  TimePoint healthy_at_;      // When this leader's store was last healthy.
  std::optional<TimePoint> no_leader_since_;
  // How many of this replica's recent terms (periods as leader) failed.
  int failed_terms_ = 0;
  TimePoint failed_at_;
  bool failed_last_term_ = false;

  std::jthread thread_;
};

}  // namespace drover
