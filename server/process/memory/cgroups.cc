#include "server/process/memory/cgroups.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/tree.h"

namespace drover::process {
namespace {

constexpr char kCgroupMount[] = "/sys/fs/cgroup";
constexpr std::string_view kServerCgroup = "/server";
constexpr char kJobCgroupPrefix[] = "/job-";
// A cgroup must stay until its attempt is taken over, as it says whether the
// kernel killed the job meanwhile.
constexpr std::chrono::seconds kTimeToTakeOver{30};

absl::Status WriteCgroupFile(const std::string& path, const std::string& text) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (file.valid() && write(file.get(), text.data(), text.size()) >= 0)
    return absl::OkStatus();
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot write to " + path);
}

absl::Status MakeCgroup(const std::string& folder) {
  if (mkdir(folder.c_str(), 0755) == 0 || errno == EEXIST)
    return absl::OkStatus();
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot make " + folder);
}

std::vector<std::string> ChildCgroups(const std::string& folder) {
  std::vector<std::string> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (std::error_code gone; entry->is_directory(gone))
      children.push_back(entry->path());
  }
  return children;
}

// A job may have made cgroups inside its own. Returns whether it is gone.
bool RemoveCgroup(const std::string& folder) {
  if (rmdir(folder.c_str()) == 0 || errno == ENOENT) return true;
  for (const std::string& child : ChildCgroups(folder)) RemoveCgroup(child);
  return rmdir(folder.c_str()) == 0;
}

bool OwnedByThisUser(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && status.st_uid == geteuid();
}

// Being able to write to a cgroup proves nothing: root can write to all, and a
// user to all that the user's own systemd manages.
bool IsDelegated(const std::string& folder) {
  for (const char* mark : {"user.delegate", "trusted.delegate"}) {
    char value = 0;
    if (getxattr(folder.c_str(), mark, &value, 1) == 1 && value == '1')
      return true;
  }
  if (!OwnedByThisUser(folder)) return false;
  // A user's systemd may set no mark, so a user unit says so itself.
  const char* declared = std::getenv("DROVER_CGROUP_DELEGATED");
  if (declared != nullptr && std::string_view(declared) == "1") return true;
  return geteuid() != 0 && !OwnedByThisUser(folder + "/..");
}

// Returns the folder of this process's cgroup, or of its parent if an earlier
// Claim has moved this process. It is empty for the root, which a container's
// runtime must be able to start processes in.
std::string OwnCgroup() {
  std::string path(LabelledText(ReadProcFile("/proc/self/cgroup"), "0::"));
  if (path.ends_with(kServerCgroup))
    path.resize(path.size() - kServerCgroup.size());
  return path.size() > 1 ? kCgroupMount + path : "";
}

// A cgroup that passes a controller on may hold no process itself.
absl::Status MoveIntoServerCgroup(const std::string& root) {
  const std::string listed = ReadProcFile(root + "/cgroup.procs");
  std::vector<pid_t> ours = Descendants(getpid());
  ours.push_back(getpid());
  for (const std::string_view text : Split(listed)) {
    if (std::ranges::count(ours, ParsePid(text)) > 0) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(root, " also holds ", NameWithPid(ParsePid(text))));
  }
  const std::string server = root + std::string(kServerCgroup);
  DROVER_RETURN_IF_ERROR(MakeCgroup(server));
  // A process that cannot be moved has exited, or else stops the controller
  // from being enabled, which is reported.
  for (const std::string_view pid : Split(listed))
    WriteCgroupFile(server + "/cgroup.procs", std::string(pid)).IgnoreError();
  return absl::OkStatus();
}

// A child of this process may start or exit meanwhile, and be left behind or
// look like a stranger. So a failure is believed only after a second.
absl::Status EnableMemoryController(const std::string& root) {
  constexpr int kTries = 50;
  constexpr std::chrono::milliseconds kPause{20};
  for (int i = 1;; ++i) {
    absl::Status status = MoveIntoServerCgroup(root);
    if (status.ok())
      status = WriteCgroupFile(root + "/cgroup.subtree_control", "+memory");
    if (status.ok() || i == kTries) return status;
    std::this_thread::sleep_for(kPause);
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<JobCgroups>> JobCgroups::Claim() {
  const std::string root = OwnCgroup();
  if (root.empty() || !IsDelegated(root))
    return absl::NotFoundError("no cgroup is delegated to this process");
  // A server that runs as another's job finds the same cgroup.
  Descriptor lock(open(root.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0)
    return absl::FailedPreconditionError("another worker uses " + root);
  const std::string controllers = ReadProcFile(root + "/cgroup.controllers");
  if (std::ranges::count(Split(controllers), "memory") == 0)
    return absl::FailedPreconditionError(root + " has no memory controller");
  DROVER_RETURN_IF_ERROR(EnableMemoryController(root));
  return std::shared_ptr<JobCgroups>(new JobCgroups(root, std::move(lock)));
}

JobCgroups::JobCgroups(std::string root, Descriptor lock)
    : root_(std::move(root)), lock_(std::move(lock)) {
  for (const std::string& folder : ChildCgroups(root_)) {
    if (folder.starts_with(root_ + kJobCgroupPrefix))
      unused_[folder] = Clock::now() + kTimeToTakeOver;
  }
}

absl::StatusOr<JobCgroup> JobCgroups::Open(const std::string& name,
                                           int64_t limit_bytes) {
  const std::string folder = absl::StrCat(root_, kJobCgroupPrefix, name);
  {
    const MutexLock lock(mutex_);
    unused_.erase(folder);
  }
  DROVER_RETURN_IF_ERROR(MakeCgroup(folder));
  // With this, the kernel kills the whole tree and not only its largest
  // process.
  absl::Status status = WriteCgroupFile(folder + "/memory.oom.group", "1");
  const bool limits_swap =
      WriteCgroupFile(folder + "/memory.swap.max", "0").ok();
  status.Update(
      WriteCgroupFile(folder + "/memory.max", absl::StrCat(limit_bytes)));
  JobCgroup cgroup{.folder = folder, .limits_swap = limits_swap};
  if (status.ok()) return cgroup;
  Close(cgroup);
  return status;
}

CgroupOutcome JobCgroups::Close(const JobCgroup& cgroup) {
  const std::string events = ReadProcFile(cgroup.folder + "/memory.events");
  if (!RemoveCgroup(cgroup.folder)) {
    const MutexLock lock(mutex_);
    unused_[cgroup.folder] = Clock::now();
  }
  return {.killed = LabelledNumber(events, "oom_kill ") > 0,
          .reached_limit = LabelledNumber(events, "oom ") > 0};
}

void JobCgroups::RemoveUnused() {
  const MutexLock lock(mutex_);
  std::erase_if(unused_, [now = Clock::now()](const auto& entry) {
    return entry.second <= now && RemoveCgroup(entry.first);
  });
}

}  // namespace drover::process
