// Finds the mount that holds a file, without touching a file system that could
// hang.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace drover::process {

struct Mount {
  uint64_t id = 0;
  std::string point;
  std::string type;
  std::string device;  // Its major and minor numbers, such as "8:1".

  // Whether a network server or a daemon serves it, as with NFS and FUSE.
  bool remote() const;
  // Whether it is known to be on a local disk or in memory.
  bool local() const;
};

// Whether `path` is `folder` or lies below it, by their text alone.
bool IsWithinFolder(std::string_view path, std::string_view folder);

// The mounts of one namespace, from the text of /proc/PID/mountinfo. Lookups
// return a pointer into the table, or null if nothing matches.
class MountTable {
 public:
  explicit MountTable(std::string_view mountinfo);

  const std::vector<Mount>& all() const { return mounts_; }

  const Mount* FindById(uint64_t id) const;

  // Returns the mount that holds the absolute `path`, by its text alone.
  // Symbolic links are not followed.
  const Mount* FindByPath(std::string_view path) const;

  // Like FindByPath, but follows the symbolic links that lie on a local disk.
  // The table must be that of this process's mount namespace.
  const Mount* FindFollowingLinks(const std::string& path) const;

 private:
  std::vector<Mount> mounts_;
};

}  // namespace drover::process
