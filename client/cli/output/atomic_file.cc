#include "client/cli/output/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace drover::cli {
namespace {

// Describes errno. The status code is not derived from errno, because
// ReportError would take a code such as PERMISSION_DENIED for an answer from
// the server.
absl::Status CannotWrite(const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  return absl::FailedPreconditionError("cannot write " + path + ": " + cause);
}

absl::Status Exists(const std::string& path) {
  return absl::AlreadyExistsError(path + " exists; --force replaces it");
}

bool RenameIfFree(const char* from, const char* to) {
  if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
    return true;
  // Some file systems, such as NFS, lack RENAME_NOREPLACE. link() also fails if
  // the target exists.
  return (errno == EINVAL || errno == ENOSYS) && link(from, to) == 0;
}

}  // namespace

absl::Status AtomicFile::Create() {
  if (path_.empty()) return absl::InvalidArgumentError("FILE is empty");
  if (struct stat found{}; lstat(path_.c_str(), &found) == 0) {
    if (!S_ISREG(found.st_mode))
      return absl::InvalidArgumentError(path_ + " is not a regular file");
    // The suffixes are those of a store's files. An open store has a -wal file.
    for (const std::string_view suffix : {"", "-wal", "-shm", "-mark"}) {
      if (!path_.ends_with(suffix)) continue;
      const std::string log =
          path_.substr(0, path_.size() - suffix.size()) + "-wal";
      if (access(log.c_str(), F_OK) != 0) continue;
      return absl::InvalidArgumentError(
          path_ + " belongs to a database in use: it has a -wal file");
    }
    if (!may_replace_) return Exists(path_);
  }
  file_ = Descriptor(mkostemp(temp_path_.data(), O_CLOEXEC));
  return file_.valid() ? absl::OkStatus() : CannotWrite(path_);
}

absl::Status AtomicFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return CannotWrite(path_);
    if (written > 0) bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Publish() {
  if (fsync(file_.get()) != 0) return CannotWrite(path_);
  const bool renamed = may_replace_
                           ? std::rename(temp_path_.c_str(), path_.c_str()) == 0
                           : RenameIfFree(temp_path_.c_str(), path_.c_str());
  if (!renamed) return errno == EEXIST ? Exists(path_) : CannotWrite(path_);
  const auto parent = std::filesystem::path(path_).parent_path() / ".";
  const Descriptor folder(
      open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Sync the folder, to make the new name durable. A writable folder may not be
  // readable, and then the whole file system is synced instead. EINVAL means
  // that the file system cannot sync folders.
  const bool synced = folder.valid()
                          ? fsync(folder.get()) == 0 || errno == EINVAL
                          : syncfs(file_.get()) == 0;
  return synced ? absl::OkStatus() : CannotWrite(path_);
}

void AtomicFile::Discard() const {
  if (file_.valid()) unlink(temp_path_.c_str());
}

}  // namespace drover::cli
