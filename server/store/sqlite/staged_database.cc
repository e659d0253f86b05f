#include "server/store/sqlite/staged_database.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "client/base/descriptor.h"
#include "client/base/status_macros.h"
#include "server/store/sqlite/file_system.h"

namespace drover {

absl::Status StageAndInstall(
    const std::filesystem::path& target, const char* suffix,
    absl::FunctionRef<absl::Status(const std::string& staged)> fill) {
  const std::string staged = target.native() + suffix;
  const auto remove_files = [&] {
    for (const char* end : {"-wal", "-shm", ""}) unlink((staged + end).c_str());
  };
  remove_files();
  const absl::Cleanup remove_at_end = remove_files;
  const Descriptor fd(
      open(staged.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!fd.valid()) return FileError("create", staged);
  DROVER_RETURN_IF_ERROR(fill(staged));

  if (struct stat status; stat(target.c_str(), &status) == 0) {
    // Errors are ignored: only root can change a file's owner, and some file
    // systems have no modes.
    std::ignore = fchown(fd.get(), status.st_uid, status.st_gid);
    std::ignore = fchmod(fd.get(), status.st_mode & ACCESSPERMS);
  }
  if (fsync(fd.get()) != 0) return FileError("sync", staged);
  // This sync keeps the old file's deleted write-ahead log from reappearing
  // beside the new file after a loss of power.
  DROVER_RETURN_IF_ERROR(SyncFolder(target.parent_path()));
  if (std::rename(staged.c_str(), target.c_str()) != 0)
    return FileError("rename", staged);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<SqliteConnection>> ConnectToStaged(
    const std::string& staged) {
  DROVER_ASSIGN_OR_RETURN(auto db, SqliteConnection::Open(staged));
  // A database can shrink only if auto_vacuum is set before its first table is
  // created.
  DROVER_RETURN_IF_ERROR(
      db->RunScript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                    " PRAGMA auto_vacuum = INCREMENTAL"));
  return db;
}

}  // namespace drover
