// From a job's changes to what clients see of it.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "drover/v1/work_manager.pb.h"
#include "server/model/ids.h"
#include "server/model/record.pb.h"

namespace drover {

// One job's changes, oldest first. Never empty.
using History = std::vector<record::Change>;

using WorkerNamer = std::function<std::string(WorkerId)>;

// Drops the changes that the API does not promise to keep, so that a periodic
// job's history is bounded. The first and the last always stay.
void Trim(History& history);

// Fills in all but the spec and what only the scheduler knows. Details must
// have been loaded.
void Describe(const History& history, const WorkerNamer& name_of, v1::Job& job);

// Fills in all but the cursor. Details must have been loaded.
void Describe(const record::Change& change, bool with_result,
              const WorkerNamer& name_of, v1::Event& event);

// One sentence on where the job stands, from its own fields.
std::string Summarize(const v1::Job& job);

// A filter in two halves, as a job's state is cheaper to read than its spec.
bool MatchesState(const v1::JobFilter& filter, v1::Job::State state);
bool NeedsSpec(const v1::JobFilter& filter);
bool MatchesSpec(const v1::JobFilter& filter, const v1::JobSpec& spec);

}  // namespace drover
