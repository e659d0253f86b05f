#include "server/process/confine/scratch_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "server/process/confine/files.h"

namespace drover::process {
namespace {

constexpr absl::string_view kRandomPart = "XXXXXX";

std::array<std::string, 3> TempFolders() {
  const char* const chosen = std::getenv("TMPDIR");
  return {chosen != nullptr && chosen[0] == '/' ? chosen : "/tmp", "/var/tmp",
          "/dev/shm"};
}

// The name depends on the host, because a lock on a folder does not reach other
// hosts that share it.
std::string HolderPrefix() {
  utsname system = {};
  uname(&system);
  const auto host =
      static_cast<uint32_t>(std::hash<std::string_view>()(system.nodename));
  return absl::StrCat("drover-", absl::Hex(host, absl::kZeroPad8), "-");
}

Descriptor OpenHolder(const std::string& path) {
  return Descriptor(
      open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

bool SameTime(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

// Compares all that a rename of the folder leaves as it is.
bool LooksTheSame(const struct stat& a, const struct stat& b) {
  return SameTime(a.st_mtim, b.st_mtim) && a.st_mode == b.st_mode &&
         a.st_nlink == b.st_nlink && a.st_uid == b.st_uid &&
         a.st_gid == b.st_gid;
}

}  // namespace

bool ScratchFolder::Acquire() {
  if (struct stat now = {}; folder_.valid() &&
                            fstat(folder_.get(), &now) == 0 &&
                            LooksTheSame(now, acquired_)) {
    acquired_ = now;
    return true;
  }
  for (const std::string& temp_folder : TempFolders()) {
    // A holder may be taken for an abandoned one just before it is locked.
    if (MakeIn(temp_folder) || MakeIn(temp_folder)) return true;
  }
  Remove();
  return false;
}

bool ScratchFolder::MakeIn(const std::string& temp_folder) {
  Remove();
  std::string holder =
      absl::StrCat(temp_folder, "/", HolderPrefix(), kRandomPart);
  if (mkdtemp(holder.data()) == nullptr) return false;
  holder_path_ = holder;
  holder_ = OpenHolder(holder_path_);
  flock(holder_.get(), LOCK_EX);
  const std::string name = absl::StrCat(++number_);
  if (mkdirat(holder_.get(), name.c_str(), S_IRWXU) != 0) return false;
  folder_ = OpenHolder(path());
  // File times are coarse. With the time set back, even a file that is made at
  // once changes it.
  const timespec earlier = {.tv_sec = time(nullptr) - 2};
  const std::array<timespec, 2> times = {earlier, earlier};
  return futimens(folder_.get(), times.data()) == 0 &&
         fstat(folder_.get(), &acquired_) == 0;
}

void ScratchFolder::Release() {
  struct stat now = {};
  const bool untouched = fstat(folder_.get(), &now) == 0 &&
                         LooksTheSame(now, acquired_) &&
                         SameTime(now.st_ctim, acquired_.st_ctim);
  const std::string name = absl::StrCat(number_);
  const std::string next = absl::StrCat(++number_);
  if (!untouched ||
      renameat(holder_.get(), name.c_str(), holder_.get(), next.c_str()) != 0)
    Remove();
}

void ScratchFolder::Remove() {
  if (holder_path_.empty()) return;
  folder_ = Descriptor();
  if (holder_.valid()) EmptyFolder(holder_);
  rmdir(holder_path_.c_str());
  holder_ = Descriptor();
  holder_path_.clear();
}

bool ScratchFolder::GiveTo(const Account& user) {
  return user.uid == geteuid() ||
         (fchown(folder_.get(), user.uid, user.gid) == 0 &&
          fchmod(holder_.get(), S_IRWXU | S_IXGRP | S_IXOTH) == 0);
}

std::string ScratchFolder::path() const {
  return absl::StrCat(holder_path_, "/", number_);
}

void RemoveAbandonedScratchFolders() {
  const std::string prefix = HolderPrefix();
  for (const std::string& temp_folder : TempFolders()) {
    for (const std::string& name : NamesIn(temp_folder)) {
      if (!name.starts_with(prefix) ||
          name.size() != prefix.size() + kRandomPart.size())
        continue;
      const std::string path = absl::StrCat(temp_folder, "/", name);
      const Descriptor holder = OpenHolder(path);
      struct stat status = {};
      if (fstat(holder.get(), &status) != 0 || status.st_uid != geteuid() ||
          flock(holder.get(), LOCK_EX | LOCK_NB) != 0)
        continue;
      EmptyFolder(holder);
      rmdir(path.c_str());
    }
  }
}

}  // namespace drover::process
