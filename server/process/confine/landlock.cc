#include "server/process/confine/landlock.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/base/descriptor.h"
#include "client/base/status_macros.h"
#include "server/process/confine/files.h"

namespace drover::process {
namespace {

// The first ABI forbids every rename between folders. The second has the right
// kRefer for that, and the third can deny truncating.
constexpr int kAbiWithRefer = 2;
constexpr int kAbiWithTruncate = 3;
constexpr uint64_t kRefer = 1 << 13;
constexpr uint64_t kTruncate = 1 << 14;
constexpr uint64_t kRightsOfFirstAbi = kRefer - 1;
constexpr uint64_t kRightsOnFiles = LANDLOCK_ACCESS_FS_EXECUTE |
                                    LANDLOCK_ACCESS_FS_READ_FILE |
                                    LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate;

// Returns a negative number if there is no Landlock.
long LandlockAbi() {
  return syscall(SYS_landlock_create_ruleset, nullptr, 0,
                 LANDLOCK_CREATE_RULESET_VERSION);
}

// Denies the `handled` rights wherever they have not been allowed.
class Ruleset {
 public:
  explicit Ruleset(uint64_t handled) : handled_(handled) {
    ruleset_ = Descriptor(static_cast<int>(
        syscall(SYS_landlock_create_ruleset, &handled_, sizeof handled_, 0)));
  }

  // A path that cannot be opened stays denied.
  void Allow(const std::string& path, uint64_t rights = ~uint64_t{0}) {
    const Descriptor file = OpenHandle(path);
    // Finding out whether it is a folder could hang on a dead mount.
    if (file.valid() && !AddRule(file, rights))
      AddRule(file, rights & kRightsOnFiles);
  }

  absl::Status Enforce() {
    if (syscall(SYS_landlock_restrict_self, ruleset_.get(), 0) == 0)
      return absl::OkStatus();
    return absl::ErrnoToStatus(errno, "cannot use Landlock");
  }

 private:
  bool AddRule(const Descriptor& file, uint64_t rights) {
    const landlock_path_beneath_attr rule = {rights & handled_, file.get()};
    return syscall(SYS_landlock_add_rule, ruleset_.get(),
                   LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
  }

  const uint64_t handled_;
  Descriptor ruleset_;
};

// Refuses every way to truncate a file without opening it for writing, which an
// older Landlock would let through. Calls whose flags a filter cannot see, and
// those of 32-bit programs, appear not to exist.
absl::Status ForbidTruncatingByPath() {
#if defined(__x86_64__)
  constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#else
  constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#endif
  constexpr uint32_t kFirstX32Call = 1 << 30;
  std::vector<sock_filter> filter;
  const auto load = [&](size_t offset) {
    filter.push_back(
        {BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<uint32_t>(offset)});
  };
  const auto fail_if = [&](uint16_t test, uint32_t value, uint32_t error) {
    filter.push_back({static_cast<uint16_t>(BPF_JMP | test), 0, 1, value});
    filter.push_back({BPF_RET, 0, 0, SECCOMP_RET_ERRNO | error});
  };
  const auto check_flags = [&](uint32_t call, size_t argument) {
    constexpr uint8_t kLengthOfCheck = 6;
    load(offsetof(seccomp_data, nr));
    filter.push_back({BPF_JMP | BPF_JEQ, 0, kLengthOfCheck, call});
    load(offsetof(seccomp_data, args) + argument * sizeof(uint64_t));
    filter.push_back({BPF_ALU | BPF_AND, 0, 0, O_TRUNC | O_ACCMODE});
    fail_if(BPF_JEQ, O_TRUNC | O_RDONLY, EACCES);
    fail_if(BPF_JEQ, O_TRUNC | O_ACCMODE, EACCES);
  };
  load(offsetof(seccomp_data, arch));
  filter.push_back({BPF_JMP | BPF_JEQ, 1, 0, kArchitecture});
  filter.push_back({BPF_RET, 0, 0, SECCOMP_RET_ERRNO | ENOSYS});
  load(offsetof(seccomp_data, nr));
  fail_if(BPF_JGE, kFirstX32Call, ENOSYS);
  fail_if(BPF_JEQ, SYS_openat2, ENOSYS);
  fail_if(BPF_JEQ, SYS_io_uring_setup, ENOSYS);
  fail_if(BPF_JEQ, SYS_truncate, EACCES);
  check_flags(SYS_openat, 2);
#ifdef SYS_open
  check_flags(SYS_open, 1);
#endif
  filter.push_back({BPF_RET, 0, 0, SECCOMP_RET_ALLOW});
  const sock_fprog program = {static_cast<uint16_t>(filter.size()),
                              filter.data()};
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0)
    return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot use seccomp");
}

// Returns the names to allow in a folder that is on the way to a protected
// path.
std::vector<std::string> NamesToAllowIn(const std::string& folder,
                                        const FilePlan& plan) {
  const auto data_folder = plan.data_folders.find(folder);
  if (data_folder != plan.data_folders.end()) return data_folder->second;
  std::vector<std::string> names = NamesIn(folder);
  // Kubernetes keeps a secret's earlier and next versions under such names.
  std::erase_if(names,
                [](const std::string& name) { return name.starts_with(".."); });
  return names;
}

// Returns whether a folder lies in the hidden part of a data folder.
bool IsInHiddenPart(std::string folder, const FilePlan& plan) {
  for (; folder != "/"; folder = ParentOf(folder)) {
    const auto parent = plan.data_folders.find(ParentOf(folder));
    if (parent != plan.data_folders.end() &&
        std::ranges::count(parent->second,
                           folder.substr(folder.rfind('/') + 1)) == 0)
      return true;
  }
  return false;
}

}  // namespace

bool CanIsolateWithLandlock() { return LandlockAbi() >= kAbiWithRefer; }

absl::Status IsolateWithLandlock() {
  if (!CanIsolateWithLandlock()) return absl::OkStatus();
  Ruleset ruleset(kRefer);
  ruleset.Allow("/");
  return ruleset.Enforce();
}

absl::Status HideWithLandlock(const FilePlan& plan) {
  const long abi = LandlockAbi();
  if (abi < 0) return absl::ErrnoToStatus(errno, "cannot use Landlock");
  Ruleset ruleset(kRightsOfFirstAbi | (abi >= kAbiWithRefer ? kRefer : 0) |
                  (abi >= kAbiWithTruncate ? kTruncate : 0));
  std::set<std::string> closed = {"/"};
  for (const std::string& step : plan.steps) closed.insert(ParentOf(step));
  for (const auto& [folder, visible] : plan.data_folders) closed.insert(folder);
  ruleset.Allow("/", LANDLOCK_ACCESS_FS_READ_DIR);
  for (const std::string& folder : closed) {
    if (IsInHiddenPart(folder, plan)) continue;
    for (const std::string& name : NamesToAllowIn(folder, plan)) {
      const std::string path =
          absl::StrCat(folder == "/" ? "" : folder, "/", name);
      if (closed.contains(path) || plan.hidden_files.contains(path)) continue;
      plan.read_only_files.contains(path)
          ? ruleset.Allow(path, LANDLOCK_ACCESS_FS_READ_FILE)
          : ruleset.Allow(path);
    }
  }
  DROVER_RETURN_IF_ERROR(ruleset.Enforce());
  return abi >= kAbiWithTruncate ? absl::OkStatus() : ForbidTruncatingByPath();
}

}  // namespace drover::process
