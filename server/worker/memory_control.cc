#include "server/worker/memory_control.h"

#include <chrono>
#include <string>
#include <utility>

#include "server/log/log.h"

namespace drover::worker {

MemoryControl::MemoryControl(bool runs_commands, pool::Pool& pool) {
  if (!runs_commands) return;
  auto claimed = process::JobCgroups::Claim();
  if (claimed.ok()) {
    cgroups_ = *std::move(claimed);
    pool.Submit([cgroups = cgroups_] { cgroups->RemoveUnused(); },
                {.repeat_after = std::chrono::seconds(10)});
  } else if (!absl::IsNotFound(claimed.status())) {
    Log(LogLevel::kWarn,
        "cannot use the delegated cgroup, so memory is limited by sampling",
        {{"why", std::string(claimed.status().message())}});
  }
}

}  // namespace drover::worker
