#include "server/process/confine/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

template <typename Visit>
void ForEachNameIn(const std::string& folder, Visit visit) {
  DIR* const listing = opendir(folder.c_str());
  if (listing == nullptr) return;
  while (const dirent* entry = readdir(listing)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") visit(entry->d_name);
  }
  closedir(listing);
}

// A folder on the way down to the one that is being emptied.
struct FolderLevel {
  std::string name;
  ino_t inode = 0;
  // The subfolders that are still to be emptied.
  std::vector<std::string> subfolders;
};

ino_t InodeOfOpenFile(const Descriptor& file) {
  struct stat status = {};
  fstat(file.get(), &status);
  return status.st_ino;
}

// Removes a folder's files and its empty subfolders.
FolderLevel BeginEmptying(const Descriptor& folder, std::string folder_name) {
  FolderLevel level = {std::move(folder_name), InodeOfOpenFile(folder)};
  chmod(PathOf(folder).c_str(), S_IRWXU);
  ForEachNameIn(PathOf(folder), [&](const char* name) {
    if (unlinkat(folder.get(), name, 0) == 0 || errno != EISDIR) return;
    // A mount point gives EBUSY, and so is never entered.
    if (unlinkat(folder.get(), name, AT_REMOVEDIR) != 0 && errno == ENOTEMPTY)
      level.subfolders.emplace_back(name);
  });
  return level;
}

Descriptor OpenSubfolder(const Descriptor& folder, const std::string& name) {
  return Descriptor(openat(folder.get(), name.c_str(),
                           O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

}  // namespace

std::vector<std::string> NamesIn(const std::string& folder) {
  std::vector<std::string> names;
  ForEachNameIn(folder, [&](const char* name) { names.emplace_back(name); });
  return names;
}

std::string ParentOf(const std::string& path) {
  return path.substr(0, std::max<size_t>(path.rfind('/'), 1));
}

Descriptor OpenHandle(const std::string& path) {
  return Descriptor(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
}

std::string PathOf(const Descriptor& file) {
  return absl::StrCat("/proc/self/fd/", file.get());
}

std::string ResolvePath(const std::string& path, std::set<std::string>& steps) {
  constexpr int kMaxLinks = 40;
  // The names that are still to be looked up, with the next one last.
  std::vector<std::string> pending;
  const auto push = [&pending](const std::string& text) {
    const std::vector<std::string_view> names = Split(text, "/");
    for (auto name = names.rbegin(); name != names.rend(); ++name)
      pending.emplace_back(*name);
  };
  push(path);
  std::string resolved;
  for (int links = 0; !pending.empty();) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    if (name == ".." && !resolved.empty()) resolved.erase(resolved.rfind('/'));
    if (name == "." || name == "..") continue;
    std::string step = absl::StrCat(resolved, "/", name);
    steps.insert(step);
    const std::string target = ReadLink(step);
    if (target.empty() || ++links > kMaxLinks) {
      resolved = std::move(step);
      continue;
    }
    if (target.starts_with('/')) resolved.clear();
    push(target);
  }
  return resolved.empty() ? "/" : resolved;
}

bool CanChange(const std::string& path) {
  if (access(path.c_str(), W_OK) == 0) return true;
  struct stat status = {};
  return errno == EACCES && stat(path.c_str(), &status) == 0 &&
         status.st_uid == getuid();
}

// Only one folder is open at a time, so that depth costs no descriptors.
void EmptyFolder(const Descriptor& folder) {
  std::vector<FolderLevel> levels = {BeginEmptying(folder, "")};
  Descriptor current = OpenSubfolder(folder, ".");
  while (levels.size() > 1 || !levels.back().subfolders.empty()) {
    std::vector<std::string>& subfolders = levels.back().subfolders;
    if (!subfolders.empty()) {
      std::string name = std::move(subfolders.back());
      subfolders.pop_back();
      Descriptor child = OpenSubfolder(current, name);
      if (!child.valid()) continue;
      levels.push_back(BeginEmptying(child, std::move(name)));
      current = std::move(child);
      continue;
    }
    const std::string name = std::move(levels.back().name);
    levels.pop_back();
    current = OpenSubfolder(current, "..");
    // If the subfolder has been moved meanwhile, its parent is not ours.
    if (InodeOfOpenFile(current) != levels.back().inode) return;
    unlinkat(current.get(), name.c_str(), AT_REMOVEDIR);
  }
}

}  // namespace drover::process
