#include "server/store/sqlite/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "client/base/descriptor.h"
#include "client/base/text.h"

namespace drover {
namespace {

// 9p and virtiofs are left out, because a sandbox or a virtual machine uses
// them to reach a local disk of its host.
constexpr auto kNetworkTypes = std::to_array<std::string_view>({
    "nfs",
    "nfs4",
    "cifs",
    "smb3",
    "ceph",
    "afs",
    "coda",
    "lustre",
    "gpfs",
    "beegfs",
    "panfs",
    "pvfs2",
    "wekafs",
    "fuse.sshfs",
    "fuse.glusterfs",
    "fuse.ceph-fuse",
    "fuse.juicefs",
    "fuse.rclone",
    "fuse.s3fs",
    "fuse.gcsfuse",
    "fuse.gvfsd-fuse",
});

}  // namespace

// This reads mountinfo because statfs() cannot tell FUSE file systems apart.
std::optional<std::string> NetworkFileSystemOf(
    const std::filesystem::path& path) {
  struct stat status;
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  const std::string device =
      absl::StrCat(major(status.st_dev), ":", minor(status.st_dev));
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // The third field is the device, and the type follows a lone dash.
    std::istringstream fields(line);
    std::string field;
    if (!(fields >> field >> field >> field) || field != device) continue;
    while (fields >> field && field != "-") {
    }
    if (fields >> field && std::ranges::count(kNetworkTypes, field) > 0)
      return field;
  }
  return std::nullopt;
}

std::filesystem::path FollowLinks(const std::filesystem::path& file) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  std::filesystem::path path = std::filesystem::absolute(file, error);
  // canonical() would not follow a link whose target does not exist yet.
  for (int i = 0; i < kMaxLinks && std::filesystem::is_symlink(path, error);
       ++i)
    path = path.parent_path() / std::filesystem::read_symlink(path, error);
  return path;
}

absl::Status SyncFolder(const std::filesystem::path& folder) {
  const Descriptor fd(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // A writable folder may be unreadable, and then it cannot be synced.
  if (!fd.valid() && errno == EACCES) return absl::OkStatus();
  if (!fd.valid()) return FileError("open", folder);
  // EINVAL means that the file system cannot sync folders.
  if (fsync(fd.get()) != 0 && errno != EINVAL) return FileError("sync", folder);
  return absl::OkStatus();
}

absl::Status FileError(const char* verb, const std::filesystem::path& file) {
  const int cause = errno;
  return absl::ErrnoToStatus(
      cause, absl::StrCat("cannot ", verb, " ", Printable(file.native())));
}

}  // namespace drover
