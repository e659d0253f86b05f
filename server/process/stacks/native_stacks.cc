#include "server/process/stacks/native_stacks.h"

#include <fcntl.h>

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/system_call.h"
#include "server/process/stacks/memory_map.h"
#include "server/process/stacks/tool.h"
#include "server/process/stacks/unwinder_main.h"

namespace drover::process {
namespace {

bool BeginsWithAny(std::string_view text,
                   std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [text](std::string_view prefix) {
    return text.starts_with(prefix);
  });
}

bool ContainsAny(std::string_view text,
                 std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [text](std::string_view part) {
    return text.find(part) != std::string_view::npos;
  });
}

// A standard library's templates and a compiled language's runtime end up in
// the user's own program, so the source's place and the name count too.
bool IsNativeLibrary(const StackFrame& frame) {
  const bool installed_program =
      frame.line == 0 &&
      BeginsWithAny(frame.module,
                    {"/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"});
  return frame.function.empty() || installed_program ||
         IsSystemLibrary(frame.module) ||
         BeginsWithAny(frame.file, {"/usr/include/", "/usr/lib", "/usr/share/",
                                    "/usr/bin/../", "/usr/local/include/",
                                    "/usr/local/go/", "/rustc/"}) ||
         ContainsAny(frame.file, {"/include/c++/", "/deps/", "/third_party/",
                                  "/vendor/", "/.cargo/", "/pkg/mod/"}) ||
         BeginsWithAny(frame.function, {"_", "std::", "runtime.", "runtime/",
                                        "syscall.", "internal/", "pthread_"});
}

}  // namespace

NativeStacks TakeNativeStacks(const ToolRunner& tools,
                              const StackRequest& request) {
  Descriptor memory(open((ProcessFolder(request.pid) + "/mem").c_str(),
                         O_RDONLY | O_CLOEXEC));
  if (!memory.valid()) return {};
  // The launcher's helpers run this same executable.
  std::vector<std::string> argv = {kOwnProgram, kUnwinderFlag,
                                   std::to_string(request.pid),
                                   request.dead_mount};
  for (const pid_t tid : request.tids) {
    if (const auto call = ReadSystemCall(ThreadFolder(request.pid, tid))) {
      argv.push_back(absl::StrCat(tid, ":", call->stack_pointer, ":",
                                  call->program_counter));
    }
  }
  NativeStacks found;
  const std::string output = tools.Run(std::move(argv), std::move(memory));
  for (const std::string_view line : Split(output, "\n")) {
    found.has_python |= line == kHasPythonLine;
    const std::string text(line);
    const std::vector<std::string> fields = absl::StrSplit(text, '\t');
    if (fields.size() != 5) continue;
    StackFrame frame = {.function = fields[2],
                        .file = fields[3],
                        .line = static_cast<int>(ParseNumber(fields[4])),
                        .module = fields[1]};
    frame.library = IsNativeLibrary(frame);
    found.stacks.by_thread[ParsePid(fields[0])].frames.push_back(
        std::move(frame));
  }
  return found;
}

}  // namespace drover::process
