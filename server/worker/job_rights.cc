#include "server/worker/job_rights.h"

#include <unistd.h>

namespace drover {

const process::Account* JobRights::UserFor(const std::string& task) const {
  const auto found = task_users.find(task);
  if (found != task_users.end()) return &found->second;
  return user ? &*user : nullptr;
}

process::Confinement JobRights::ConfinementFor(const std::string& task) const {
  using enum process::Confinement;
  const process::Account* account = UserFor(task);
  const bool is_other = account != nullptr && account->uid != geteuid();
  // A user namespace has no user but the one that made it.
  if (available != kNone && !(available == kUserNamespace && is_other))
    return available;
  if (is_other && account->uid != 0) return kOtherUser;
  return allow_unconfined ? kMarkOnly : kNone;
}

absl::StatusOr<std::shared_ptr<const process::Rights>> JobRights::For(
    const v1::Assignment& assignment) const {
  const std::string& task = assignment.task().name();
  const process::Account* account = UserFor(task);
  if (account == nullptr && !assignment.confined()) return nullptr;
  auto rights = std::make_shared<process::Rights>();
  if (account != nullptr) rights->user = *account;
  if (!assignment.confined()) return rights;
  rights->confinement = ConfinementFor(task);
  rights->paths = paths;
  if (rights->confinement != process::Confinement::kNone) return rights;
  return absl::FailedPreconditionError(
      "this worker cannot confine jobs (allow_unconfined)");
}

v1::Worker::Confinement JobRights::Describe() const {
  switch (ConfinementFor("")) {
    case process::Confinement::kMountNamespace:
    case process::Confinement::kUserNamespace:
      return v1::Worker::MOUNT_NAMESPACE;
    case process::Confinement::kLandlock:
      return v1::Worker::LANDLOCK;
    case process::Confinement::kOtherUser:
      return v1::Worker::OTHER_USER;
    case process::Confinement::kMarkOnly:
      return v1::Worker::WAIVED;
    case process::Confinement::kNone:
      break;
  }
  return v1::Worker::CONFINEMENT_UNSPECIFIED;
}

}  // namespace drover
