#include "client/cli/input/shell_context.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <system_error>

namespace drover::cli {
namespace {

// Each descriptor that gRPC opens either is close-on-exec or has another file
// type, so it is not taken for an inherited one.
bool WasInherited(int fd) {
  struct stat file{};
  return fcntl(fd, F_GETFD) == 0 && fstat(fd, &file) == 0 &&
         (S_ISFIFO(file.st_mode) || S_ISREG(file.st_mode) ||
          S_ISCHR(file.st_mode) || S_ISDIR(file.st_mode));
}

long IoPriorityOf(pid_t pid) {
  constexpr int kOfOneProcess = 1;  // IOPRIO_WHO_PROCESS
  return syscall(SYS_ioprio_get, kOfOneProcess, pid);
}

}  // namespace

ShellContext ShellContext::OfThisProcess() {
  std::error_code removed;
  ShellContext caller{.cwd = std::filesystem::current_path(removed)};
  v1::Command& settings = caller.settings;
  settings.set_umask(umask(0777));
  umask(settings.umask());
  settings.set_nice(getpriority(PRIO_PROCESS, 0));
  // A ProcessLimit::Kind is Linux's RLIMIT_ number plus one.
  for (int kind = 1; kind <= v1::ProcessLimit::Kind_MAX; ++kind) {
    rlimit own{};
    if (getrlimit(static_cast<__rlimit_resource>(kind - 1), &own) != 0)
      continue;
    v1::ProcessLimit& limit = *settings.add_limits();
    limit.set_kind(static_cast<v1::ProcessLimit::Kind>(kind));
    if (own.rlim_cur != RLIM_INFINITY) limit.set_soft(own.rlim_cur);
    if (own.rlim_max != RLIM_INFINITY) limit.set_hard(own.rlim_max);
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    caller.environment.emplace_back(*entry);
  }
  return caller;
}

absl::Status RejectInheritedDescriptor(std::string_view word) {
  for (const std::string_view folder : {"/dev/fd/", "/proc/self/fd/"}) {
    for (size_t at = word.find(folder); at != word.npos;
         at = word.find(folder, at + 1)) {
      int fd = 0;
      const char* end = std::from_chars(&word[at] + folder.size(),
                                        word.data() + word.size(), fd)
                            .ptr;
      if (fd <= STDERR_FILENO || !WasInherited(fd)) continue;
      return absl::InvalidArgumentError(
          std::string(&word[at], end) +
          " is one of your shell's descriptors, which the job cannot reach; "
          "put the redirection inside the job, as in --shell -- 'diff <(sort "
          "a) b', or use a file");
    }
  }
  return absl::OkStatus();
}

// A wrapper changes a setting and then calls exec, so the parent process still
// has the original setting to compare with.
std::vector<std::string> FindIneffectiveWrappers() {
  std::vector<std::string> wrappers;
  const pid_t parent = getppid();
  cpu_set_t own;
  cpu_set_t before;
  if (sched_getaffinity(0, sizeof own, &own) == 0 &&
      sched_getaffinity(parent, sizeof before, &before) == 0 &&
      CPU_COUNT(&own) < CPU_COUNT(&before)) {
    wrappers.emplace_back("taskset");
  }
  // By default a process's I/O priority follows its niceness, so a difference
  // proves ionice only if the niceness is the same.
  if (const long priority = IoPriorityOf(parent);
      priority >= 0 && priority != IoPriorityOf(0) &&
      getpriority(PRIO_PROCESS, parent) == getpriority(PRIO_PROCESS, 0)) {
    wrappers.emplace_back("ionice");
  }
  if (const int policy = sched_getscheduler(parent);
      policy >= 0 && policy != sched_getscheduler(0)) {
    wrappers.emplace_back("chrt");
  }
  return wrappers;
}

}  // namespace drover::cli
