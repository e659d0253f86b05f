#include "server/process/stacks/python_stacks.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "server/process/diagnose/procfs.h"
#include "server/process/stacks/thread_ids.h"
#include "server/process/stacks/tool.h"

namespace drover::process {
namespace {

bool IsPythonLibrary(std::string_view file) {
  constexpr std::array<std::string_view, 5> kMarks = {
      "/site-packages/", "/dist-packages/", "/lib/python", "/lib64/python",
      "<frozen "};
  return std::ranges::any_of(kMarks, [file](std::string_view mark) {
    return file.find(mark) != std::string_view::npos;
  });
}

// Parses "transfer (/srv/job.py:6)".
std::optional<StackFrame> ParsePythonFrame(std::string_view text) {
  const size_t open = text.find(" (");
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || open > colon) return std::nullopt;
  const std::string_view file = text.substr(open + 2, colon - open - 2);
  return StackFrame{
      .function = std::string(text.substr(0, open)),
      .file = std::string(file),
      .line = static_cast<int>(ParseNumber(text.substr(colon + 1))),
      .library = IsPythonLibrary(file)};
}

}  // namespace

// Each thread has a heading and then its frames:
//   Thread 812 (idle): "MainThread"
//       transfer (/srv/job.py:6)
// Before Python 3.11 the heading has the thread's pthread_t, as 0x7F56A0001700.
ProcessStacks TakePythonStacks(const ToolRunner& tools, pid_t pid) {
  const std::optional<std::string> tool = FindTool("py-spy");
  if (!tool) return {};
  const std::string dump =
      tools.Run({*tool, "dump", "--nonblocking", "--full-filenames", "--pid",
                 std::to_string(pid)});
  constexpr std::string_view kHeading = "Thread ";
  constexpr std::string_view kIndent = "    ";
  const ThreadIds ids(pid);
  ProcessStacks stacks = {.from_runtime = true};
  pid_t tid = 0;
  for (const std::string_view line : Split(dump, "\n")) {
    if (line.starts_with(kHeading)) {
      const std::string_view id = line.substr(kHeading.size());
      tid = id.starts_with("0x") ? ids.FromPthread(ParseNumber(id, 16))
                                 : ids.FromOwnId(ParseNumber(id));
      // After a fork, Python still gives the first thread its id from before,
      // so an unknown id is taken to be that thread's.
      if (tid == 0 && !stacks.by_thread.contains(pid)) tid = pid;
      // A later thread that is mistaken for the first must not add to its
      // stack.
      if (stacks.by_thread.contains(tid)) tid = 0;
    } else if (tid != 0 && line.starts_with(kIndent)) {
      if (auto frame = ParsePythonFrame(line.substr(kIndent.size())))
        stacks.by_thread[tid].frames.push_back(*std::move(frame));
    }
  }
  return stacks;
}

}  // namespace drover::process
