#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace drover::process {

// Who holds the flock or POSIX lock that process `waiter` is blocked on, by the
// text of /proc/locks. `inode` picks among several files, and may be 0. Nothing
// if it waits for no lock; 0 if the kernel does not name the holder.
std::optional<pid_t> FindLockHolder(std::string_view locks, pid_t waiter,
                                    uint64_t inode);

}  // namespace drover::process
