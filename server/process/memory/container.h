// The memory limit of the container or unit that this process runs in, and how
// near the processes in it are to that limit. Handles cgroup v1 and v2.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace drover::process {

// Where the kernel describes cgroups. Tests give files of their own.
struct CgroupFiles {
  std::string membership = "/proc/self/cgroup";
  std::string mount = "/sys/fs/cgroup";
};

// A cgroup that has a memory limit.
struct Container {
  std::string folder;
  bool is_v1 = false;
  int64_t limit_bytes = 0;
};

int64_t MachineMemoryBytes();

// Returns the one with the lowest limit among this process's cgroup and its
// ancestors, or nullopt if none has a limit below the machine's memory.
std::optional<Container> FindContainer(const CgroupFiles& files = {});

// Returns how much more the container's processes can allocate before the
// kernel kills any of them. Cache that the kernel can drop counts as free, and
// so does the swap that the container may still use.
int64_t ReadFreeBytes(const Container& container);

}  // namespace drover::process
