// What Lending knows of one attempt that waits for other jobs.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "server/model/ids.h"
#include "server/scheduler/step.h"

namespace drover {

struct Loan {
  // A class's negated priority and its serial number. The lowest goes first.
  using ClassRank = std::pair<int64_t, uint64_t>;

  uint32_t ticket = 0;
  // The unfinished jobs that the lender has named.
  // Those that in turn wait for the lender are only in `circular`.
  absl::btree_set<JobId> awaited;
  std::vector<JobId> circular;
  // The awaited jobs and their unfinished dependencies, each with its key in
  // `ready` if it is there.
  absl::btree_map<JobId, std::optional<ClassRank>> wanted;
  absl::btree_set<std::pair<ClassRank, JobId>> ready;
  // The wanted jobs that a worker holds, or that wait for their time.
  absl::btree_set<JobId> under_way;
  // The wanted jobs that run in the lender's place, on its worker and on
  // other workers. One that has been stuck does not.
  absl::btree_set<JobId> here;
  absl::btree_set<JobId> elsewhere;
  // The lender's millicpus that the jobs in `here` have left.
  int64_t unused = 0;
  // What the last Lending::Review found, and the channel on which the worker
  // was told.
  NestedWait wait = NestedWait::kNone;
  ChannelId told_on;
};

}  // namespace drover
