#include "server/store/sqlite/staged_database.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <tuple>

#include "client/base/status_macros.h"
#include "server/store/sqlite/file_system.h"

namespace drover {

absl::StatusOr<std::unique_ptr<StagedDatabase>> StagedDatabase::Create(
    const std::filesystem::path& target, const char* suffix) {
  std::unique_ptr<StagedDatabase> staged(
      new StagedDatabase(target, target.native() + suffix));
  staged->Remove();
  staged->fd_ = Descriptor(open(staged->path_.c_str(),
                                O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!staged->fd_.valid()) return FileError("create", staged->path_);
  return staged;
}

absl::StatusOr<std::unique_ptr<SqliteConnection>> StagedDatabase::Connect() {
  DROVER_ASSIGN_OR_RETURN(auto db, SqliteConnection::Open(path_));
  // A database can shrink only if auto_vacuum is set before its first table is
  // created.
  DROVER_RETURN_IF_ERROR(
      db->RunScript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                    " PRAGMA auto_vacuum = INCREMENTAL"));
  return db;
}

absl::Status StagedDatabase::Install() {
  if (struct stat status; stat(target_.c_str(), &status) == 0) {
    // Errors are ignored: only root can change a file's owner, and some file
    // systems have no modes.
    std::ignore = fchown(fd_.get(), status.st_uid, status.st_gid);
    std::ignore = fchmod(fd_.get(), status.st_mode & ACCESSPERMS);
  }
  if (fsync(fd_.get()) != 0) return FileError("sync", path_);
  // This sync keeps the old file's deleted write-ahead log from reappearing
  // beside the new file after a loss of power.
  DROVER_RETURN_IF_ERROR(SyncFolder(target_.parent_path()));
  if (std::rename(path_.c_str(), target_.c_str()) != 0)
    return FileError("rename", path_);
  return absl::OkStatus();
}

void StagedDatabase::Remove() const {
  for (const char* suffix : {"-wal", "-shm", ""})
    unlink((path_ + suffix).c_str());
}

}  // namespace drover
