#include "server/process/stacks/thread_ids.h"

#include <iterator>
#include <string_view>
#include <vector>

#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/system_call.h"

namespace drover::process {

pid_t IdInOwnNamespace(const std::string& folder) {
  const std::string status = ReadProcFile(folder + "/status");
  const std::vector<std::string_view> ids =
      Split(LabelledText(status, "NSpid:"));
  return ids.empty() ? 0 : ParsePid(ids.back());
}

ThreadIds::ThreadIds(pid_t pid) : pid_(pid) {
  constexpr size_t kMaxThreads = 4096;
  for (const pid_t tid :
       ListNumbered(ProcessFolder(pid) + "/task", kMaxThreads)) {
    const std::string folder = ThreadFolder(pid, tid);
    by_own_id_[IdInOwnNamespace(folder)] = tid;
    if (const auto call = ReadSystemCall(folder))
      by_stack_pointer_[call->stack_pointer] = tid;
  }
}

pid_t ThreadIds::FromOwnId(uint64_t id) const {
  const auto found = by_own_id_.find(id);
  return found == by_own_id_.end() ? 0 : found->second;
}

// A pthread_t points to the top of its thread's stack, except for the first
// thread's. So that one is the answer if no stack pointer lies just below.
pid_t ThreadIds::FromPthread(uint64_t address) const {
  constexpr uint64_t kMaxStackDepth = uint64_t{1} << 20;
  const auto above = by_stack_pointer_.upper_bound(address);
  if (above == by_stack_pointer_.begin()) return pid_;
  const auto [stack_pointer, tid] = *std::prev(above);
  return address - stack_pointer < kMaxStackDepth ? tid : pid_;
}

}  // namespace drover::process
