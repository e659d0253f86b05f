// What of a commit goes in the log.
#pragma once

#include "server/model/commit.h"

namespace drover {

// Stuck jobs, quarantines and workers; and at the debug level every event.
void LogCommit(const Commit& commit);

}  // namespace drover
