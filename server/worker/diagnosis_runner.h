// Produces the diagnosis of an attempt: what it is waiting on, for a STUCK
// report or at a master's request.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "drover/pool.h"
#include "drover/v1/diagnosis.pb.h"
#include "server/process/diagnose/diagnosis.h"
#include "server/worker/attempt.h"

namespace drover::worker {

// Runs diagnoses on other threads. Those with stacks have pools of their own,
// so that a slow tool delays neither a STUCK report nor a sample of progress.
// Used only on the dispatcher thread.
class DiagnosisRunner {
 public:
  using Callback = std::function<void(v1::Diagnosis)>;

  explicit DiagnosisRunner(std::shared_ptr<SharedParts> shared)
      : shared_(std::move(shared)) {}

  // Starts a diagnosis. `done` is called once, on the dispatcher thread, after
  // this call has returned. The attempt must have started.
  //
  // If reading /proc blocks, `done` gets a partial diagnosis after
  // `diagnosis_wait`. Stacks get 1.7 times as long, which is still within a
  // master's wait, and if they are late, earlier ones are used or none.
  void Diagnose(const std::shared_ptr<Attempt>& attempt,
                const StuckRule::State& stuck_state, process::Depth depth,
                Callback done);

  // Like Diagnose with stacks, for when nobody is waiting for the answer. It
  // may wait its turn for minutes, and `done` is not called if it finds
  // nothing.
  void FollowUp(const std::shared_ptr<Attempt>& attempt,
                const StuckRule::State& stuck_state, Callback done);

  // Answers each request whose deadline has passed with what it has so far.
  void CompleteOverdue(pool::TimePoint now);
  pool::TimePoint next_deadline() const;

 private:
  struct Request {
    std::shared_ptr<Attempt> attempt;
    StuckRule::State stuck_state;
    process::Depth depth;
    pool::TimePoint deadline;
    Callback done;
    std::optional<process::Diagnosis> found;
  };

  // A diagnosis with stacks that is queued or under way. All who want the
  // stacks of one attempt meanwhile share it.
  struct StackLook {
    using Waiter = std::function<void(const process::Diagnosis&)>;

    // It may be queued in both pools, and runs in the first that gets to it.
    std::shared_ptr<std::atomic<bool>> begun =
        std::make_shared<std::atomic<bool>>(false);
    std::vector<Waiter> waiters;
  };

  struct FinishedLook {
    pool::TimePoint began;
    process::Diagnosis found;
  };

  // Receives a request's diagnosis without stacks, and goes on to the stacks if
  // the request asks for them.
  void OnFound(uint64_t id, const process::Diagnosis& found);
  // Returns false if there is no room for the work.
  bool TakeStacks(std::unique_ptr<pool::Pool>& stacks,
                  const std::shared_ptr<Attempt>& attempt,
                  StackLook::Waiter waiter);
  void OnStacks(const std::shared_ptr<Attempt>& attempt, FinishedLook look);
  // Returns what to answer with if the request's stacks are late.
  process::Diagnosis Fallback(const Request& request,
                              process::Diagnosis found) const;
  void Complete(uint64_t id);

  const std::shared_ptr<SharedParts> shared_;
  std::map<uint64_t, Request> requests_;  // The key is an id.
  std::set<std::pair<pool::TimePoint, uint64_t>> deadlines_;
  uint64_t last_id_ = 0;
  std::map<std::shared_ptr<Attempt>, StackLook> stack_looks_;
  // The latest diagnosis with stacks of each stuck attempt.
  std::map<std::weak_ptr<Attempt>, FinishedLook, std::owner_less<>>
      finished_looks_;
  // Each is made when it is first needed. They are apart so that a request does
  // not wait behind the follow-ups of many stuck jobs.
  std::unique_ptr<pool::Pool> request_stacks_;
  std::unique_ptr<pool::Pool> follow_up_stacks_;
};

}  // namespace drover::worker
