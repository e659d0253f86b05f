#include "server/config/host.h"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <limits>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "server/process/memory/container.h"

namespace drover {
namespace {

namespace fs = std::filesystem;

std::optional<int> CpuQuotaOf(const fs::path& cgroup) {
  int64_t quota = 0;
  int64_t period = 0;
  // cgroup v2 writes "max" for no limit, and v1 writes -1.
  if (!(std::ifstream(cgroup / "cpu.max") >> quota >> period)) {
    std::ifstream(cgroup / "cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1,
                                            std::numeric_limits<int>::max()));
}

}  // namespace

std::optional<int> CgroupCpuQuota(const fs::path& membership,
                                  const fs::path& root) {
  std::optional<int> tightest;
  std::ifstream in(membership);
  for (std::string line; std::getline(in, line);) {
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    // A line is ID:CONTROLLERS:PATH, and cgroup v2 lists no controllers.
    if (fields.size() < 3 ||
        !(fields[1].empty() ||
          absl::StrContains("," + fields[1] + ",", ",cpu,")))
      continue;
    for (fs::path cgroup = fs::path(fields[2]).relative_path();;
         cgroup = cgroup.parent_path()) {
      if (const auto quota = CpuQuotaOf(root / fields[1] / cgroup))
        tightest = std::min(*quota, tightest.value_or(*quota));
      if (cgroup.empty()) break;
    }
  }
  return tightest;
}

int AvailableCpus() {
  cpu_set_t mask;
  const int allowed = sched_getaffinity(0, sizeof(mask), &mask) == 0
                          ? CPU_COUNT(&mask)
                          : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  return std::min(
      allowed,
      CgroupCpuQuota("/proc/self/cgroup", "/sys/fs/cgroup").value_or(allowed));
}

int64_t AvailableMemory() {
  const std::optional<process::Container> container = process::FindContainer();
  return container ? container->limit_bytes : process::MachineMemoryBytes();
}

std::string HostName() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

std::map<std::string, std::string> BaseEnvironment(
    const std::vector<std::string>& extra_names) {
  constexpr std::array<std::string_view, 8> kAlwaysPassed = {
      "PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LANG", "LANGUAGE"};
  std::map<std::string, std::string> base;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    const std::string& name = variable.first;
    if (name.starts_with("LC_") ||
        std::ranges::count(kAlwaysPassed, name) > 0 ||
        std::ranges::count(extra_names, name) > 0) {
      base.insert(variable);
    }
  }
  return base;
}

}  // namespace drover
