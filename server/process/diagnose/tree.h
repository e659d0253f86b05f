#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <map>
#include <optional>
#include <vector>

// InspectedThread and signalling descendants. Under a subreaper these are
// everything that was ever started below it, whatever session it has moved to.

namespace drover::process {

// Lists children. Use a new one for each walk: on a kernel without
// /proc/PID/task/TID/children it answers from one scan of /proc.
class ChildFinder {
 public:
  std::vector<pid_t> OfThread(pid_t pid, pid_t tid);
  std::vector<pid_t> OfProcess(pid_t pid);

 private:
  std::optional<std::map<pid_t, std::vector<pid_t>>> scanned_;
};

// Parents come before their children; `root` is not included.
std::vector<pid_t> Descendants(pid_t root);

// Sends the signals, in order and once each, to every descendant of this
// process.
void SignalDescendants(std::initializer_list<int> signals);

// Sends SIGKILL to `roots` and their descendants, and returns them all. One
// whose parent dies meanwhile can be missed, so repeat until none is left.
std::vector<pid_t> KillTrees(std::vector<pid_t> roots);

}  // namespace drover::process
