#include "server/process/stacks/java_stacks.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "server/process/diagnose/procfs.h"
#include "server/process/stacks/java_attach.h"
#include "server/process/stacks/thread_ids.h"
#include "server/process/stacks/tool.h"

namespace drover::process {
namespace {

// Returns what lies between `before` and the next `after`, or "".
std::string_view TextBetween(std::string_view text, std::string_view before,
                             char after) {
  const size_t start = text.find(before);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + before.size());
  return text.substr(0, text.find(after));
}

// Parses "Job.transfer(Job.java:5)" or
// "java.lang.Thread.run(java.base@17/Thread.java:840)".
StackFrame ParseJavaFrame(std::string_view text) {
  constexpr std::array<std::string_view, 7> kRuntimePackages = {
      "java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala."};
  std::string_view place = TextBetween(text, "(", ')');
  place.remove_prefix(place.rfind('/') + 1);
  StackFrame frame = {.function = std::string(text.substr(0, text.find('(')))};
  if (const size_t colon = place.rfind(':'); colon != std::string_view::npos) {
    frame.file = place.substr(0, colon);
    frame.line = static_cast<int>(ParseNumber(place.substr(colon + 1)));
  }
  // The class of a lambda has no source, and an address in its name.
  frame.library =
      frame.function.find("$$Lambda") != std::string::npos ||
      std::ranges::any_of(kRuntimePackages, [text](std::string_view package) {
        return text.starts_with(package);
      });
  return frame;
}

// Reads the output of Thread.print. Each thread has a heading and its frames:
//   "debit" #12 prio=5 ... nid=0x4ffe waiting for monitor entry
//       at Job.transfer(Job.java:5)
//       - waiting to lock <0x69e368c10> (a java.lang.Object)
//       - locked <0x69e368c00> (a java.lang.Object)
// A report of deadlocks may follow, which covers java.util.concurrent too:
//   "debit":
//     waiting to lock monitor 0x7fee805b0870 (...),
//     which is held by "credit"
class ThreadDumpParser {
 public:
  explicit ThreadDumpParser(pid_t pid) : ids_(pid) {}

  ProcessStacks Parse(std::string_view dump) && {
    for (const std::string_view line : Split(dump, "\n")) {
      if (line.starts_with('"')) {
        ReadHeading(line);
      } else if (line.starts_with("  which is held by ")) {
        const pid_t owner = FindByName(TextBetween(line, "\"", '"'));
        if (deadlocked_tid_ != 0)
          stacks_.by_thread[deadlocked_tid_].lock_owner = owner;
      } else if (tid_ != 0) {
        ReadLineOfThread(line);
      }
    }
    for (const auto& [tid, monitor] : wanted_monitors_) {
      const auto owner = monitor_owners_.find(monitor);
      if (owner != monitor_owners_.end())
        stacks_.by_thread[tid].lock_owner = owner->second;
    }
    return std::move(stacks_);
  }

 private:
  void ReadHeading(std::string_view line) {
    const std::string_view name = TextBetween(line, "\"", '"');
    const std::string_view id = TextBetween(line, " nid=", ' ');
    tid_ = ids_.FromOwnId(ParseNumber(id, id.starts_with("0x") ? 16 : 10));
    deadlocked_tid_ = id.empty() ? FindByName(name) : 0;
    if (!id.empty()) by_name_.emplace(name, tid_);
    released_ = {};
  }

  void ReadLineOfThread(std::string_view line) {
    constexpr std::string_view kFrame = "\tat ";
    const std::string_view monitor = TextBetween(line, "<", '>');
    if (line.starts_with(kFrame)) {
      stacks_.by_thread[tid_].frames.push_back(
          ParseJavaFrame(line.substr(kFrame.size())));
    } else if (!monitor.starts_with("0x")) {
      return;
    } else if (line.starts_with("\t- waiting to ")) {
      wanted_monitors_[tid_] = released_ = monitor;
    } else if (line.starts_with("\t- waiting on ")) {
      released_ = monitor;
    } else if (line.starts_with("\t- locked ") && monitor != released_) {
      monitor_owners_[monitor] = tid_;
    }
  }

  // Returns 0 unless just one thread has the name.
  pid_t FindByName(std::string_view name) const {
    return by_name_.count(name) == 1 ? by_name_.find(name)->second : 0;
  }

  const ThreadIds ids_;
  ProcessStacks stacks_ = {.from_runtime = true};
  std::multimap<std::string_view, pid_t> by_name_;
  std::map<std::string_view, pid_t> monitor_owners_;
  std::map<pid_t, std::string_view> wanted_monitors_;
  // The thread whose frames are being read, or 0.
  pid_t tid_ = 0;
  // The thread whose entry in the report of deadlocks is being read, or 0.
  pid_t deadlocked_tid_ = 0;
  // Object.wait has let go of this monitor, though it is listed as locked.
  std::string_view released_;
};

}  // namespace

ProcessStacks TakeJavaStacks(const ToolRunner& tools, pid_t pid,
                             const std::vector<Mapping>& mappings) {
  const std::optional<std::string> tool = FindTool("jcmd");
  if (!tool || !StartAttachListener(pid, tools.user(), mappings)) return {};
  // The options make jcmd's own JVM start sooner and leave no file behind.
  const std::string dump = tools.Run(
      {*tool, "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC",
       "-J-XX:-UsePerfData", "-J-Xmx64m", std::to_string(pid), "Thread.print"});
  return ThreadDumpParser(pid).Parse(dump);
}

}  // namespace drover::process
