// The code that runs inside a helper process. It starts one command at a time,
// signals and reaps the command's tree, and reports to the server. As in the
// zygote, it may not rely on static initialisers (see zygote_main.h).
#pragma once

#include <chrono>

namespace drover::process {

// How long a helper or the zygote waits for its trees to die after the server
// has gone. A process that is left by then has SIGKILL pending, and will never
// run again.
inline constexpr std::chrono::milliseconds kShutdownWait =
    std::chrono::seconds(2);

// Runs the commands that arrive on `socket`, and returns when the server has
// gone. Every signal must be blocked and have its default disposition, and
// descriptor 0 must be /dev/null.
void HelperMain(int socket);

}  // namespace drover::process
