#include "server/process/confine/apply_rights.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <set>
#include <tuple>

#include "client/base/descriptor.h"
#include "client/base/status_macros.h"
#include "server/process/confine/account.h"
#include "server/process/confine/file_plan.h"
#include "server/process/confine/landlock.h"
#include "server/process/confine/mark.h"
#include "server/process/confine/mount_namespace.h"
#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

// Opening /dev/stdout checks the owner of the pipe, as it does that of a file.
void GivePipesTo(const Account& user) {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (LinkedInode(DescriptorLink("/proc/self", fd), "pipe"))
      std::ignore = fchown(fd, user.uid, user.gid);
  }
}

absl::Status HideFiles(const Rights& rights, const FilePlan& plan) {
  // Landlock would keep a tool from the job that it is to read.
  const bool inspects = rights.purpose == Rights::Purpose::kInspect;
  switch (rights.confinement) {
    case Confinement::kUserNamespace:
      DROVER_RETURN_IF_ERROR(inspects ? EnterUserNamespaceOf(rights.inspected)
                                      : EnterNewUserNamespace());
      DROVER_RETURN_IF_ERROR(HideWithMounts(plan));
      DROVER_RETURN_IF_ERROR(DropCapabilitiesUnlessRoot());
      break;
    case Confinement::kMountNamespace:
      DROVER_RETURN_IF_ERROR(HideWithMounts(plan));
      break;
    case Confinement::kLandlock:
      return HideWithLandlock(plan);
    case Confinement::kOtherUser:
      break;
    case Confinement::kNone:
    case Confinement::kMarkOnly:
      return absl::OkStatus();
  }
  return inspects ? absl::OkStatus() : IsolateWithLandlock();
}

bool CanOpenFile(const std::string& path, int mode) {
  const Descriptor file(open(path.c_str(), mode | O_NONBLOCK | O_CLOEXEC));
  struct stat status = {};
  return fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode);
}

// File modes may let another user in, and a Landlock rule for a hard link or a
// bind mount goes for the original too.
absl::Status CheckOutOfReach(const FilePlan& plan) {
  std::set<std::string> hidden = plan.hidden_files;
  hidden.insert(plan.data_files.begin(), plan.data_files.end());
  for (const std::string& file : hidden) {
    if (CanOpenFile(file, O_RDONLY) || CanOpenFile(file, O_WRONLY))
      return absl::PermissionDeniedError("a confined job could open " + file);
  }
  for (const std::string& file : plan.read_only_files) {
    if (CanOpenFile(file, O_WRONLY))
      return absl::PermissionDeniedError("a confined job could change " + file);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ApplyRights(const Rights& rights, const std::string& cwd) {
  const Confinement confinement = rights.confinement;
  const FilePlan plan = PlanFiles(rights.paths, cwd);
  if (rights.purpose == Rights::Purpose::kHideAgain)
    return HideAgainFromRunningJobs(plan);
  if (rights.user && rights.user->uid != geteuid()) GivePipesTo(*rights.user);
  if (confinement != Confinement::kNone) {
    if (!MarkAsConfined() || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
      return absl::ErrnoToStatus(errno, "cannot mark it as confined");
    DROVER_RETURN_IF_ERROR(HideFiles(rights, plan));
    DROVER_RETURN_IF_ERROR(DropUnsafeCapabilities());
  }
  if (rights.user) DROVER_RETURN_IF_ERROR(BecomeUser(*rights.user));
  if (confinement == Confinement::kLandlock ||
      confinement == Confinement::kOtherUser)
    return CheckOutOfReach(plan);
  return absl::OkStatus();
}

bool IsTempFolderClosed(const Rights& rights, const char* temp_folder) {
  if (rights.confinement != Confinement::kLandlock) return false;
  const Descriptor file(open(temp_folder == nullptr ? "/tmp" : temp_folder,
                             O_TMPFILE | O_RDWR | O_CLOEXEC,
                             S_IRUSR | S_IWUSR));
  return !file.valid() && errno == EACCES;
}

// The server's own user is safe from a confined job by its user namespace, its
// lack of capabilities or Landlock. Between jobs of another user, there is only
// Landlock.
bool MayBeTraced(const Rights& rights) {
  return !rights.user || CanIsolateWithLandlock();
}

}  // namespace drover::process
