#include "server/process/diagnose/mounts.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

constexpr std::array<std::string_view, 11> kRemoteTypePrefixes = {
    "nfs", "fuse",   "cifs", "smb",      "ceph",  "9p",
    "afs", "lustre", "gpfs", "virtiofs", "autofs"};
constexpr std::array<std::string_view, 9> kLocalTypes = {
    "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"};

// The kernel writes blanks and backslashes as \ooo.
std::string Unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\' && i + 3 < text.size()) {
      plain += static_cast<char>(ParseNumber(text.substr(i + 1, 3), 8));
      i += 3;
    } else {
      plain += text[i];
    }
  }
  return plain;
}

}  // namespace

bool IsWithinFolder(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) &&
         (folder == "/" || path.size() == folder.size() ||
          path[folder.size()] == '/');
}

bool Mount::local() const { return std::ranges::count(kLocalTypes, type) > 0; }

bool Mount::remote() const {
  return std::ranges::any_of(
      kRemoteTypePrefixes,
      [this](std::string_view prefix) { return type.starts_with(prefix); });
}

MountTable::MountTable(std::string_view mountinfo) {
  for (const std::string_view line : Split(mountinfo, "\n")) {
    // Columns: id parent device root point options [tags...] - type
    const std::vector<std::string_view> fields = Split(line);
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 2) continue;
    mounts_.push_back({ParseNumber(fields[0]), Unescape(fields[4]),
                       Unescape(dash[1]), std::string(fields[2])});
  }
}

const Mount* MountTable::FindById(uint64_t id) const {
  const auto found = std::ranges::find(mounts_, id, &Mount::id);
  return found == mounts_.end() ? nullptr : &*found;
}

const Mount* MountTable::FindByPath(std::string_view path) const {
  const std::string normal = std::filesystem::path(path).lexically_normal();
  const Mount* best = nullptr;
  for (const Mount& mount : mounts_) {
    // Of two mounts at the same point, the later one hides the earlier.
    if (IsWithinFolder(normal, mount.point) &&
        (best == nullptr || mount.point.size() >= best->point.size())) {
      best = &mount;
    }
  }
  return best;
}

const Mount* MountTable::FindFollowingLinks(const std::string& path) const {
  constexpr int kMaxLinks = 16;
  std::filesystem::path reached = "/";
  std::vector<std::string> ahead;  // The names still to visit, in reverse.
  const auto push = [&ahead](std::string_view text) {
    const std::vector<std::string_view> names = Split(text, "/");
    ahead.insert(ahead.end(), names.rbegin(), names.rend());
  };
  push(path);
  for (int links = 0; !ahead.empty() && links < kMaxLinks;) {
    const std::filesystem::path next =
        (reached / ahead.back()).lexically_normal();
    ahead.pop_back();
    const Mount* mount = FindByPath(next.native());
    if (mount == nullptr || !mount->local()) return mount;
    const std::string target = ReadLink(next);
    if (target.empty()) {
      reached = next;
      continue;
    }
    ++links;
    if (target.starts_with('/')) reached = "/";
    push(target);
  }
  return FindByPath(reached.native());
}

}  // namespace drover::process
