#include "server/process/confine/mount_namespace.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include <set>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/base/descriptor.h"
#include "client/base/status_macros.h"
#include "server/process/confine/files.h"
#include "server/process/confine/mark.h"
#include "server/process/diagnose/mounts.h"
#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

constexpr char kNullDevice[] = "/dev/null";
constexpr unsigned long kInertMount = MS_NOSUID | MS_NODEV | MS_NOEXEC;

absl::Status CannotProtect(const std::string& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot protect " + path);
}

bool Bind(const std::string& source, const std::string& target,
          unsigned long flags = 0) {
  return mount(source.c_str(), target.c_str(), nullptr, MS_BIND | flags,
               nullptr) == 0;
}

bool MakeMountReadOnly(const std::string& path) {
  return Bind("", path, MS_REMOUNT | MS_RDONLY | kInertMount);
}

// Returns the S_IFMT bits of a file's mode, or 0 if there is no such file.
mode_t FileTypeOf(const std::string& path) {
  struct stat status = {};
  return lstat(path.c_str(), &status) == 0 ? status.st_mode & S_IFMT : 0;
}

bool AreSameFile(const std::string& a, const std::string& b) {
  struct stat first = {};
  struct stat second = {};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

// A hidden file becomes a device on a mount that allows none, so opening it
// gives EACCES. Files that are protected already are left alone.
absl::Status ProtectFiles(const FilePlan& plan) {
  for (const std::string& file : plan.hidden_files) {
    if (FileTypeOf(file) == S_IFREG &&
        !(Bind(kNullDevice, file) && MakeMountReadOnly(file)))
      return CannotProtect(file);
  }
  for (const std::string& file : plan.read_only_files) {
    struct statvfs mounted = {};
    if (FileTypeOf(file) != S_IFREG || (statvfs(file.c_str(), &mounted) == 0 &&
                                        (mounted.f_flag & ST_RDONLY) != 0))
      continue;
    if (!Bind(file, file) || !MakeMountReadOnly(file))
      return CannotProtect(file);
  }
  return absl::OkStatus();
}

// A process cannot rename or remove what is a mount point anywhere in its
// namespace. So each step is mounted on in a second view of its folder, at
// `stage`, which the caller then covers. A mount in the usual view would make
// renames across it fail.
absl::Status PinSteps(const FilePlan& plan, const std::string& stage) {
  std::vector<std::pair<std::string, Descriptor>> pins;
  for (const std::string& step : plan.movable_steps) {
    const mode_t type = FileTypeOf(step);
    if (type == S_IFDIR || type == S_IFLNK)
      pins.emplace_back(step, OpenHandle(ParentOf(step)));
  }
  for (const auto& [step, folder] : pins) {
    // A user namespace may not leave out the mounts that it has inherited.
    if (!Bind(PathOf(folder), stage) && !Bind(PathOf(folder), stage, MS_REC))
      return CannotProtect(step);
    const std::string staged = stage + step.substr(step.rfind('/'));
    const Descriptor target = OpenHandle(staged);
    const bool pinned = FileTypeOf(staged) == S_IFDIR
                            ? mount("drover", PathOf(target).c_str(), "tmpfs",
                                    MS_RDONLY | kInertMount, nullptr) == 0
                            : Bind(kNullDevice, PathOf(target));
    if (!pinned) return CannotProtect(step);
  }
  return absl::OkStatus();
}

// Makes these names of the folder `real` appear at `folder`, which now shows
// something else. A name that cannot be shown stays hidden. Mount points are
// made with mode 0, by which those that are no longer needed are known.
void ShowNames(const Descriptor& real, const std::string& folder,
               const std::vector<std::string>& names) {
  for (const std::string& name : NamesIn(folder)) {
    const std::string path = absl::StrCat(folder, "/", name);
    struct stat status = {};
    if (lstat(path.c_str(), &status) == 0 && (status.st_mode & ~S_IFMT) == 0 &&
        (S_ISDIR(status.st_mode) || status.st_size == 0) &&
        FileTypeOf(absl::StrCat(PathOf(real), "/", name)) == 0)
      std::remove(path.c_str());
  }
  for (const std::string& name : names) {
    const std::string source = absl::StrCat(PathOf(real), "/", name);
    const std::string target = absl::StrCat(folder, "/", name);
    const mode_t type = FileTypeOf(source);
    if (type == S_IFLNK) {
      std::ignore = symlink(ReadLink(source).c_str(), target.c_str());
    } else if (type != 0) {
      type == S_IFDIR ? mkdir(target.c_str(), 0)
                      : mknod(target.c_str(), S_IFREG, 0);
      Bind(PathOf(OpenHandle(source)), PathOf(OpenHandle(target)), MS_REC);
    }
  }
}

absl::Status CoverWithEmptyFolder(const Descriptor& real,
                                  const std::string& folder,
                                  const std::vector<std::string>& visible) {
  if (mount("drover", folder.c_str(), "tmpfs", kInertMount, "mode=755") != 0)
    return CannotProtect(folder);
  ShowNames(real, folder, visible);
  return MakeMountReadOnly(folder) ? absl::OkStatus() : CannotProtect(folder);
}

// The cover is a real folder, so that a socket that is made later appears in
// it, and so that what a job writes to a HOME there is kept.
absl::Status CoverDataFolder(const Descriptor& real, const std::string& folder,
                             const FilePlan& plan) {
  const std::vector<std::string>& visible = plan.data_folders.at(folder);
  const std::string cover =
      absl::StrCat(PathOf(real), "/", std::string(kConfinedFolderName));
  mkdir(cover.c_str(), S_IRWXU);
  if (FileTypeOf(cover) != S_IFDIR || !Bind(cover, folder))
    return CoverWithEmptyFolder(real, folder, visible);
  if (plan.writable_data_folders.contains(folder)) {
    ShowNames(real, folder, visible);
    return absl::OkStatus();
  }
  return MakeMountReadOnly(folder) ? absl::OkStatus() : CannotProtect(folder);
}

absl::Status CoverFolders(const FilePlan& plan) {
  FilePlan::Folders folders = plan.data_folders;
  folders.insert(plan.secret_folders.begin(), plan.secret_folders.end());
  std::error_code error;
  const std::string cwd = std::filesystem::current_path(error);
  bool covers_cwd = false;
  bool pinned = false;
  // Subfolders go first, so that they are shown with their covers on.
  for (auto entry = folders.rbegin(); entry != folders.rend(); ++entry) {
    const auto& [folder, visible] = *entry;
    const Descriptor real = OpenHandle(folder);
    if (!real.valid()) return CannotProtect(folder);
    if (!std::exchange(pinned, true))
      DROVER_RETURN_IF_ERROR(PinSteps(plan, folder));
    DROVER_RETURN_IF_ERROR(plan.data_folders.contains(folder)
                               ? CoverDataFolder(real, folder, plan)
                               : CoverWithEmptyFolder(real, folder, visible));
    covers_cwd |= !error && IsWithinFolder(cwd, folder);
  }
  // The working folder that this process has is still the one underneath.
  if (covers_cwd && chdir(cwd.c_str()) != 0) return CannotProtect(cwd);
  return absl::OkStatus();
}

bool WriteSetting(const char* file, const std::string& text) {
  const Descriptor out(open(file, O_WRONLY | O_CLOEXEC));
  return out.valid() && write(out.get(), text.data(), text.size()) > 0;
}

Descriptor OpenNamespace(pid_t pid, const char* kind) {
  return Descriptor(open(absl::StrCat(ProcessFolder(pid), "/ns/", kind).c_str(),
                         O_RDONLY | O_CLOEXEC));
}

bool HasDataFolderCovered(pid_t pid, const FilePlan& plan) {
  return std::ranges::any_of(plan.data_folders, [pid](const auto& entry) {
    return AreSameFile(
        absl::StrCat(ProcessFolder(pid), "/root", entry.first),
        absl::StrCat(entry.first, "/", std::string(kConfinedFolderName)));
  });
}

bool ProtectFilesInNamespace(const Descriptor& mounts, const FilePlan& plan) {
  const pid_t child = ForkAlone();
  if (child == 0) {
    // This fails, and is not needed, if the job has no user namespace.
    setns(ioctl(mounts.get(), NS_GET_USERNS), CLONE_NEWUSER);
    _exit(setns(mounts.get(), CLONE_NEWNS) == 0 && ProtectFiles(plan).ok()
              ? EXIT_SUCCESS
              : EXIT_FAILURE);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

absl::Status EnterNewUserNamespace() {
  const std::string uids = absl::StrCat(geteuid(), " ", geteuid(), " 1");
  const std::string gids = absl::StrCat(getegid(), " ", getegid(), " 1");
  if (unshare(CLONE_NEWUSER) == 0 && WriteSetting("/proc/self/uid_map", uids) &&
      WriteSetting("/proc/self/setgroups", "deny") &&
      WriteSetting("/proc/self/gid_map", gids))
    return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot make a user namespace");
}

absl::Status EnterUserNamespaceOf(pid_t pid) {
  const Descriptor users = OpenNamespace(pid, "user");
  if (IsMarkedAsConfined(pid) && setns(users.get(), CLONE_NEWUSER) == 0)
    return absl::OkStatus();
  return absl::FailedPreconditionError("cannot enter the job's user namespace");
}

absl::Status HideWithMounts(const FilePlan& plan) {
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0)
    return absl::ErrnoToStatus(errno, "cannot make a mount namespace");
  DROVER_RETURN_IF_ERROR(ProtectFiles(plan));
  DROVER_RETURN_IF_ERROR(CoverFolders(plan));
  // This keeps the job from raising its memory limit. There may be no cgroups.
  MakeMountReadOnly("/sys/fs/cgroup");
  // HideAgainFromRunningJobs has passed over this namespace until now.
  return ProtectFiles(plan);
}

absl::Status HideAgainFromRunningJobs(const FilePlan& plan) {
  std::set<std::string> seen = {ReadLink("/proc/self/ns/mnt")};
  int failures = 0;
  for (const pid_t pid : ListNumbered("/proc")) {
    if (!IsMarkedAsConfined(pid)) continue;
    const Descriptor mounts = OpenNamespace(pid, "mnt");
    const std::string name = ReadLink(PathOf(mounts));
    if (!mounts.valid() || seen.contains(name) ||
        !HasDataFolderCovered(pid, plan))
      continue;
    seen.insert(name);
    if (!ProtectFilesInNamespace(mounts, plan)) ++failures;
  }
  if (failures == 0) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("it failed in ", failures, " mount namespaces"));
}

pid_t ForkAlone() {
  return static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
}

}  // namespace drover::process
