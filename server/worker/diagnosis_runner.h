// Produces the diagnosis of an attempt: what it is waiting on, for a STUCK
// report or at a master's request.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "drover/v1/diagnosis.pb.h"
#include "server/process/diagnose/diagnosis.h"
#include "server/worker/attempt.h"

namespace drover::worker {

// Runs diagnoses on a separate thread pool. If one blocks, for example in
// reading /proc, it reports a partial diagnosis after `diagnosis_wait`. Used
// only on the dispatcher thread.
class DiagnosisRunner {
 public:
  using Callback = std::function<void(v1::Diagnosis)>;

  explicit DiagnosisRunner(std::shared_ptr<SharedParts> shared)
      : shared_(std::move(shared)) {}

  // Starts a diagnosis. `done` is called once, on the dispatcher thread, after
  // this call has returned. The attempt must have started.
  void Diagnose(const std::shared_ptr<Attempt>& attempt,
                const StuckRule::State& stuck_state, process::Depth depth,
                Callback done);

  // Like Diagnose with stacks, for when nobody is waiting for the answer. It
  // may take its turn for minutes, and `done` is not called if it finds
  // nothing.
  void FollowUp(const std::shared_ptr<Attempt>& attempt,
                const StuckRule::State& stuck_state, Callback done) {
    Diagnose(attempt, stuck_state, process::Depth::kWithStacks,
             std::move(done));
  }

  // Gives a partial diagnosis for each request whose deadline has passed.
  void CompleteOverdue(pool::TimePoint now);
  pool::TimePoint next_deadline() const;

 private:
  struct Request {
    std::shared_ptr<Attempt> attempt;
    StuckRule::State stuck_state;
    pool::TimePoint deadline;
    Callback done;
  };

  void Complete(uint64_t id, const process::Diagnosis& found);

  const std::shared_ptr<SharedParts> shared_;
  // The key is an id. Ids rise, so the first request has the earliest deadline.
  std::map<uint64_t, Request> requests_;
  uint64_t last_id_ = 0;
};

}  // namespace drover::worker
