#include "server/process/diagnose/file_locks.h"

#include <vector>

#include "server/process/diagnose/procfs.h"

namespace drover::process {

// A holder's line is followed by those of its waiters:
//   1: FLOCK ADVISORY WRITE 811 08:01:5243 0 EOF
//   1: -> FLOCK ADVISORY WRITE 812 08:01:5243 0 EOF
std::optional<pid_t> FindLockHolder(std::string_view locks, pid_t waiter,
                                    uint64_t inode) {
  std::optional<pid_t> found;
  pid_t holder = 0;
  for (const std::string_view line : Split(locks, "\n")) {
    std::vector<std::string_view> fields = Split(line);
    const bool waits = std::erase(fields, "->") > 0;
    if (fields.size() < 6) continue;
    // A lock on an open file description shows -1, which is read as 0.
    const pid_t pid = ParsePid(fields[4]);
    const bool same_file =
        ParseNumber(fields[5].substr(fields[5].rfind(':') + 1)) == inode;
    if (!waits) {
      holder = pid;
    } else if (same_file && (pid == waiter || pid == 0)) {
      return holder;
    } else if (pid == waiter) {
      found = holder;  // Used only if no line matches the inode.
    }
  }
  return found;
}

}  // namespace drover::process
