// The jobs whose turn has come, but that were too large for the room that was
// free. They go before the order of the ready queues. Otherwise a trickle of
// small jobs of a higher priority would keep such a job waiting for ever.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "server/model/ids.h"
#include "server/model/size.h"
#include "server/scheduler/job_table.h"

namespace drover {

// Claims are not stored. After a restart the jobs make them again.
class Claims {
 public:
  // Beyond this many, a job keeps room only against the jobs behind it.
  static constexpr size_t kMax = 64;

  // `lack` is the job's amount of the thing that it lacks. The claim goes last,
  // but priority still decides against a job of the same queue if this one
  // needs as much of what that one lacks.
  void Add(JobId id, const Job& job, const Size& lack, const JobTable& jobs) {
    if (claims_.size() == kMax ||
        std::ranges::count(claims_, id, &Claim::job) > 0)
      return;
    const auto is_outranked = [&](const Claim& claim) {
      const Job* other = jobs.Find(claim.job);
      return other != nullptr && &other->queue() == &job.queue() &&
             other->job_class().priority < job.job_class().priority &&
             claim.lack.FitsIn(job.policy().size);
    };
    claims_.insert(std::ranges::find_if(claims_, is_outranked), {id, lack});
  }

  // Calls `still_waits` with each job in order, and drops the job's claim if it
  // returns false.
  template <typename Function>
  void Visit(Function still_waits) {
    size_t kept = 0;
    for (const Claim& claim : claims_) {
      if (still_waits(claim.job)) claims_[kept++] = claim;
    }
    claims_.resize(kept);
  }

 private:
  struct Claim {
    JobId job;
    Size lack;
  };

  std::vector<Claim> claims_;
};

}  // namespace drover
