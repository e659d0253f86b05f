#include "server/process/diagnose/tree.h"

#include <unistd.h>

#include <csignal>
#include <set>
#include <utility>

#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

bool KernelListsChildren() {
  static const bool kListed = access("/proc/thread-self/children", F_OK) == 0;
  return kListed;
}

// Returns the roots in `found` and their descendants, breadth first. `visit` is
// called on each process before its children are listed.
template <typename Visit>
std::vector<pid_t> Walk(std::vector<pid_t> found, Visit visit) {
  ChildFinder children;
  std::set<pid_t> seen(found.begin(), found.end());
  for (size_t i = 0; i < found.size(); ++i) {
    visit(found[i]);
    for (const pid_t child : children.OfProcess(found[i])) {
      if (seen.insert(child).second) found.push_back(child);
    }
  }
  return found;
}

}  // namespace

std::vector<pid_t> ChildFinder::OfThread(pid_t pid, pid_t tid) {
  if (!KernelListsChildren()) {
    if (!scanned_) {
      scanned_.emplace();
      for (const pid_t other : ListNumbered("/proc")) {
        if (const auto stat = ReadStat(ProcessFolder(other))) {
          (*scanned_)[stat->parent].push_back(other);
        }
      }
    }
    // A scan does not show which thread is the parent, so the first gets all.
    return tid == pid ? (*scanned_)[pid] : std::vector<pid_t>();
  }
  std::vector<pid_t> children;
  const std::string text = ReadProcFile(ThreadFolder(pid, tid) + "/children");
  for (const std::string_view child : Split(text)) {
    children.push_back(ParsePid(child));
  }
  // Drop any 0. These pids are passed to kill(), where 0 means the caller's own
  // process group.
  std::erase(children, 0);
  return children;
}

std::vector<pid_t> ChildFinder::OfProcess(pid_t pid) {
  std::vector<pid_t> children;
  for (const pid_t tid : ListNumbered(ProcessFolder(pid) + "/task")) {
    for (const pid_t child : OfThread(pid, tid)) children.push_back(child);
  }
  return children;
}

std::vector<pid_t> Descendants(pid_t root) {
  std::vector<pid_t> found = Walk({root}, [](pid_t) {});
  found.erase(found.begin());
  return found;
}

void SignalDescendants(std::initializer_list<int> signals) {
  // Signal whole process groups, which also reaches a member that is being
  // forked right now. A command that has not yet called setsid is still in this
  // process's group, so it is signalled alone.
  const pid_t own_group = getpgrp();
  std::set<pid_t> targets;
  for (const pid_t pid : Descendants(getpid())) {
    const pid_t group = getpgid(pid);
    if (group > 1) targets.insert(group == own_group ? pid : -group);
  }
  for (const pid_t target : targets) {
    for (const int signal : signals) kill(target, signal);
  }
}

std::vector<pid_t> KillTrees(std::vector<pid_t> roots) {
  // Each process is killed before its children are listed, so that it cannot
  // fork one that the walk misses.
  return Walk(std::move(roots), [](pid_t pid) { kill(pid, SIGKILL); });
}

}  // namespace drover::process
