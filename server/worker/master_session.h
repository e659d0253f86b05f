// A MasterSession is all that a worker keeps for one master: its attempts, its
// connection and its share of the slots.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/worker/allotment.h"
#include "server/worker/attempt.h"
#include "server/worker/diagnosis_runner.h"
#include "server/worker/kept_attempt.pb.h"
#include "server/worker/lookahead.h"
#include "server/worker/master_connection.h"
#include "server/worker/output_queries.h"
#include "server/worker/session_drain.h"
#include "server/worker/slot_shares.h"
#include "server/worker/usage.h"

namespace drover::worker {

// What all of a worker's sessions share. Used only on the dispatcher thread.
struct WorkerContext {
  std::shared_ptr<SharedParts> shared;
  pool::Pool& pool;
  // Drains, resizes or restarts the worker if the master asks. The callback
  // gets the answer on the dispatcher thread, now or later.
  std::function<void(const v1::Inspection&, std::function<void(v1::Finding)>)>
      handle_worker_request;
  DiagnosisRunner diagnosis_runner;
  std::shared_ptr<const TaskRegistry> registry;
  // The registry before the last Reconfigure. A master can still assign what
  // that one offered, until it receives the new offer.
  std::shared_ptr<const TaskRegistry> previous_registry;
  int slots = 0;
  int max_limbo = 0;
  // Counts the messages with assignments, from all masters.
  uint64_t batches_received = 0;
  Allotter allotter;
  // The sum of all sessions' Usage::idle_slots, as the pool was last told.
  int idle_slots = 0;
};

// A command that has outlived an earlier process, and that process's note on
// it.
struct TakenOver {
  KeptAttempt note;
  process::KeptCommand command;
};

// Holds each attempt that one master has assigned, until its last report. It
// acts on the master's messages, and turns changes in attempts into reports in
// the order that the protocol requires. Used only on the dispatcher thread.
class MasterSession final : private MasterConnection::Owner,
                            private SessionDrain::Owner {
 public:
  // `number` identifies the session; see Attempt::session_number. If there are
  // `taken_over` commands, which must all be of one instance, the session goes
  // on as that instance.
  MasterSession(size_t number, std::string name,
                std::shared_ptr<Endpoint> endpoint, WorkerContext& context,
                std::vector<TakenOver> taken_over);
  // Abandons the session's attempts, or hands them over, and closes the
  // channel.
  ~MasterSession();

  // Adds to the outgoing batch whatever the attempt has to report. Does nothing
  // if the session no longer holds the attempt.
  void Update(const AttemptKey& key);

  // Adds output to the outgoing batch while the output credit lasts, one chunk
  // from each attempt in turn. Also adds the ENDED reports that were waiting
  // for that output, and the answers to output queries that have timed out.
  void SendOutput(pool::TimePoint now);

  // An attempt is slow unless its session has_quick_jobs(). `contended` means
  // that the slow attempts need more slots than the worker has.
  SlotDemand DescribeDemand(bool contended) const;
  // Sets how much of the worker this master may use, and returns to it the
  // attempts that have waited too long for a slot.
  void SetShare(pool::TimePoint now, const SlotDemand& granted);

  // Returns unstarted attempts to the master, and takes no more.
  void BeginDrain(pool::TimePoint grace_ends);
  // Makes the drain leave commands running, for the next process.
  void SetHandsOver() { hands_over_ = true; }
  SessionDrain& drain() { return drain_; }

  // How many slots the attempts have or need.
  int demand() const { return usage_.slots(); }
  // Whether attempts end so fast that the session asks for work ahead.
  bool has_quick_jobs() const { return lookahead_.ahead() > 0; }
  pool::TimePoint next_deadline() const;
  MasterConnection& connection() { return connection_; }

 private:
  // An attempt, and what has been reported of it.
  struct HeldAttempt {
    Usage usage() const;

    std::shared_ptr<Attempt> attempt;
    uint64_t arrival = 0;  // Numbers the attempts as they arrive.
    bool start_reported = false;
    // A diagnosis is running. The STUCK report and later stuck changes, and the
    // ENDED report, wait for it.
    bool diagnosing = false;
    // The attempt is stuck, and no stacks have followed its STUCK report.
    bool lacks_stacks = false;
    // A stop is waiting for the stacks to be taken.
    bool stop_delayed = false;
    // These three count in usage_, so only SetStuck and EnterLimbo change them.
    bool stuck = false;
    bool has_been_stuck = false;
    bool in_limbo = false;
    bool awaits_credit = false;  // The attempt is in output_queue_.
  };
  struct KeyHash {
    size_t operator()(const AttemptKey& key) const {
      return JobIdHash()(key.first);
    }
  };
  using HeldAttempts = absl::flat_hash_map<AttemptKey, HeldAttempt, KeyHash>;

  v1::Hello Hello() const override;
  v1::Credit Credit() const override;
  void Receive(v1::MasterMessage& message) override;
  void LoseLease() override;
  bool OnlyStuckAttemptsLeft() const override;
  void InterruptAll() override;
  bool LeavesCommandsRunning() const override;

  Attempt* Find(const AttemptKey& key) const;
  std::shared_ptr<const AssignmentContext> NewAssignmentContext() const;
  // Gives the message's assignments to the pool, or reports them RETURNED.
  void Accept(v1::MasterMessage& message);
  // Whether the assignment may start here, if its memory and GPUs are free.
  bool MayAccept(const v1::Assignment& assignment) const;
  void Inspect(const v1::Inspection& inspection);
  // Withdraws an attempt and reports it RETURNED. Returns false if the attempt
  // has started or is not held.
  bool Return(const AttemptKey& key);
  // Calls Return for unstarted attempts, the newest first, until the rest need
  // no more than `slots`.
  void ReturnUnstarted(int slots = 0);
  void Stop(const v1::Ticket& ticket);

  // These are in master_session_reports.cc, as are Update and SendOutput.

  void ReportStart(HeldAttempt& held);
  void ReportStuckChanges(HeldAttempt& held);
  void ReportStuck(const AttemptKey& key, const Attempt::StuckChange& change,
                   v1::Diagnosis diagnosis);
  void ReportStacks(const AttemptKey& key, v1::Diagnosis diagnosis);
  // Reports as RETURNED an attempt that will not start, and forgets it.
  void ReportReturn(HeldAttempts::iterator found);
  // Reports the attempt's end, unless a drain interrupted it, and forgets it.
  void FinishAttempt(HeldAttempts::iterator found);

  // These are in master_session_takeover.cc.

  void TakeOver(std::vector<TakenOver> commands);
  bool IsLeftRunning(const HeldAttempt& held) const;

  // These are in master_session_sharing.cc, and keep usage_ up to date.

  // Enters an attempt whose allotment has been reserved. Forget releases that.
  HeldAttempt& Hold(std::shared_ptr<Attempt> attempt);
  void Forget(HeldAttempts::iterator found);
  void SetStuck(HeldAttempt& held, bool stuck);
  void SetLending(HeldAttempt& held, const v1::Lending& change);
  void EnterLimbo(HeldAttempt& held);
  void SetWanted(const v1::Size& wanted);
  void KeepSlotsIdle(int count);

  const size_t number_;
  const std::string name_;
  WorkerContext& context_;
  // The value of Hello.instance. Each session has its own, so that a master
  // that is reached by two names sees two workers, not one that keeps
  // reconnecting.
  const std::string instance_;
  bool hands_over_ = false;
  Lookahead lookahead_;
  int share_ = 0;
  // The master has said that jobs are waiting for credit.
  bool backlog_ = false;
  // SlotDemand explains these four.
  uint64_t last_served_ = 0;
  Size wanted_;
  uint64_t wanted_since_ = 0;
  Size kept_for_another_;
  const std::shared_ptr<KnownSuspects> suspects_ =
      std::make_shared<KnownSuspects>();
  HeldAttempts attempts_;
  uint64_t arrivals_ = 0;
  Usage usage_;
  int idle_slots_ = 0;  // This session's part of WorkerContext::idle_slots.
  // Stuck attempts that keep their slots because limbo is full.
  std::set<AttemptKey> stuck_in_slots_;
  // Attempts with output to send, which take turns at the output credit.
  std::deque<AttemptKey> output_queue_;
  // Attempts that a drain stopped. They have ended, but Hello lists them as
  // held until the goodbye.
  std::vector<AttemptKey> interrupted_;
  MasterConnection connection_;
  OutputQueries output_queries_{connection_};
  SessionDrain drain_{*this, connection_, context_.shared->options};
};

}  // namespace drover::worker
