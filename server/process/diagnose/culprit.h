// Decides which of a job's threads matter, so that a diagnosis names the one
// that hangs and not an idle background thread of a language's runtime.
#pragma once

#include <vector>

#include "server/process/diagnose/thread_report.h"

namespace drover::process {

// Returns the threads of `processes`, with the likeliest cause of a hang first.
// Parents must come before their children.
std::vector<InspectedThread*> RankThreads(
    const std::vector<InspectedProcess*>& processes);

// Returns the innermost frame of the user's own code, or null.
const StackFrame* FindOwnFrame(const InspectedThread& thread);

}  // namespace drover::process
