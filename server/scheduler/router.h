// The strategies for choosing a worker among those that may run a job.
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
  struct Candidate {
    WorkerId id;
    Availability availability = Availability::kFull;
    // The millicpus that its jobs count for.
    int64_t load = 0;
    int32_t slots = 0;
  };

  virtual ~Router() = default;

  // There is at least one candidate, and the oldest worker comes first. Returns
  // a candidate that is not full, or null to make the job wait.
  virtual const Candidate* Choose(std::span<const Candidate> candidates) = 0;
};

inline constexpr char kDefaultRouter[] = "least-loaded";

// Makes the router with this name:
//   "least-loaded" picks the worker with the smallest share of its CPUs in use.
//   "round-robin" picks each worker in turn.
//   "single" always picks the oldest worker, and the others stand by.
// The first two send a job ahead only when no candidate has a free slot.
absl::StatusOr<std::unique_ptr<Router>> MakeRouter(std::string_view name);

}  // namespace drover
