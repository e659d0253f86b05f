// Turns a job's stored changes into the v1::Job and v1::Event that clients see.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "drover/v1/work_manager.pb.h"
#include "server/model/ids.h"
#include "server/model/record.pb.h"

namespace drover {

// The changes of one job, oldest first. It is never empty.
using History = std::vector<record::Change>;

using WorkerNamer = std::function<std::string(WorkerId)>;

// Drops the old changes that the API does not promise to keep, so that the
// history of a repeating job stays bounded. The first and last changes are
// always kept.
void Trim(History& history);

// Fills in `job`, except for its spec and what only the scheduler knows, such
// as what it waits for. The changes' `details` rows must have been loaded.
void Describe(const History& history, const WorkerNamer& name_of, v1::Job& job);

// Fills in `event`, except for its cursor. The change's details must have been
// loaded.
void Describe(const record::Change& change, bool with_result,
              const WorkerNamer& name_of, v1::Event& event);

// Returns one sentence that says what state the job is in, and why.
std::string Summarize(const v1::Job& job);

// A filter is applied in two parts, because a job's state is cheaper to read
// than its spec. NeedsSpec says whether MatchesSpec has anything to check.
bool MatchesState(const v1::JobFilter& filter, v1::Job::State state);
bool NeedsSpec(const v1::JobFilter& filter);
bool MatchesSpec(const v1::JobFilter& filter, const v1::JobSpec& spec);

}  // namespace drover
