#include "server/feeds/folder/file_mover.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/base/descriptor.h"

namespace drover::feeds {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kErrorSuffix = ".error.txt";
// The suffixes of an item that is being deleted, before and after the check of
// its version (see ScannedItem in wire.proto).
constexpr char kUncheckedSuffix[] = ".claimed";
constexpr char kCheckedSuffix[] = ".deleted";
constexpr mode_t kNewFileMode = 0666;

// Returns a hidden name beside `path` that is unique to the item's version.
fs::path HiddenName(const fs::path& path, const wire::Removal& removal,
                    const char* suffix) {
  return path.parent_path() /
         absl::StrCat(".drover-", absl::Hex(removal.item().version()), suffix);
}

// Returns a name to try for `wanted`: first a.tif, then a.JOB.tif, a.JOB-2.tif
// and so on. The name is shortened to leave room for `suffix_bytes` more.
fs::path CandidateName(const fs::path& wanted, int64_t job, int tries,
                       size_t suffix_bytes) {
  constexpr size_t kLongestExtension = 16;
  std::string stem = wanted.filename();
  if (tries == 0 && stem.size() + suffix_bytes <= NAME_MAX) return wanted;
  std::string extension = wanted.extension();
  if (extension.size() > kLongestExtension) extension.clear();
  stem.resize(stem.size() - extension.size());
  const std::string end = absl::StrCat(
      ".", job, tries > 1 ? absl::StrCat("-", tries) : "", extension);
  size_t room = NAME_MAX - suffix_bytes - end.size();
  // Do not cut a UTF-8 character in two.
  while (room > 0 && room < stem.size() && (stem[room] & 0xc0) == 0x80) --room;
  return wanted.parent_path() / (stem.substr(0, room) + end);
}

bool Exists(const fs::path& path) {
  return fs::exists(fs::symlink_status(path));
}

// Returns false if `to` exists.
bool RenameIfFree(const fs::path& from, const fs::path& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(),
                RENAME_NOREPLACE) == 0) {
    return true;
  }
  if (errno == EEXIST) return false;
  if (errno != EINVAL && errno != ENOSYS) throw LastError(from);
  // NFS lacks RENAME_NOREPLACE. Reserve the name with a placeholder, and then
  // rename over the placeholder.
  const int result = fs::is_directory(from)
                         ? mkdir(to.c_str(), S_IRWXU)
                         : mknod(to.c_str(), S_IFREG | S_IRUSR, 0);
  if (result != 0 && errno == EEXIST) return false;
  if (result != 0) throw LastError(to);
  std::error_code error;
  fs::rename(from, to, error);
  if (!error) return true;
  fs::remove(to);
  throw fs::filesystem_error("", from, error);
}

// Returns false if the file exists with different content. Equal content counts
// as success, because an interrupted earlier try leaves that behind.
bool WriteIfFree(const fs::path& path, const std::string& text) {
  const Descriptor file(open(
      path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kNewFileMode));
  if (!file.valid() && errno == EEXIST) {
    const Descriptor existing(
        open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
    std::string found(text.size() + 1, '\0');
    return existing.valid() &&
           read(existing.get(), found.data(), found.size()) ==
               std::ssize(text) &&
           found.starts_with(text);
  }
  if (!file.valid()) throw LastError(path);
  errno = ENOSPC;  // A short write means a full disk, but does not set errno.
  if (write(file.get(), text.data(), text.size()) == std::ssize(text) &&
      fsync(file.get()) == 0) {
    return true;
  }
  const std::error_code error(errno, std::generic_category());
  unlink(path.c_str());
  throw fs::filesystem_error("", path, error);
}

fs::path ErrorFileOf(const fs::path& item) {
  return item.native() + std::string(kErrorSuffix);
}

// Renames `from` to `wanted` or to a similar free name, and returns that name.
// The error file is written first, so that the item never appears without it.
fs::path RenameToFreeName(const fs::path& from, const fs::path& wanted,
                          int64_t job, const std::string& error_text = "") {
  const size_t suffix_bytes = error_text.empty() ? 0 : kErrorSuffix.size();
  for (int tries = 0;; ++tries) {
    fs::path to = CandidateName(wanted, job, tries, suffix_bytes);
    if (Exists(to)) continue;
    if (suffix_bytes > 0 && !WriteIfFree(ErrorFileOf(to), error_text)) continue;
    absl::Cleanup remove_text = [&] {
      if (suffix_bytes > 0) unlink(ErrorFileOf(to).c_str());
    };
    if (RenameIfFree(from, to)) {
      std::move(remove_text).Cancel();
      return to;
    }
  }
}

bool SyncPath(const fs::path& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0) return false;
  const bool synced = fsync(fd) == 0 || errno == EINVAL;
  return close(fd) == 0 && synced;
}

void CopyDurably(const fs::path& from, const fs::path& to) {
  const fs::file_status status = fs::symlink_status(from);
  if (fs::is_symlink(status)) return fs::copy_symlink(from, to);
  if (fs::is_directory(status)) {
    fs::create_directory(to, from);
    for (const fs::path& inner : fs::directory_iterator(from)) {
      CopyDurably(inner, to / inner.filename());
    }
  } else {
    fs::copy_file(from, to);
  }
  fs::last_write_time(to, fs::last_write_time(from));
  if (!SyncPath(to)) throw LastError(to);
}

void RemoveEmptyFolders(const fs::path& path) {
  if (!fs::is_directory(fs::symlink_status(path))) return;
  for (const fs::path& inner : fs::directory_iterator(path)) {
    RemoveEmptyFolders(inner);
  }
  rmdir(path.c_str());
}

// Creates the parent folders of `name` under `folder`, and returns the full
// path. If a file occupies the name of a folder `a`, it uses a.2, a.3 and so
// on.
fs::path MakeParentFolders(const fs::path& name, fs::path folder) {
  fs::create_directories(folder);
  for (const fs::path& part : name.parent_path()) {
    const fs::path wanted = folder / part;
    folder = wanted;
    for (int number = 2; Exists(folder) && !fs::is_directory(folder);
         ++number) {
      folder = CandidateName(wanted, number, /*tries=*/1, /*suffix_bytes=*/0);
    }
    fs::create_directory(folder);
  }
  return folder / name.filename();
}

// An error in the watched folder, as opposed to one at the destination.
class CannotRemoveSource : public std::system_error {
  using std::system_error::system_error;
};

// Throws if this user may not remove `item`. rmdir tests that harmlessly: Linux
// checks permission first, and then fails because an item is never an empty
// folder.
void RequireRemovable(const fs::path& item) {
  if (rmdir(item.c_str()) != 0 &&
      (errno == EACCES || errno == EPERM || errno == EROFS)) {
    throw CannotRemoveSource(errno, std::generic_category());
  }
}

// Renames the item to a hidden name, as the first step of deleting it.
void HideSource(const fs::path& source, const wire::Removal& removal) {
  try {
    if (RenameIfFree(source, HiddenName(source, removal, kUncheckedSuffix)))
      return;
  } catch (const fs::filesystem_error& error) {
    throw CannotRemoveSource(error.code());
  }
  throw CannotRemoveSource(std::make_error_code(std::errc::file_exists));
}

}  // namespace

// Another file may take an item's name at any moment. So moves and deletions
// rename first, then check the version, and undo the rename if it is wrong.

FileMover::Code FileMover::Move(const Path& source,
                                const wire::Removal& removal) {
  const Path wanted =
      MakeParentFolders(removal.item().name(), removal.destination());
  touched_folders_.insert(wanted.parent_path());
  try {
    const Path moved = RenameToFreeName(source, wanted, removal.job_id(),
                                        removal.error_text());
    // The item may be gone already, if another program collects from there.
    const auto item = scanner_.Inspect(moved);
    if (!item || item->version() == removal.item().version()) {
      return wire::RemovalResult::DONE;
    }
    RenameToFreeName(moved, source, removal.job_id());
    if (!removal.error_text().empty()) fs::remove(ErrorFileOf(moved));
    return wire::RemovalResult::CHANGED;
  } catch (const fs::filesystem_error& error) {
    RequireRemovable(source);
    if (error.code() != std::errc::cross_device_link) throw;
  }

  // The destination is on another file system, so copy and then delete.
  const Path copy = HiddenName(wanted, removal, ".part");
  fs::remove_all(copy);
  const absl::Cleanup remove_copy = [&copy] {
    std::error_code ignored;
    fs::remove_all(copy, ignored);
  };
  CopyDurably(source, copy);
  const auto current = scanner_.Inspect(source);
  if (!current || current->signature() != removal.item().signature()) {
    return wire::RemovalResult::UNSETTLED;
  }
  const Path final_path =
      RenameToFreeName(copy, wanted, removal.job_id(), removal.error_text());
  // If the source cannot be removed, delete the copy, or each retry would add
  // another.
  absl::Cleanup remove_duplicate = [&] {
    std::error_code ignored;
    if (!fs::exists(source, ignored)) return;
    fs::remove_all(final_path, ignored);
    if (!removal.error_text().empty())
      fs::remove(ErrorFileOf(final_path), ignored);
  };
  if (!SyncPath(wanted.parent_path())) throw LastError(wanted.parent_path());
  HideSource(source, removal);
  std::move(remove_duplicate).Cancel();
  return DeleteHiddenSource(source, removal);
}

FileMover::Code FileMover::DeleteHiddenSource(
    const Path& source, const wire::Removal& removal) try {
  const Path hidden = HiddenName(source, removal, kUncheckedSuffix);
  const Path deleting = HiddenName(source, removal, kCheckedSuffix);
  if (Exists(hidden)) {
    const auto item = scanner_.Inspect(hidden);
    if (!item || item->version() != removal.item().version()) {
      RenameToFreeName(hidden, source, removal.job_id());
      return wire::RemovalResult::CHANGED;
    }
    // Record that the check has passed. A partly deleted folder would fail it
    // on a retry.
    fs::rename(hidden, deleting);
  }
  if (removal.destination().empty()) {
    for (const Path& file : scanner_.FilesOf(deleting)) fs::remove(file);
    RemoveEmptyFolders(deleting);
    // Put back the files that match no glob, which the feed must not delete.
    if (Exists(deleting)) RenameToFreeName(deleting, source, removal.job_id());
  } else {
    fs::remove_all(deleting);
  }
  return wire::RemovalResult::DONE;
} catch (const fs::filesystem_error& error) {
  throw CannotRemoveSource(error.code());
}

FileMover::Code FileMover::TryRemove(const wire::Removal& removal) {
  const Path source = scanner_.root() / removal.item().name();
  touched_folders_.insert(source.parent_path());
  if (Exists(HiddenName(source, removal, kUncheckedSuffix)) ||
      Exists(HiddenName(source, removal, kCheckedSuffix))) {
    return DeleteHiddenSource(source, removal);
  }
  // Check for writers before the version, so that a writer which has just
  // closed the file is detected by its changes.
  const bool being_written = scanner_.BeingWritten(source);
  const auto item = scanner_.Inspect(source);
  if (!item) return wire::RemovalResult::GONE;
  if (item->version() != removal.item().version() ||
      item->stamp() != removal.item().stamp()) {
    return wire::RemovalResult::CHANGED;
  }
  if (being_written || item->signature() != removal.item().signature()) {
    return wire::RemovalResult::UNSETTLED;
  }
  if (!removal.destination().empty()) return Move(source, removal);
  HideSource(source, removal);
  return DeleteHiddenSource(source, removal);
}

wire::RemovalResult FileMover::Remove(const wire::Removal& removal) {
  wire::RemovalResult result;
  try {
    result.set_code(TryRemove(removal));
  } catch (const CannotRemoveSource& error) {
    result.set_problem(absl::StrCat("cannot remove ", removal.item().name(),
                                    " from ", scanner_.root().native(), ": ",
                                    error.code().message()));
  } catch (const fs::filesystem_error& error) {
    result.set_problem(absl::StrCat(
        "cannot ", removal.destination().empty() ? "delete " : "move ",
        removal.item().name(), removal.destination().empty() ? "" : " to ",
        removal.destination(), ": ", error.code().message()));
  }
  return result;
}

void FileMover::Sync() {
  for (const Path& folder : std::exchange(touched_folders_, {})) {
    SyncPath(folder);
  }
}

}  // namespace drover::feeds
