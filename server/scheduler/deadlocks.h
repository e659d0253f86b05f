// Finds the lenders whose waits cannot end. The jobs that one waits for may
// wait for it, or may need memory or GPUs that lenders keep.
#pragma once

#include <map>
#include <string>

#include "server/scheduler/eligibility.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/loan.h"

namespace drover {

// Returns those lenders, each with a sentence that says why. A lender is left
// out if it only waits for others that are returned, as the hang is theirs.
// Each loan's attempt must be held, and wait for some job.
std::map<JobId, std::string> FindDeadlocks(const std::map<JobId, Loan>& loans,
                                           const JobTable& jobs,
                                           const Eligibility& eligibility);

}  // namespace drover
