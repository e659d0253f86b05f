#pragma once

// Any executable that links this library becomes the zygote, before main(),
// when it is started with the two arguments {kZygoteName, LOCK_FILE} and its
// socket at kZygoteSocket. An empty LOCK_FILE means none.
//
// The zygote forks helpers, and kills what a killed helper leaves behind. It
// ends when the socket is closed or the thread that started it ends.

namespace drover::process {

extern const char kZygoteName[];
inline constexpr int kZygoteSocket = 3;

}  // namespace drover::process
