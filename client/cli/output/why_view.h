// Lays out what `drover why` prints, as printable lines.
#pragma once

#include "client/cli/output/text.h"
#include "drover/v1/work_manager.pb.h"

namespace drover::cli {

// The first line is the answer in one sentence. After it come, each only if it
// is known: the cause and the estimate, who waits for whom, the stacks, the
// process tree and the last output.
Lines RenderWhy(const v1::ExplainJobResponse& why);

}  // namespace drover::cli
