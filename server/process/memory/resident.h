// Reads how much memory processes use. That is their anonymous and shared
// memory, in RAM or in swap. Pages of files, which the kernel can drop and read
// again, do not count.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

namespace drover::process {

// The pages that one process has, each counted whole however many share it.
struct Resident {
  int64_t anonymous = 0;  // Includes what is in swap.
  // Shared memory, which includes the mapped files of a tmpfs.
  int64_t shared = 0;
  int64_t mapped_files = 0;

  int64_t used() const { return anonymous + shared; }
};

// `folder` is that of a process or a thread in /proc. The result is all zeros
// once it has exited. This takes none of the process's locks, so it cannot
// hang.
Resident ReadResident(const std::string& folder);

// Returns the sum of Resident::used over the descendants of `root`. This cannot
// hang either.
int64_t ResidentBelow(pid_t root);

// Returns what a process uses if each page is divided among the processes that
// share it (PSS), or nullopt if that is hidden. It takes about 10 ms for each
// GiB, and can hang.
std::optional<int64_t> ReadProportional(const std::string& folder);

}  // namespace drover::process
