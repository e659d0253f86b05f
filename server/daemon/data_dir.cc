#include "server/daemon/data_dir.h"

#include <fcntl.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <set>
#include <thread>

#include "absl/strings/str_cat.h"
#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "server/store/sqlite/file_system.h"

namespace drover {
namespace {

namespace fs = std::filesystem;

// The data folders that this process is using. A POSIX lock belongs to a whole
// process, so it cannot keep out a second server embedded in the same program.
struct OwnFolders {
  Mutex mutex;
  std::set<fs::path> paths DROVER_GUARDED_BY(mutex);
};

// Never destroyed, because a server may stop during the program's exit.
OwnFolders& TheOwnFolders() {
  static auto* const folders = new OwnFolders;
  return *folders;
}

absl::Status FolderInUse(const fs::path& folder, pid_t pid) {
  return absl::UnavailableError(absl::StrCat(
      "the data folder ", folder.native(), " is in use by another droverd (",
      pid > 0 ? absl::StrCat("pid ", pid) : "in another container", ")"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<DataDir>> DataDir::Acquire(
    const fs::path& folder) {
  std::error_code error;
  std::unique_ptr<DataDir> dir(new DataDir(fs::absolute(folder, error)));
  const fs::path& path = dir->path_;
  if (dir->socket().native().size() >= sizeof(sockaddr_un::sun_path)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the socket's path, ", dir->socket().native(),
        ", is over Linux's limit of ", sizeof(sockaddr_un::sun_path) - 1,
        " bytes; use a shorter --data-dir"));
  }
  fs::path existing = path;
  while (!fs::exists(existing, error) && existing.has_relative_path())
    existing = existing.parent_path();
  fs::create_directories(path, error);
  if (error)
    return absl::ErrnoToStatus(error.value(),
                               "cannot make the data folder " + path.native());
  // Sync the new folders, or a power cut could lose them and the store inside.
  for (fs::path made = path; made != existing; made = made.parent_path())
    DROVER_RETURN_IF_ERROR(SyncFolder(made.parent_path()));
  // The error is ignored, because a volume that another user owns is still
  // usable.
  if (fs::is_empty(path, error))
    fs::permissions(path, fs::perms::owner_all, error);
  fs::path real_path = fs::canonical(path, error);
  if (error) real_path = path;
  {
    OwnFolders& own = TheOwnFolders();
    const MutexLock lock(own.mutex);
    if (!own.paths.insert(real_path).second) return FolderInUse(path, getpid());
    dir->real_path_ = std::move(real_path);
  }
  DROVER_RETURN_IF_ERROR(dir->Lock());
  return dir;
}

DataDir::~DataDir() {
  // Close first, or this could release the lock of the folder's next user.
  lock_ = Descriptor();
  OwnFolders& own = TheOwnFolders();
  const MutexLock lock(own.mutex);
  own.paths.erase(real_path_);
}

absl::Status DataDir::Lock() {
  // Retry briefly, because a server that was just killed takes a moment to
  // release the lock.
  constexpr auto kPause = std::chrono::milliseconds(20);
  constexpr int kTries = 25;
  const fs::path file = lock_file();
  lock_ = Descriptor(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!lock_.valid())
    return absl::ErrnoToStatus(errno, "cannot open " + file.native());
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  for (int i = 0; i < kTries; ++i) {
    if (fcntl(lock_.get(), F_SETLK, &whole) == 0) return absl::OkStatus();
    if (errno != EAGAIN && errno != EACCES)
      return absl::ErrnoToStatus(errno, "cannot lock " + file.native());
    std::this_thread::sleep_for(kPause);
  }
  fcntl(lock_.get(), F_GETLK, &whole);
  return FolderInUse(path_, whole.l_pid);
}

absl::Status DataDir::RelockIfRemoved() {
  if (access(lock_file().c_str(), F_OK) == 0 || errno != ENOENT)
    return absl::OkStatus();
  lock_ = Descriptor();
  return Lock();
}

absl::Status DataDir::MarkCopied() const {
  const std::string mark = copied_mark();
  const Descriptor file(
      open(mark.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (file.valid() && fsync(file.get()) == 0) return SyncFolder(path_);
  return absl::ErrnoToStatus(
      errno, "the store has been copied, but cannot be marked with " + mark);
}

absl::Status DataDir::CheckNotCopied() const {
  if (access(copied_mark().c_str(), F_OK) != 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this store has already been copied to PostgreSQL, and its jobs would "
      "run twice; to use it all the same, remove " +
      copied_mark());
}

}  // namespace drover
