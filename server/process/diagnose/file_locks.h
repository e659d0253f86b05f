// Finds who holds the file locks that a process wants. It reads only /proc, and
// never touches the locked file.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace drover::process {

// A lock that is held: by flock, by POSIX's fcntl, or on an open file
// description.
struct FileLock {
  // The process that took it, or 0 if the kernel does not say. Unless it is a
  // POSIX lock, that process may have passed it on to its children and exited.
  pid_t taker = 0;
  bool posix = false;
  bool exclusive = false;
  std::string device;  // "8:1", as in Mount::device.
  uint64_t inode = 0;
  std::string range;           // "0 EOF"
  std::vector<pid_t> waiters;  // The processes that are blocked on it.
};

// Parses /proc/locks, or the `lock:` lines of a file in /proc/PID/fdinfo.
std::vector<FileLock> ParseFileLocks(std::string_view text);

// A locked file that a process is blocked on, or has open and so may poll.
struct WantedLock {
  std::string path;  // Empty if /proc hides the process's descriptors.
  bool blocked = false;
  // The other processes that hold the lock now. It is empty if they are hidden.
  std::vector<pid_t> holders;
};

// Returns the locks that `pid` is blocked on or, if there are none, those that
// other processes hold on its open files. What was read of other processes
// since `not_before` is used again.
std::vector<WantedLock> FindWantedLocks(
    pid_t pid, std::chrono::steady_clock::time_point not_before);

// Returns the holders of all the locks that FindWantedLocks finds. The answer
// may be a second old.
std::vector<pid_t> FindHoldersOfLocks(pid_t pid);

}  // namespace drover::process
