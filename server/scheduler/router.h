// Choosing the worker for a job.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/model/ids.h"
#include "server/scheduler/worker_table.h"

namespace drover {

class Router {
 public:
  // A worker that is able to run the job.
  struct Candidate {
    WorkerId id;
    Availability availability = Availability::kFull;
    int64_t held = 0;
    int32_t slots = 0;
  };

  virtual ~Router() = default;

  // The candidates come oldest first, and there is at least one. Returns one
  // that has room, or null to make the job wait.
  virtual const Candidate* Choose(std::span<const Candidate> candidates) = 0;
};

inline constexpr char kDefaultRouter[] = "least-loaded";

// "least-loaded": the one with the fewest jobs for its slots.
// "round-robin": each in turn.
// "single": always the oldest; the others stand by.
// The first two send a job ahead only when no candidate has a free slot.
absl::StatusOr<std::unique_ptr<Router>> MakeRouter(std::string_view name);

}  // namespace drover
