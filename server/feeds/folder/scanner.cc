#include "server/feeds/folder/scanner.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace drover::feeds {
namespace {

namespace fs = std::filesystem;

// The FNV-1a hash. Versions are stored, so this function must never change.
uint64_t StableHash(const std::string& bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

bool IsMissing(int error) { return error == ENOENT || error == ENOTDIR; }

std::optional<struct stat> StatusOf(const fs::path& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) == 0) return status;
  if (IsMissing(errno)) return std::nullopt;
  throw LastError(path);
}

// The kernel refuses a read lease while a file is open for writing. Network
// file systems refuse leases for other reasons too, so only local ones are
// tested.
bool HasWriter(const fs::path& file) {
  constexpr int64_t kZfsMagic = 0x2fc12fc1;
  constexpr auto kLocal = std::to_array<int64_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC,
       F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, kZfsMagic});
  const Descriptor fd(
      open(file.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
  struct statfs system{};
  return fd.valid() && fstatfs(fd.get(), &system) == 0 &&
         std::ranges::count(kLocal, system.f_type) > 0 &&
         fcntl(fd.get(), F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
}

std::string DescribeError(const fs::filesystem_error& error) {
  return absl::StrCat(error.path1().native(), ": ", error.code().message());
}

}  // namespace

fs::filesystem_error LastError(const fs::path& path) {
  const std::error_code code(errno, std::generic_category());
  return {"", path, code};
}

Scanner::Scanner(wire::ScanOptions scan_options,
                 std::function<void()> heartbeat)
    : scan_options_(std::move(scan_options)),
      root_(scan_options_.path()),
      heartbeat_(std::move(heartbeat)),
      inotify_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {}

bool Scanner::Matches(
    const google::protobuf::RepeatedPtrField<std::string>& globs,
    const std::string& name) const {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return fnmatch(glob.c_str(), name.c_str(),
                   scan_options_.ignore_case() ? FNM_CASEFOLD : 0) == 0;
  });
}

bool Scanner::IsSkipped(const std::string& name) const {
  return name.starts_with('.') || Matches(scan_options_.excludes(), name);
}

bool Scanner::IsOutputFolder(const FileStatus& folder) const {
  return output_folders_.contains({folder.st_dev, folder.st_ino});
}

void Scanner::ForEachEntry(
    const std::string& folder, int depth,
    const std::function<void(const std::string&, const FileStatus&)>& take) {
  if (depth > kMaxDepth) {
    throw fs::filesystem_error(
        "", absl::StrCat(folder, " is more than ", kMaxDepth, " folders deep"),
        std::make_error_code(std::errc::filename_too_long));
  }
  if (scanning_) {
    // If this fails, the next rescan finds the changes.
    watches_.insert(inotify_add_watch(
        inotify_.get(), folder.c_str(),
        IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE |
            IN_DELETE | IN_DELETE_SELF | IN_MOVE_SELF | IN_ONLYDIR));
  }
  DIR* const entries = opendir(folder.c_str());
  if (entries == nullptr) {
    if (depth > 0 && IsMissing(errno)) return;
    throw LastError(folder);
  }
  const absl::Cleanup close_folder = [entries] { closedir(entries); };
  while (true) {
    heartbeat_();
    errno = 0;
    const dirent* entry = readdir(entries);
    if (entry == nullptr && errno != 0) throw LastError(folder);
    if (entry == nullptr) return;
    const std::string name = entry->d_name;
    if (name == "." || name == "..") continue;
    FileStatus status{};
    if (fstatat(dirfd(entries), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) ==
        0) {
      take(name, status);
    } else if (!IsMissing(errno)) {
      throw LastError(folder);
    }
  }
}

void Scanner::VisitFolder(const std::string& item, const std::string& inside,
                          bool counts, int depth, const Visitor& visit) {
  const auto take = [&](const std::string& name, const FileStatus& status) {
    if (IsOutputFolder(status)) return;
    const bool wanted = counts && !IsSkipped(name);
    const std::string path = absl::StrCat(inside, "/", name);
    visit(path, status,
          wanted && S_ISREG(status.st_mode) &&
              Matches(scan_options_.globs(), name));
    if (S_ISDIR(status.st_mode))
      VisitFolder(item, path, wanted, depth + 1, visit);
  };
  ForEachEntry(item + inside, depth, take);
}

void Scanner::VisitItem(const std::string& path, const FileStatus& status,
                        const Visitor& visit) {
  if (S_ISREG(status.st_mode)) visit("", status, /*counts=*/true);
  if (S_ISDIR(status.st_mode))
    VisitFolder(path, "", /*counts=*/true, /*depth=*/1, visit);
}

std::optional<wire::ScannedItem> Scanner::Fingerprint(
    const std::string& path, const FileStatus& status) {
  wire::ScannedItem item;
  bool found = false;
  // The files' hashes are added up, so that the order of the listing does not
  // matter.
  VisitItem(path, status, [&](const auto& name, const auto& file, bool counts) {
    const std::string facts =
        absl::StrCat(name, " ", file.st_size, " ", file.st_mtim.tv_sec, " ",
                     file.st_mtim.tv_nsec, " ", file.st_ino);
    const int64_t changed =
        absl::ToUnixMicros(absl::TimeFromTimespec(file.st_ctim));
    const uint64_t stamp = StableHash(absl::StrCat(changed, " ", facts));
    item.set_signature(item.signature() + stamp);
    if (!counts) return;
    found = true;
    item.set_stamp(item.stamp() + stamp);
    item.set_version(item.version() + StableHash(facts));
    item.set_change_time(std::max(item.change_time(), changed));
  });
  if (!found) return std::nullopt;
  return item;
}

std::optional<wire::ScannedItem> Scanner::Inspect(const fs::path& path) {
  heartbeat_();
  const auto status = StatusOf(path);
  return status ? Fingerprint(path, *status) : std::nullopt;
}

std::vector<fs::path> Scanner::FilesOf(const fs::path& path) {
  heartbeat_();
  std::vector<fs::path> files;
  if (const auto status = StatusOf(path)) {
    VisitItem(path, *status, [&](const auto& name, const auto&, bool counts) {
      if (counts) files.emplace_back(path.native() + name);
    });
  }
  return files;
}

bool Scanner::BeingWritten(const fs::path& path) {
  heartbeat_();
  bool written = false;
  try {
    if (const auto status = StatusOf(path)) {
      VisitItem(path, *status, [&](const auto& name, const auto& file, bool) {
        written = written ||
                  (S_ISREG(file.st_mode) && HasWriter(path.native() + name));
      });
    }
  } catch (const fs::filesystem_error&) {
    // Make the item wait. The next scan reports the error.
    return true;
  }
  return written;
}

void Scanner::FindOutputFolders(const FileStatus& root) {
  std::vector<std::string> folders(scan_options_.destinations().begin(),
                                   scan_options_.destinations().end());
  if (!scan_options_.output().empty()) {
    fs::create_directories(scan_options_.output());
    folders.push_back(scan_options_.output());
  }
  output_folders_.clear();
  for (const std::string& folder : folders) {
    FileStatus status{};
    if (stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode))
      continue;
    output_folders_.emplace(status.st_dev, status.st_ino);
    if (IsOutputFolder(root)) {
      throw fs::filesystem_error(
          "", folder + " is the watched folder itself",
          std::make_error_code(std::errc::invalid_argument));
    }
  }
}

void Scanner::ScanFolder(const std::string& prefix, int depth,
                         wire::Listing& listing) {
  const std::string folder = root_ / prefix;
  const auto take = [&](const std::string& name, const FileStatus& status) {
    if (IsSkipped(name) || IsOutputFolder(status)) return;
    const bool is_folder = S_ISDIR(status.st_mode);
    if (is_folder && scan_options_.recurse()) {
      return ScanFolder(absl::StrCat(prefix, name, "/"), depth + 1, listing);
    }
    if (is_folder ? !scan_options_.subfolders_are_items()
                  : !Matches(scan_options_.globs(), name)) {
      return;
    }
    if (listing.items_size() == kMaxItems) {
      listing.set_problem(absl::StrCat("there are more than ", kMaxItems,
                                       " items, and the rest must wait"));
    } else if (auto item = Fingerprint(folder + name, status)) {
      item->set_name(prefix + name);
      *listing.add_items() = *std::move(item);
    }
  };
  ForEachEntry(folder, depth, [&](const auto& name, const auto& status) {
    try {
      take(name, status);
    } catch (const fs::filesystem_error& error) {
      listing.set_problem("cannot read " + DescribeError(error));
    }
  });
}

wire::Listing Scanner::Scan() {
  SawChanges();  // Discard the events from before this scan.
  saw_changes_ = false;
  const std::set<int> earlier = std::exchange(watches_, {});
  scanning_ = true;
  wire::Listing listing;
  try {
    FileStatus status{};
    if (stat(root_.c_str(), &status) != 0) throw LastError(root_);
    listing.set_folder_inode(status.st_ino);
    FindOutputFolders(status);
    ScanFolder("", 0, listing);
  } catch (const fs::filesystem_error& error) {
    listing.set_problem("cannot use " + DescribeError(error));
  }
  scanning_ = false;
  for (const int watch : earlier) {
    if (!watches_.contains(watch)) inotify_rm_watch(inotify_.get(), watch);
  }
  return listing;
}

bool Scanner::SawChanges() {
  // The reads are limited, because a busy folder makes events as fast as they
  // are read.
  constexpr int kMaxReads = 64;
  std::array<char, size_t{64} << 10> events;
  for (int reads = 0; reads < kMaxReads &&
                      read(inotify_.get(), events.data(), events.size()) > 0;
       ++reads) {
    saw_changes_ = true;
  }
  return saw_changes_;
}

}  // namespace drover::feeds
