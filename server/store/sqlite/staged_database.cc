#include "server/store/sqlite/staged_database.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/store/sqlite/commit_mark.h"

namespace drover {

absl::StatusOr<std::unique_ptr<SqliteDraft>> SqliteDraft::Create(
    const std::filesystem::path& file, const char* suffix) {
  std::unique_ptr<SqliteDraft> draft(
      new SqliteDraft(file, file.native() + suffix));
  draft->Remove();
  draft->descriptor_ = open(draft->draft_.c_str(),
                            O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (draft->descriptor_ < 0) return draft->Failure("create");
  return draft;
}

SqliteDraft::~SqliteDraft() {
  if (descriptor_ >= 0) close(descriptor_);
  Remove();
}

absl::StatusOr<std::unique_ptr<SqliteConnection>> SqliteDraft::Connect() {
  DROVER_ASSIGN_OR_RETURN(auto db, SqliteConnection::Open(draft_));
  // Only a file that has auto_vacuum from its first table on can shrink.
  DROVER_RETURN_IF_ERROR(
      db->RunScript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                    " PRAGMA auto_vacuum = INCREMENTAL"));
  return db;
}

absl::Status SqliteDraft::Publish() {
  if (struct stat status; stat(file_.c_str(), &status) == 0) {
    // Only root can give a file away, and some file systems have no modes.
    std::ignore = fchown(descriptor_, status.st_uid, status.st_gid);
    std::ignore = fchmod(descriptor_, status.st_mode & ACCESSPERMS);
  }
  if (fsync(descriptor_) != 0) return Failure("sync");
  // So that no log that has been removed comes back beside the new file.
  DROVER_RETURN_IF_ERROR(SyncFolder(file_.parent_path()));
  if (std::rename(draft_.c_str(), file_.c_str()) != 0) return Failure("rename");
  return absl::OkStatus();
}

void SqliteDraft::Remove() const {
  for (const char* suffix : {"-wal", "-shm", ""})
    unlink((draft_ + suffix).c_str());
}

absl::Status SqliteDraft::Failure(const char* verb) const {
  const int cause = errno;
  return absl::ErrnoToStatus(
      cause, absl::StrCat("cannot ", verb, " ", Printable(draft_)));
}

}  // namespace drover
