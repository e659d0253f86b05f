#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/worker/attempt.h"
#include "server/worker/diagnosis_runner.h"
#include "server/worker/lookahead.h"
#include "server/worker/master_connection.h"
#include "server/worker/output_queries.h"
#include "server/worker/session_drain.h"
#include "server/worker/slot_shares.h"

namespace drover::worker {

// What the caseloads of one worker share. For the dispatcher's thread alone.
struct WorkerContext {
  std::shared_ptr<Services> services;
  pool::Pool& pool;
  // Obeys the inspection's order, if it has one, and describes the worker.
  std::function<v1::Worker(const v1::Inspection&)> inspect;
  DiagnosisRunner diagnosis_runner;
  std::shared_ptr<const TaskRegistry> registry;
  // A master may send what this offered until it has heard of the change.
  std::shared_ptr<const TaskRegistry> previous_registry;
  int slots = 0;
  uint64_t batches_received = 0;
};

// The attempts that one master has given this worker, each from its assignment
// to its last report. It obeys the master's messages and turns attempts' news
// into reports, in the protocol's order. For the dispatcher's thread alone.
class MasterSession final : private MasterConnection::Owner,
                            private SessionDrain::Owner {
 public:
  // `number` is what its attempts give as their master().
  MasterSession(size_t number, std::string name,
                std::shared_ptr<Endpoint> endpoint, WorkerContext& context);
  // Abandons its attempts and closes the channel.
  ~MasterSession();

  // Reports whatever can be reported of the attempt, if it is held.
  void Update(const AttemptKey& key);

  // Adds to the batch the output that the credit allows, a chunk from each
  // attempt in turn, the ends that were waiting for it, and the answers to
  // readers that have waited long enough.
  void SendOutput(pool::TimePoint now);

  // `contended`: the worker has more slow attempts than slots, so that only
  // those that have started can be said to have one.
  SlotDemand DescribeDemand(bool contended) const;
  // Takes its share of the slots, and returns what has waited too long for it.
  void SetShare(pool::TimePoint now, int share);

  // Returns what has not started and takes no more; see SessionDrain.
  void BeginDrain(pool::TimePoint grace_ends);
  SessionDrain& drain() { return drain_; }

  // The attempts that have a slot or need one.
  int demand() const { return static_cast<int>(attempts_.size()) - in_limbo_; }
  // Its attempts end so fast that it is sent work ahead.
  bool has_quick_jobs() const { return lookahead_.ahead() > 0; }
  pool::TimePoint next_deadline() const;
  MasterConnection& connection() { return connection_; }

 private:
  struct HeldAttempt {
    std::shared_ptr<Attempt> attempt;
    uint64_t arrival = 0;
    bool start_reported = false;
    bool diagnosing = false;  // Its STUCK and all later reports are held back.
    bool stuck = false;
    bool in_limbo = false;
    bool awaits_credit = false;  // It is in output_queue_.
  };
  struct KeyHash {
    size_t operator()(const AttemptKey& key) const {
      return RunHash()(key.first);
    }
  };
  using HeldAttempts = absl::flat_hash_map<AttemptKey, HeldAttempt, KeyHash>;

  v1::Hello Hello() const override;
  v1::Credit Credit() const override;
  void Receive(v1::MasterMessage& message) override;
  void LoseLease() override;
  bool OnlyStuckAttemptsLeft() const override;
  void InterruptAll() override;

  // Null if it is not held.
  Attempt* Find(const AttemptKey& key) const;
  void Accept(v1::MasterMessage& message);
  void Inspect(const v1::Inspection& inspection);
  // False if it has started, or is not held.
  bool Return(const AttemptKey& key);
  // Up to `count`, the newest first.
  void ReturnUnstarted(int count = std::numeric_limits<int>::max());
  void ReportStart(HeldAttempt& held);
  void ReportStuckChanges(HeldAttempt& held);
  void ReportStuck(const AttemptKey& key, bool detached,
                   v1::Diagnosis diagnosis);
  void EnterLimbo(HeldAttempt& held);
  void FinishAttempt(HeldAttempts::iterator found);

  const size_t number_;
  WorkerContext& context_;
  // Its own, so that a master that is reached by two names sees two workers and
  // not one that keeps reconnecting.
  const std::string instance_;
  Lookahead lookahead_;
  int share_ = 0;
  bool backlog_ = false;
  uint64_t last_served_ = 0;
  HeldAttempts attempts_;
  uint64_t arrivals_ = 0;
  int in_limbo_ = 0;
  std::set<AttemptKey> stuck_in_slots_;  // Limbo had no room for them.
  std::deque<AttemptKey>
      output_queue_;  // They take turns at the output credit.
  std::vector<AttemptKey> interrupted_;  // Ended, and held until the goodbye.
  MasterConnection connection_;
  OutputQueries output_queries_{connection_};
  SessionDrain drain_{*this, connection_, context_.services->options};
};

}  // namespace drover::worker
