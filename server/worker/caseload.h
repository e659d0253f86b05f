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
#include "server/worker/attempt.h"
#include "server/worker/examiner.h"
#include "server/worker/lookahead.h"
#include "server/worker/master_link.h"

namespace drover::worker {

// What the caseloads of one worker share. For the dispatcher's thread alone.
struct Workshop {
  std::shared_ptr<Services> services;
  pool::Pool& pool;
  std::function<v1::Worker()> status;
  std::string instance;
  Examiner examiner;
  Lookahead lookahead;
  std::shared_ptr<const Catalog> catalog;
  // A master may send what this offered until it has heard of the change.
  std::shared_ptr<const Catalog> previous_catalog;
  int slots = 0;
  bool draining = false;
};

// The attempts that one master has given this worker, each from its assignment
// to its last report. It obeys the master's messages and turns attempts' news
// into reports, in the protocol's order. For the dispatcher's thread alone.
class Caseload final : private MasterLink::Owner {
 public:
  // `number` is what its attempts give as their master().
  Caseload(size_t number, std::string name, std::shared_ptr<Endpoint> endpoint,
           Workshop& workshop);
  // Abandons its attempts and closes the channel.
  ~Caseload();

  // Reports whatever can be reported of the attempt, if it is held.
  void Update(const AttemptKey& key);

  // Adds to the batch the output that the credit allows, a chunk from each
  // attempt in turn, and the ends that were waiting for it.
  void SendOutput();

  // Returns up to `count` attempts that have not started, the newest first.
  // Gives how many.
  int ReturnUnstarted(int count);

  // Stops every attempt so that it is not reported and runs again.
  void InterruptAll();

  // The attempts that have a slot or need one.
  int demand() const { return static_cast<int>(cases_.size()) - in_limbo_; }
  // Whether all that is left is stuck, with nothing more to be said of it.
  bool settled() const;
  MasterLink& link() { return link_; }

 private:
  struct Case {
    std::shared_ptr<Attempt> attempt;
    uint64_t arrival = 0;
    bool start_reported = false;
    bool examining = false;  // Its STUCK and all later reports are held back.
    bool stuck = false;
    bool in_limbo = false;
    bool awaits_credit = false;  // It is in writers_.
  };
  using Cases = absl::flat_hash_map<AttemptKey, Case>;

  v1::Hello Hello() const override;
  v1::Credit Credit() const override;
  void Receive(v1::MasterMessage& message) override;

  void Accept(v1::MasterMessage& message);
  void Inspect(const v1::Inspection& inspection);
  // False if it has started, or is not held.
  bool Return(const AttemptKey& key);
  void ReportStart(Case& held);
  void ReportVerdicts(Case& held);
  void ReportStuck(const AttemptKey& key, bool detached,
                   v1::Diagnosis diagnosis);
  void EnterLimbo(Case& held);
  void Close(Cases::iterator found);

  const size_t number_;
  Workshop& workshop_;
  Cases cases_;
  uint64_t arrivals_ = 0;
  int in_limbo_ = 0;
  std::set<AttemptKey> stuck_in_slots_;  // Limbo had no room for them.
  std::deque<AttemptKey> writers_;  // They take turns at the output credit.
  std::vector<AttemptKey> interrupted_;  // Ended, and held until the goodbye.
  MasterLink link_;
};

}  // namespace drover::worker
