// Finds the processes that have a socket, pipe or file open. The kernel does
// not say, so this reads the descriptors of every process that /proc will show.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace drover::process {

struct OpenDescriptor {
  pid_t pid = 0;
  int fd = -1;
};

// Returns the descriptors of the socket or pipe with this inode. A search takes
// milliseconds, so all callers share its result: it is repeated only if the
// last one began before `not_before`. Thread-safe.
std::vector<OpenDescriptor> FindOwners(
    uint64_t inode, std::chrono::steady_clock::time_point not_before);

// The same for a file or a FIFO. It goes by the text of `path`, so it misses a
// process that has opened the file by another name.
std::vector<OpenDescriptor> FindOwnersOfPath(
    const std::string& path, std::chrono::steady_clock::time_point not_before);

}  // namespace drover::process
