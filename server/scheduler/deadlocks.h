// Finds the lenders whose waits cannot end. A lender keeps its memory and GPUs,
// so the jobs that it waits for may never fit.
#pragma once

#include <map>
#include <string>

#include "server/scheduler/eligibility.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/lending.h"

namespace drover {

// Returns those lenders, each with a sentence that says what is needed and who
// keeps it. A lender is left out if it only waits for others that are returned,
// as the hang is theirs. Each loan's attempt must be held, and await some job.
std::map<JobId, std::string> FindDeadlocks(
    const std::map<JobId, Lending::Loan>& loans, const JobTable& jobs,
    const Eligibility& eligibility);

}  // namespace drover
