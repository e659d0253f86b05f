#include "server/daemon/job_confinement.h"

#include <map>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "server/daemon/protected_paths.h"
#include "server/log/log.h"
#include "server/process/confine/account.h"
#include "server/process/confine/scratch_folder.h"

namespace drover {
namespace {

// Returns each `run_as` by its task's name. The server's has an empty name.
std::map<std::string, std::string> RunAsSettings(const Settings& settings) {
  std::map<std::string, std::string> users;
  if (!settings.run_as.empty()) users[""] = settings.run_as;
  for (const auto& [name, task] : settings.templates) {
    if (!task.run_as.empty()) users[name] = task.run_as;
  }
  return users;
}

absl::Status RunAsError(const std::string& task, const std::string& user,
                        const absl::Status& cause) {
  if (cause.ok()) return cause;
  return config::Invalid(absl::StrCat(task.empty() ? "" : "task " + task + ": ",
                                      "run_as ", user, ": ", cause.message()));
}

// The thread is not waited for, because a large folder takes long to remove.
void RemoveAbandonedScratchFoldersInBackground() {
  try {
    std::thread(process::RemoveAbandonedScratchFolders).detach();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The next start removes them.
  }
}

}  // namespace

JobConfinement::JobConfinement(std::shared_ptr<process::Launcher> launcher,
                               const Settings& settings)
    : launcher_(std::move(launcher)), fixed_(settings.fixed) {
  const process::ProtectedPaths paths = ProtectedPathsOf(settings);
  found_ = process::FindConfinement(*launcher_, paths);
  LogWhatWasFound(settings);
  const bool uses_mounts =
      found_.confinement == process::Confinement::kMountNamespace ||
      found_.confinement == process::Confinement::kUserNamespace;
  if (uses_mounts &&
      !(paths.hidden_files.empty() && paths.read_only_files.empty()))
    rotation_watcher_ = std::make_unique<RotationWatcher>(launcher_, paths);
  RemoveAbandonedScratchFoldersInBackground();
}

void JobConfinement::LogWhatWasFound(const Settings& settings) const {
  if (found_.confinement == process::Confinement::kLandlock) {
    Log(LogLevel::kInfo, "confining jobs with Landlock",
        {{"why", found_.reasons}});
  }
  // Without a port or a master, every job comes from an admin.
  if (found_.confinement != process::Confinement::kNone ||
      !settings.run_as.empty() ||
      (fixed_.role == Role::kMaster && !fixed_.listen))
    return;
  Log(LogLevel::kWarn,
      settings.allow_unconfined
          ? "cannot confine jobs, so any job can read this process's secrets"
          : "cannot confine jobs, so only admins' commands run here; set "
            "run_as or allow_unconfined",
      {{"why", found_.reasons}});
}

absl::StatusOr<JobRights> JobConfinement::RightsFor(Settings settings) const {
  settings.fixed = fixed_;
  JobRights rights = {.available = found_.confinement,
                      .allow_unconfined = settings.allow_unconfined,
                      .paths = ProtectedPathsOf(settings)};
  for (const auto& [task, user] : RunAsSettings(settings)) {
    const absl::StatusOr<process::Account> account = process::FindAccount(user);
    DROVER_RETURN_IF_ERROR(RunAsError(task, user, account.status()));
    const process::Rights probe = {.purpose = process::Rights::Purpose::kProbe,
                                   .user = *account};
    DROVER_RETURN_IF_ERROR(
        RunAsError(task, user, process::RunWithoutProgram(*launcher_, probe)));
    if (task.empty()) {
      rights.user = *account;
    } else {
      rights.task_users[task] = *account;
    }
  }
  return rights;
}

absl::Status CheckRunAs(const Settings& settings, bool must_be_able) {
  for (const auto& [task, user] : RunAsSettings(settings)) {
    const absl::StatusOr<process::Account> account = process::FindAccount(user);
    DROVER_RETURN_IF_ERROR(RunAsError(task, user, account.status()));
    if (!must_be_able) continue;
    DROVER_RETURN_IF_ERROR(
        RunAsError(task, user, process::CheckCanBecome(*account)));
  }
  return absl::OkStatus();
}

}  // namespace drover
