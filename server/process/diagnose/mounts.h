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

  // Whether a server or a daemon stands behind it.
  bool remote() const;
};

// Finds a file's mount by name alone, never by asking the file system. Results
// point into the table, and are null when nothing matches.
class MountTable {
 public:
  // From the text of /proc/PID/mountinfo.
  explicit MountTable(std::string_view mountinfo);

  const Mount* WithId(uint64_t id) const;

  // `path` is absolute. Symbolic links in it are not seen.
  const Mount* Holding(std::string_view path) const;

  // As Holding, but follows symbolic links for as long as they lie on a local
  // disk. The table must be of this process's mount namespace.
  const Mount* ReachedBy(const std::string& path) const;

 private:
  std::vector<Mount> mounts_;
};

}  // namespace drover::process
