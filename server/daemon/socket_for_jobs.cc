#include "server/daemon/socket_for_jobs.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <map>
#include <string>
#include <system_error>
#include <tuple>

#include "server/log/log.h"
#include "server/process/confine/rights.h"

namespace drover {
namespace {

constexpr char kAclAttribute[] = "system.posix_acl_access";
constexpr auto kNoAclId = static_cast<uint32_t>(ACL_UNDEFINED_ID);
constexpr uint16_t kAllAclRights = ACL_READ | ACL_WRITE | ACL_EXECUTE;

// The rights by tag and id, which is the order that the kernel requires.
using Acl = std::map<std::pair<uint16_t, uint32_t>, uint16_t>;

struct StoredAcl {
  posix_acl_xattr_header header = {POSIX_ACL_XATTR_VERSION};
  std::array<posix_acl_xattr_entry, 256> entries = {};
};

Acl AclOfMode(mode_t mode) {
  const auto rights = [mode](int shift) {
    return static_cast<uint16_t>(mode >> shift & kAllAclRights);
  };
  return {{{ACL_USER_OBJ, kNoAclId}, rights(6)},
          {{ACL_GROUP_OBJ, kNoAclId}, rights(3)},
          {{ACL_OTHER, kNoAclId}, rights(0)}};
}

Acl ReadAcl(const std::filesystem::path& path) {
  StoredAcl stored;
  if (getxattr(path.c_str(), kAclAttribute, &stored, sizeof stored) < 0) {
    struct stat status = {};
    return AclOfMode(stat(path.c_str(), &status) == 0 ? status.st_mode
                                                      : S_IRWXU);
  }
  Acl acl;
  for (const posix_acl_xattr_entry& entry : stored.entries) {
    if (entry.e_tag != 0) acl[{entry.e_tag, entry.e_id}] = entry.e_perm;
  }
  return acl;
}

// Writes `acl` with these rights added for the user. Returns false, with errno
// set, if it cannot.
bool WriteAcl(const std::filesystem::path& path, Acl acl,
              std::optional<uid_t> user, uint16_t rights) {
  if (user) {
    acl[{ACL_USER, *user}] |= rights;
    acl.try_emplace({ACL_MASK, kNoAclId}, acl[{ACL_GROUP_OBJ, kNoAclId}])
        .first->second |= rights;
  }
  StoredAcl stored;
  errno = E2BIG;
  if (acl.size() > stored.entries.size()) return false;
  size_t count = 0;
  for (const auto& [key, granted] : acl)
    stored.entries[count++] = {key.first, granted, key.second};
  return setxattr(path.c_str(), kAclAttribute, &stored,
                  sizeof stored.header + count * sizeof stored.entries[0],
                  0) == 0;
}

void AdmitToSocket(const std::filesystem::path& socket,
                   std::optional<uid_t> user) {
  namespace fs = std::filesystem;
  const fs::path folder = socket.parent_path();
  bool admitted = WriteAcl(socket, AclOfMode(S_IRWXU), user, ACL_WRITE);
  if (admitted && user) {
    // Until now, the folder's mode may have been all that protected these.
    for (const char* name : {"token", "encryption.key", "drover.db"}) {
      std::error_code missing;
      fs::permissions(folder / name, fs::perms::others_all,
                      fs::perm_options::remove, missing);
    }
    admitted = WriteAcl(folder, ReadAcl(folder), user, ACL_EXECUTE) &&
               WriteAcl(folder / process::kConfinedFolderName,
                        AclOfMode(S_IRWXU), user, ACL_EXECUTE);
  }
  if (admitted) return;
  Log(LogLevel::kWarn, "jobs of the run_as user cannot use the socket",
      {{"why", std::generic_category().message(errno)}});
}

// Returns 0 if there is no such file.
ino_t InodeAtPath(const std::filesystem::path& path) {
  struct stat status = {};
  return lstat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

SocketForJobs::~SocketForJobs() {
  if (InodeAtPath(socket_) == 0) unlink(link_path().c_str());
}

std::filesystem::path SocketForJobs::link_path() const {
  return socket_.parent_path() / process::kConfinedFolderName /
         socket_.filename();
}

void SocketForJobs::SetUser(const JobRights& rights) {
  const MutexLock lock(mutex_);
  user_.reset();
  if (rights.user && rights.user->uid != geteuid()) user_ = rights.user->uid;
}

void SocketForJobs::Refresh() {
  const ino_t inode = InodeAtPath(socket_);
  if (inode == 0) return;
  const std::filesystem::path second_name = link_path();
  const bool is_new = InodeAtPath(second_name) != inode;
  if (is_new) {
    mkdir(second_name.parent_path().c_str(), S_IRWXU);
    // A job may have changed the mode.
    chmod(second_name.parent_path().c_str(), S_IRWXU);
    unlink(second_name.c_str());
    std::ignore = link(socket_.c_str(), second_name.c_str());
  }
  std::optional<uid_t> user;
  {
    const MutexLock lock(mutex_);
    user = user_;
    const bool changed = std::exchange(admitted_, user) != user;
    if (!changed && (!is_new || !user)) return;
  }
  AdmitToSocket(socket_, user);
}

}  // namespace drover
