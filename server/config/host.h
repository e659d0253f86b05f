// What the machine gives this process.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace drover {

// By the affinity mask and the cgroup's quota. WithLine least 1.
int AvailableCpus();

// The tightest quota on the way from a cgroup up to `root`, in CPUs, rounded
// up. `membership` is a file like /proc/self/cgroup. Knows both versions of
// cgroups.
std::optional<int> CgroupCpuQuota(const std::filesystem::path& membership,
                                  const std::filesystem::path& root);

std::string HostName();

// The variables that are no secret and that programs expect, and those named in
// `extra_names`.
std::map<std::string, std::string> BaseEnvironment(
    const std::vector<std::string>& extra_names);

// Up to the hard limit: each running command takes three descriptors, and each
// client one.
void RaiseDescriptorLimit();

// Where jemalloc is the allocator, gives it a thread that returns freed memory
// to the system. Otherwise it does that only while it is busy.
void ReturnIdleMemory();

}  // namespace drover
