// Reaching the server that a command line names.
#pragma once

#include "client/cli/input/invocation.h"
#include "client/cli/output/console.h"
#include "drover/client.h"

namespace drover::cli {

// How long to wait for a server that goes away. One that is not there at the
// start gets a second, if it is local, and no time otherwise.
enum class Patience { kNone, kBrief, kEndless };

// Outages are reported to `console`, which must outlive the client.
absl::StatusOr<client::Client> Connect(const Invocation& invocation,
                                       Console& console, Patience patience);

}  // namespace drover::cli
