// Facts about the machine and the environment, from which defaults are taken.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace drover {

// The CPUs that the affinity mask and the cgroup's quota allow. At least 1.
int AvailableCpus();

// Returns the lowest CPU quota of a cgroup and its ancestors, rounded up to
// whole CPUs. `membership` is a file like /proc/self/cgroup, and `root` is
// where cgroups are mounted. Handles cgroup v1 and v2.
std::optional<int> CgroupCpuQuota(const std::filesystem::path& membership,
                                  const std::filesystem::path& root);

// The machine's physical memory, or its container's limit if that is lower.
int64_t AvailableMemory();

std::string HostName();

// The variables of this process that jobs inherit: common ones that hold no
// secrets, such as PATH, and those in `extra_names`.
std::map<std::string, std::string> BaseEnvironment(
    const std::vector<std::string>& extra_names);

}  // namespace drover
