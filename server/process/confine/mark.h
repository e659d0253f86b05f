// The mark by which a server knows the processes of confined jobs.
//
// The mark is a hard RLIMIT_LOCKS of 0. Linux does not enforce that limit,
// passes it to every descendant, and lets only CAP_SYS_RESOURCE raise it. So it
// does not depend on a job's environment, its parent or the worker that runs
// it.
#pragma once

#include <sys/types.h>

namespace drover::process {

// Marks this process and its later descendants. Returns whether it could.
bool MarkAsConfined();

// Returns false for a process that is gone.
bool IsMarkedAsConfined(pid_t pid);

// Returns whether the peer of a connected Unix socket has less than an admin's
// rights: it has the mark, belongs to a user other than this one and root, or
// has exited and so cannot be checked. Call it once, right after accept. It
// never blocks on the peer.
bool PeerIsConfined(int socket);

}  // namespace drover::process
