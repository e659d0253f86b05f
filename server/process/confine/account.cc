#include "server/process/confine/account.h"

#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "absl/strings/numbers.h"
#include "client/base/status_macros.h"

namespace drover::process {
namespace {

constexpr uint64_t CapabilityMask(std::initializer_list<int> capabilities) {
  uint64_t mask = 0;
  for (const int capability : capabilities) mask |= uint64_t{1} << capability;
  return mask;
}

constexpr uint64_t kNeededForOtherUsers =
    CapabilityMask({CAP_SETUID, CAP_SETGID, CAP_KILL, CAP_CHOWN,
                    CAP_DAC_OVERRIDE, CAP_FOWNER});

constexpr uint64_t kSafeCapabilities =
    kNeededForOtherUsers |
    CapabilityMask({CAP_FSETID, CAP_NET_BIND_SERVICE, CAP_NET_RAW, CAP_IPC_LOCK,
                    CAP_SYS_CHROOT, CAP_SYS_NICE, CAP_AUDIT_WRITE});

// The kernel passes each set as two halves.
using CapabilitySets =
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3>;

bool CallWithCapabilities(long call, CapabilitySets& sets) {
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  return syscall(call, &header, sets.data()) == 0;
}

absl::Status KeepOnlyCapabilities(uint64_t kept) {
  CapabilitySets sets = {};
  CallWithCapabilities(SYS_capget, sets);
  for (__user_cap_data_struct& half : sets) {
    half.effective &= static_cast<uint32_t>(kept);
    half.permitted &= static_cast<uint32_t>(kept);
    half.inheritable &= static_cast<uint32_t>(kept);
    kept >>= 32;
  }
  if (CallWithCapabilities(SYS_capset, sets)) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot give up capabilities");
}

}  // namespace

absl::StatusOr<Account> FindAccount(const std::string& user) {
  std::vector<char> text(size_t{64} << 10);
  passwd entry = {};
  passwd* found = nullptr;
  getpwnam_r(user.c_str(), &entry, text.data(), text.size(), &found);
  if (found == nullptr) {
    uid_t uid = 0;
    // To setresuid, the largest uid means no change.
    if (!absl::SimpleAtoi(user, &uid) || uid == static_cast<uid_t>(-1))
      return absl::InvalidArgumentError("there is no such user");
    getpwuid_r(uid, &entry, text.data(), text.size(), &found);
    if (found == nullptr)
      return Account{std::to_string(uid), "/", uid, uid, {uid}};
  }
  Account account = {entry.pw_name, entry.pw_dir, entry.pw_uid, entry.pw_gid};
  std::vector<gid_t> groups(NGROUPS_MAX);
  int count = NGROUPS_MAX;
  if (getgrouplist(entry.pw_name, entry.pw_gid, groups.data(), &count) < 0)
    return absl::InvalidArgumentError("the user is in too many groups");
  account.groups.assign(groups.begin(), groups.begin() + count);
  return account;
}

absl::Status CheckCanBecome(const Account& user) {
  if (user.uid == geteuid()) return absl::OkStatus();
  CapabilitySets sets = {};
  CallWithCapabilities(SYS_capget, sets);
  if ((sets[0].effective & kNeededForOtherUsers) != kNeededForOtherUsers) {
    return absl::PermissionDeniedError(
        "to change users, droverd must be root, with CAP_SETUID, SETGID, KILL, "
        "CHOWN, DAC_OVERRIDE and FOWNER");
  }
  return absl::OkStatus();
}

absl::Status BecomeUser(const Account& user) {
  if (user.uid == geteuid()) return absl::OkStatus();
  DROVER_RETURN_IF_ERROR(CheckCanBecome(user));
  if (syscall(SYS_setgroups, user.groups.size(), user.groups.data()) != 0 ||
      syscall(SYS_setresgid, user.gid, user.gid, user.gid) != 0 ||
      syscall(SYS_setresuid, user.uid, user.uid, user.uid) != 0) {
    return absl::ErrnoToStatus(errno, "cannot change users");
  }
  // The kernel clears them by itself only on a change from root.
  return DropCapabilitiesUnlessRoot();
}

absl::Status DropUnsafeCapabilities() {
  // This fails without CAP_SETPCAP. no_new_privs then keeps an exec from
  // bringing them back.
  for (int capability = 0; capability < 64; ++capability) {
    if ((kSafeCapabilities >> capability & 1) == 0)
      prctl(PR_CAPBSET_DROP, capability, 0, 0, 0);
  }
  return KeepOnlyCapabilities(kSafeCapabilities);
}

absl::Status DropCapabilitiesUnlessRoot() {
  return geteuid() == 0 ? absl::OkStatus() : KeepOnlyCapabilities(0);
}

}  // namespace drover::process
