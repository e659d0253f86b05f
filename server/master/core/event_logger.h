// Writes the events of a commit that matter to an operator to the log.
#pragma once

#include "server/model/commit.h"

namespace drover {

// Logs stuck jobs, quarantines, queue pauses, and workers that join or leave.
// At the debug level it logs every event.
void LogCommit(const Commit& commit);

}  // namespace drover
