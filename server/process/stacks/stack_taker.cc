#include "server/process/stacks/stack_taker.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "client/base/text.h"
#include "server/process/diagnose/mounts.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/stacks/java_stacks.h"
#include "server/process/stacks/memory_map.h"
#include "server/process/stacks/native_stacks.h"
#include "server/process/stacks/python_stacks.h"
#include "server/process/stacks/tool.h"

namespace drover::process {
namespace {

// The first process is the one that matters most. No other is begun after this
// time, so that they do not make a diagnosis too late for whoever asked.
constexpr std::chrono::milliseconds kTimeForFurtherProcesses{500};

bool MapsLibrary(const std::vector<Mapping>& mappings,
                 std::string_view prefix) {
  return std::ranges::any_of(mappings, [prefix](const Mapping& mapping) {
    return BaseName(mapping.path).starts_with(prefix);
  });
}

// A runtime's tool opens the process's libraries, and looks in its folder.
bool UsesDeadMount(const StackRequest& request,
                   const std::vector<Mapping>& mappings) {
  const auto is_dead = [&request](const std::string& path) {
    return IsWithinFolder(path, request.dead_mount);
  };
  return !request.dead_mount.empty() &&
         (is_dead(ReadLink(ProcessFolder(request.pid) + "/cwd")) ||
          std::ranges::any_of(mappings, is_dead, &Mapping::path));
}

ProcessStacks TakeStacks(const ToolRunner& tools, const StackRequest& request) {
  if (request.pid == getpid()) return TakeNativeStacks(tools, request).stacks;
  const std::vector<Mapping> mappings = ReadMemoryMap(request.pid);
  const bool java = MapsLibrary(mappings, "libjvm.so");
  bool python = MapsLibrary(mappings, "libpython");
  std::optional<NativeStacks> native;
  if (!java && !python) {
    native = TakeNativeStacks(tools, request);
    if (!native->has_python) return std::move(native->stacks);
    python = true;
  }
  if (!UsesDeadMount(request, mappings)) {
    ProcessStacks stacks;
    if (python) stacks = TakePythonStacks(tools, request.pid);
    if (java && stacks.by_thread.empty())
      stacks = TakeJavaStacks(tools, request.pid, mappings);
    if (!stacks.by_thread.empty()) return stacks;
  }
  // Fall back on native stacks. Their frames are the runtime's and not the
  // user's, wherever the runtime is installed.
  if (!native) native = TakeNativeStacks(tools, request);
  for (auto& [tid, stack] : native->stacks.by_thread) {
    for (StackFrame& frame : stack.frames) frame.library = true;
  }
  return std::move(native->stacks);
}

}  // namespace

StackTaker NewStackTaker(std::shared_ptr<Launcher> launcher,
                         std::shared_ptr<const Rights> job_rights) {
  if (launcher == nullptr) return {};
  return [launcher = std::move(launcher), job_rights = std::move(job_rights),
          deadline = std::optional<std::chrono::steady_clock::time_point>()](
             const StackRequest& request) mutable {
    const auto now = std::chrono::steady_clock::now();
    if (!deadline) deadline = now + kTimeForFurtherProcesses;
    return now < *deadline
               ? TakeStacks(ToolRunner(launcher, job_rights, request.pid),
                            request)
               : ProcessStacks();
  };
}

}  // namespace drover::process
