#include "server/process/memory/container.h"

#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/progress/counters.h"

namespace drover::process {
namespace {

// Reads a file that holds one number. Without a number, as with "max" or a
// missing file, the result is above any real amount of memory.
int64_t ReadAmount(const std::string& folder, const char* name) {
  constexpr uint64_t kUnlimited = uint64_t{1} << 55;
  const std::string text = ReadProcFile(absl::StrCat(folder, "/", name));
  const bool is_number = !text.empty() && text[0] >= '0' && text[0] <= '9';
  return static_cast<int64_t>(
      is_number ? std::min(ParseNumber(text), kUnlimited) : kUnlimited);
}

int64_t FreeSwapBytes(const Container& container, std::string_view stat) {
  struct sysinfo machine = {};
  if (sysinfo(&machine) != 0 || machine.freeswap == 0) return 0;
  const std::string& folder = container.folder;
  int64_t allowed = 0;
  if (!container.is_v1) {
    allowed =
        ReadAmount(folder, "memory.swap.max") -
        LabelledCounter(ReadProcFile(folder + "/memory.swap.current"), "");
  } else if (ReadAmount(folder, "memory.swappiness") > 0) {
    allowed = ReadAmount(folder, "memory.memsw.limit_in_bytes") -
              container.limit_bytes - LabelledCounter(stat, "total_swap ");
  }
  return std::clamp<int64_t>(
      allowed, 0, static_cast<int64_t>(machine.freeswap * machine.mem_unit));
}

}  // namespace

int64_t MachineMemoryBytes() {
  return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

std::optional<Container> FindContainer(const CgroupFiles& files) {
  std::optional<Container> tightest;
  int64_t lowest = MachineMemoryBytes();
  const std::string membership = ReadProcFile(files.membership);
  for (const std::string_view line : Split(membership, "\n")) {
    // A line is ID:CONTROLLERS:PATH, and cgroup v2 lists no controllers.
    const std::vector<std::string> fields =
        absl::StrSplit(std::string(line), absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    const bool is_v1 = !fields[1].empty();
    if (is_v1 && std::ranges::count(Split(fields[1], ","), "memory") == 0)
      continue;
    std::vector<std::string> folders = {
        is_v1 ? absl::StrCat(files.mount, "/", fields[1]) : files.mount};
    for (const std::string_view name : Split(fields[2], "/"))
      folders.push_back(absl::StrCat(folders.back(), "/", std::string(name)));
    for (const std::string& folder : folders) {
      const int64_t limit =
          ReadAmount(folder, is_v1 ? "memory.limit_in_bytes" : "memory.max");
      if (limit >= lowest) continue;
      lowest = limit;
      tightest = {.folder = folder, .is_v1 = is_v1, .limit_bytes = limit};
    }
  }
  return tightest;
}

// All amounts come from one read, so cache that is dropped meanwhile cannot be
// taken for memory in use.
int64_t ReadFreeBytes(const Container& container) {
  const std::string stat = ReadProcFile(container.folder + "/memory.stat");
  const auto amount = [&stat](std::string_view label) {
    return LabelledCounter(stat, label);
  };
  int64_t used = 0;
  if (container.is_v1) {
    used = amount("total_rss ") + amount("total_shmem ");
  } else {
    // Linux has given the kernel's total since 5.18.
    const int64_t kernel =
        std::max(amount("kernel ") - amount("slab_reclaimable "),
                 amount("slab_unreclaimable ") + amount("kernel_stack ") +
                     amount("pagetables "));
    used = amount("anon ") + amount("shmem ") + amount("sock ") + kernel;
  }
  return container.limit_bytes - used + FreeSwapBytes(container, stat);
}

}  // namespace drover::process
