#include "server/process/diagnose/file_locks.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/mounts.h"
#include "server/process/diagnose/owners.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/shared_snapshot.h"

namespace drover::process {
namespace {

constexpr size_t kMaxDescriptorsForLocks = 1024;
constexpr size_t kMaxLockHolders = 64;

// A file that a process has open, by one descriptor or several.
struct OpenFile {
  std::string path;
  uint64_t mount_id = 0;
  std::vector<FileLock> own_locks;
};

std::vector<FileLock> ReadAllLocks() {
  return ParseFileLocks(ReadProcFile("/proc/locks"));
}

// The key is the inode.
std::map<uint64_t, OpenFile> ListOpenFiles(const std::string& folder) {
  std::map<uint64_t, OpenFile> files;
  for (const int fd : ListNumbered(folder + "/fd", kMaxDescriptorsForLocks)) {
    std::string path = DescriptorLink(folder, fd);
    if (!path.starts_with('/') || path == "/dev/null") continue;
    const std::string info = DescriptorInfo(folder, fd);
    OpenFile& file = files[LabelledNumber(info, "ino:")];
    file.path = std::move(path);
    file.mount_id = LabelledNumber(info, "mnt_id:");
    for (FileLock& lock : ParseFileLocks(info))
      file.own_locks.push_back(std::move(lock));
  }
  return files;
}

bool HasLock(const std::vector<FileLock>& locks, const FileLock& wanted) {
  return std::ranges::any_of(locks, [&wanted](const FileLock& lock) {
    return lock.taker == wanted.taker && lock.inode == wanted.inode &&
           lock.device == wanted.device && lock.range == wanted.range;
  });
}

// Whether `lock` could keep out a process that has `file` open. It cannot if
// the process has inherited it, or if both only read.
bool CouldKeepOut(const FileLock& lock, const OpenFile& file) {
  if (HasLock(file.own_locks, lock)) return false;
  return lock.exclusive || file.own_locks.empty() ||
         std::ranges::any_of(file.own_locks, &FileLock::exclusive);
}

// Returns the processes that hold `lock` now, which need not include its taker.
std::vector<pid_t> RealHolders(
    const FileLock& lock, const std::string& path,
    std::chrono::steady_clock::time_point not_before) {
  std::vector<pid_t> holders;
  if (!lock.posix && !path.empty()) {
    for (const auto [pid, fd] : FindOwnersOfPath(path, not_before)) {
      if (HasLock(ParseFileLocks(DescriptorInfo(ProcessFolder(pid), fd)), lock))
        holders.push_back(pid);
    }
  }
  if (holders.empty() && ReadStat(ProcessFolder(lock.taker)))
    holders.push_back(lock.taker);
  return holders;
}

}  // namespace

// A holder's line is followed by those of its waiters:
//   1: FLOCK ADVISORY WRITE 811 08:01:5243 0 EOF
//   1: -> FLOCK ADVISORY WRITE 812 08:01:5243 0 EOF
std::vector<FileLock> ParseFileLocks(std::string_view text) {
  std::vector<FileLock> locks;
  for (const std::string_view line : Split(text, "\n")) {
    std::vector<std::string_view> fields = Split(line);
    std::erase(fields, "lock:");
    const bool waits = std::erase(fields, "->") > 0;
    if (fields.size() != 8 || fields[2] != "ADVISORY") continue;
    const std::vector<std::string_view> file = Split(fields[5], ":");
    if (file.size() != 3) continue;
    // A lock on an open file description shows -1, which is read as 0.
    const pid_t pid = ParsePid(fields[4]);
    if (waits) {
      if (!locks.empty()) locks.back().waiters.push_back(pid);
      continue;
    }
    locks.push_back({.taker = pid,
                     .posix = fields[1] == "POSIX",
                     .exclusive = fields[3] == "WRITE",
                     .device = absl::StrCat(ParseNumber(file[0], 16), ":",
                                            ParseNumber(file[1], 16)),
                     .inode = ParseNumber(file[2]),
                     .range = absl::StrCat(std::string(fields[6]), " ",
                                           std::string(fields[7]))});
  }
  return locks;
}

std::vector<WantedLock> FindWantedLocks(
    pid_t pid, std::chrono::steady_clock::time_point not_before) {
  // It is never destroyed, because a hung thread can outlive main.
  static auto* const kAllLocks =
      new SharedSnapshot<std::vector<FileLock>>(ReadAllLocks);
  const auto locks = kAllLocks->Since(not_before);
  if (locks->empty()) return {};
  const auto blocks = [pid](const FileLock& lock) {
    return std::ranges::count(lock.waiters, pid) > 0;
  };
  const bool blocked = std::ranges::any_of(*locks, blocks);
  const std::string folder = ProcessFolder(pid);
  std::map<uint64_t, OpenFile> files = ListOpenFiles(folder);
  std::optional<MountTable> mounts;
  // Whether the process has the locked file open, and so may be polling for it.
  const auto is_polled = [&](const FileLock& lock) {
    const auto file = files.find(lock.inode);
    if (file == files.end() || !CouldKeepOut(lock, file->second)) return false;
    if (!mounts) mounts.emplace(ReadProcFile(folder + "/mountinfo"));
    const Mount* mount = mounts->FindById(file->second.mount_id);
    return mount == nullptr || mount->device == lock.device;
  };

  // A writer comes before readers, because it is the likelier cause.
  std::map<uint64_t, WantedLock> by_inode;
  for (const bool exclusive : {true, false}) {
    for (const FileLock& lock : *locks) {
      if (lock.exclusive != exclusive) continue;
      if (blocked ? !blocks(lock) : !is_polled(lock)) continue;
      WantedLock& wanted = by_inode[lock.inode];
      wanted.path = files[lock.inode].path;
      wanted.blocked = blocked;
      for (const pid_t holder : RealHolders(lock, wanted.path, not_before)) {
        if (holder != pid && wanted.holders.size() < kMaxLockHolders &&
            std::ranges::count(wanted.holders, holder) == 0) {
          wanted.holders.push_back(holder);
        }
      }
    }
  }
  std::vector<WantedLock> wanted;
  wanted.reserve(by_inode.size());
  for (auto& [inode, lock] : by_inode) wanted.push_back(std::move(lock));
  return wanted;
}

std::vector<pid_t> FindHoldersOfLocks(pid_t pid) {
  std::set<pid_t> holders;
  for (const WantedLock& lock : FindWantedLocks(
           pid, std::chrono::steady_clock::now() - std::chrono::seconds(1))) {
    holders.insert(lock.holders.begin(), lock.holders.end());
  }
  return {holders.begin(), holders.end()};
}

}  // namespace drover::process
