#pragma once

#include <chrono>

namespace drover::process {

// How long a helper or the zygote outlives the server to see its trees die.
// What is still there by then has SIGKILL pending, and will never run again.
inline constexpr std::chrono::milliseconds kShutdownWait =
    std::chrono::seconds(2);

// The life of a helper process: runs the commands that arrive on `socket`, one
// at a time, and returns when the server has gone. Every signal must be
// blocked and have its default disposition, and descriptor 0 be /dev/null.
void HelperMain(int socket);

}  // namespace drover::process
