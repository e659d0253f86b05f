#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "drover/v1/diagnosis.pb.h"
#include "server/process/diagnose/diagnosis.h"
#include "server/worker/attempt.h"

namespace drover::worker {

// Has attempts examined on the probes, and answers for each within the worker's
// `diagnosis_wait` even if the look hangs. For the dispatcher's thread alone.
class DiagnosisRunner {
 public:
  using Callback = std::function<void(v1::Diagnosis)>;

  explicit DiagnosisRunner(std::shared_ptr<Services> services)
      : services_(std::move(services)) {}

  // Calls `done` once, on this thread, after this call has returned. The
  // attempt must have started.
  void Diagnose(const std::shared_ptr<Attempt>& attempt,
                const StuckRule::State& stuck_state, Callback done);

  // Answers with what is known for the looks that are overdue.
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

  const std::shared_ptr<Services> services_;
  std::map<uint64_t, Request> requests_;  // In order of deadline too.
  uint64_t last_id_ = 0;
};

}  // namespace drover::worker
