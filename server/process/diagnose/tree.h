// Finds and signals the descendants of a process. The descendants of a
// subreaper, such as a helper, are all the live processes that were ever
// started below it, even those that have moved to another session.
#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <map>
#include <optional>
#include <vector>

namespace drover::process {

// Lists the children of processes. Use a new finder for each walk of a tree: on
// a kernel without /proc/PID/task/TID/children, it scans /proc once and keeps
// the result.
class ChildFinder {
 public:
  std::vector<pid_t> OfThread(pid_t pid, pid_t tid);
  std::vector<pid_t> OfProcess(pid_t pid);

 private:
  std::optional<std::map<pid_t, std::vector<pid_t>>> scanned_;
};

// Returns the descendants of `root`, with parents before their children.
std::vector<pid_t> Descendants(pid_t root);

// Sends the signals, in order and once each, to every descendant of this
// process.
void SignalDescendants(std::initializer_list<int> signals);

// Sends SIGKILL to `roots` and their descendants, and returns them all. A
// process whose parent dies during the walk can be missed, so repeat the call
// until none is left.
std::vector<pid_t> KillTrees(std::vector<pid_t> roots);

}  // namespace drover::process
