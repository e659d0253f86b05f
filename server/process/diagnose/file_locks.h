// Parses /proc/locks to find who holds a file lock.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace drover::process {

// Returns the process that holds the flock or POSIX lock on which process
// `waiter` is blocked. `locks` is the text of /proc/locks. `inode` chooses the
// file if there are several, and may be 0. Returns nullopt if `waiter` waits
// for no lock, and 0 if the kernel does not name the holder.
std::optional<pid_t> FindLockHolder(std::string_view locks, pid_t waiter,
                                    uint64_t inode);

}  // namespace drover::process
