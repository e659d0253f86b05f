// Connects to the server that the command line names.
#pragma once

#include "client/cli/input/invocation.h"
#include "client/cli/output/console.h"
#include "drover/client.h"

namespace drover::cli {

// How long calls wait for a server that has gone away: not at all, 30 seconds,
// or for ever. It does not apply to the first connection, which is retried for
// one second on a Unix socket, and not at all over TCP. kExpectant is
// kBrief for an outage that the user has asked for, and need not be told of.
enum class Patience { kNone, kBrief, kExpectant, kEndless };

// Outages are reported to `console`, which must outlive the client.
absl::StatusOr<client::Client> Connect(const Invocation& invocation,
                                       Console& console,
                                       Patience patience = Patience::kBrief);

}  // namespace drover::cli
