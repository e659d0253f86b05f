// The zygote is a single-threaded process that forks the helpers, and kills the
// processes that a killed helper leaves behind. The server has gone when the
// zygote's socket is closed or the thread that started it ends, and the zygote
// then exits with its last helper.
//
// Any executable that links this library becomes the zygote when it is started
// with the arguments {kZygoteName, LOCK_FILE} and a socket at kZygoteSocket.
// That happens before main() and before the program's static initialisers, so
// the zygote and the helpers may not use a global that needs one. Having one
// thread, they may allocate after fork().
//
// They all hold a shared lock on LOCK_FILE, unless that name is empty; see
// takeover.h.
#pragma once

namespace drover::process {

extern const char kZygoteName[];
inline constexpr int kZygoteSocket = 3;

}  // namespace drover::process
