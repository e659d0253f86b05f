// What of a commit goes in the log.
#pragma once

#include "server/model/commit.h"

namespace drover {

// Stuck jobs, quarantines, pauses and workers; at the debug level every event.
void LogCommit(const Commit& commit);

}  // namespace drover
