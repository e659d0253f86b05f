#include "server/process/launch/spawner.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/process/confine/apply_rights.h"
#include "server/process/confine/mount_namespace.h"

// This is the C library's clone() under a name that sanitizers do not
// intercept. They treat every clone as a fork, and would corrupt the memory
// that this child shares with the helper.
extern "C" int __clone(int (*body)(void*), void* stack, int flags,
                       void* argument, ...);

namespace drover::process {

// Everything that the child needs between clone and exec. The helper prepares
// it in advance, because the child may not allocate.
struct Spawner::Plan {
  struct Limit {
    int resource;
    rlimit value;
  };

  alignas(16) char stack[16 << 10];
  int stdio[3];
  pid_t helper;
  // The process whose descendants may trace the command, or 0.
  pid_t tracer;
  const char* name;
  // The cgroup.procs file of the cgroup to enter, or empty.
  const char* cgroup_procs;
  const char* cwd;
  const char* stdout_file;
  const char* stderr_file;
  // Negative to leave the umask as it is.
  int umask;
  bool sets_nice;
  int nice;
  int limit_count;
  Limit limits[RLIM_NLIMITS];
  // The paths of bash, which are tried before `paths`. The list is empty unless
  // the command prefers bash.
  const char* const* bash_paths;
  const char* const* bash_argv;
  const char* const* paths;
  // argv[-1] is spare, for ExecuteAsScript to put the shell in.
  const char** argv;
  const char* const* env;
  // The child writes these if it fails.
  SpawnStep failed_step;
  int error;
  char program_start[kProgramStartBytes];
};

namespace {

constexpr char kDefaultPath[] = "/usr/local/bin:/usr/bin:/bin";
// A helper's descriptors are all below this.
constexpr int kDescriptorCeiling = 64;
constexpr uint64_t kNoSignals = 0;
constexpr int kSpawnFailedExitCode = 127;

// Marks the functions that the child runs between clone and exec. The child
// runs at the same time as the helper, in the helper's memory and with its
// thread-local storage. So these functions may not allocate, call the C library
// (which would set the helper's errno) or call a sanitizer's runtime. They make
// system calls only through RawSyscall.
#define DROVER_NO_SANITIZE \
  __attribute__((no_sanitize("address", "thread", "undefined")))

// Makes a system call without the C library. Returns its result, or the negated
// errno.
template <typename A = long, typename B = long, typename C = long>
DROVER_NO_SANITIZE long RawSyscall(long number, A a = 0, B b = 0, C c = 0,
                                   long d = 0) {
#if defined(__x86_64__)
  register long r10 asm("r10") = d;
  asm volatile("syscall"
               : "+a"(number)
               : "D"((long)a), "S"((long)b), "d"((long)c), "r"(r10)
               : "rcx", "r11", "memory");
  return number;
#elif defined(__aarch64__)
  register long x8 asm("x8") = number;
  register long x0 asm("x0") = (long)a;
  register long x1 asm("x1") = (long)b;
  register long x2 asm("x2") = (long)c;
  register long x3 asm("x3") = d;
  asm volatile("svc 0"
               : "+r"(x0)
               : "r"(x8), "r"(x1), "r"(x2), "r"(x3)
               : "memory");
  return x0;
#else
#error "Drover runs on x86-64 and arm64"
#endif
}

// Records a failed step for the helper, and returns the child's exit code.
DROVER_NO_SANITIZE int Fail(Spawner::Plan* plan, SpawnStep step, long result) {
  plan->failed_step = step;
  plan->error = static_cast<int>(-result);
  return kSpawnFailedExitCode;
}

// Opens the file as descriptor `fd`, as a shell's `> FILE` does. If standard
// output already goes to that file, the two descriptors share one position, so
// that neither overwrites the other's output.
DROVER_NO_SANITIZE long Redirect(const char* path, int fd) {
  long file = RawSyscall(SYS_openat, AT_FDCWD, path,
                         O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (file < 0) return file;
  struct stat own;
  struct stat out;
  if (fd != STDOUT_FILENO && RawSyscall(SYS_fstat, file, &own) == 0 &&
      RawSyscall(SYS_fstat, STDOUT_FILENO, &out) == 0 &&
      // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult)
      own.st_dev == out.st_dev && own.st_ino == out.st_ino) {
    file = STDOUT_FILENO;
  }
  return RawSyscall(SYS_dup3, file, fd);
}

// Moves this process into a cgroup. Returns the negated errno if it cannot.
DROVER_NO_SANITIZE long EnterCgroup(const char* procs_file) {
  const long file =
      RawSyscall(SYS_openat, AT_FDCWD, procs_file, O_WRONLY | O_CLOEXEC);
  if (file < 0) return file;
  const long result = RawSyscall(SYS_write, file, "0", 1);
  RawSyscall(SYS_close, file);
  return result;
}

// Sets a resource limit. If that is refused, it keeps the current hard limit
// and sets the soft limit as near to the wanted one as that allows.
DROVER_NO_SANITIZE void SetLimit(int resource, rlimit* wanted) {
  if (RawSyscall(SYS_prlimit64, 0, resource, wanted) == 0) return;
  const rlim_t soft = wanted->rlim_cur;
  RawSyscall(SYS_prlimit64, 0, resource, 0, reinterpret_cast<long>(wanted));
  wanted->rlim_cur = soft < wanted->rlim_max ? soft : wanted->rlim_max;
  RawSyscall(SYS_prlimit64, 0, resource, wanted);
}

// Reads the file's first bytes into the plan. Returns their number, or the
// negated errno.
DROVER_NO_SANITIZE long ReadProgramStart(Spawner::Plan* plan,
                                         const char* path) {
  const long file =
      RawSyscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return file;
  const long size = RawSyscall(SYS_read, file, plan->program_start,
                               sizeof plan->program_start);
  RawSyscall(SYS_close, file);
  return size;
}

// Runs a text file that has no #! line with /bin/sh, as a shell does. It
// returns only if the file is not text or the exec fails.
DROVER_NO_SANITIZE void ExecuteAsScript(Spawner::Plan* plan, const char* path) {
  const long size = ReadProgramStart(plan, path);
  if (size < 0) return;
  for (long i = 0; i < size; ++i) {
    if (plan->program_start[i] == '\0') return;
  }
  plan->argv[-1] = "/bin/sh";
  plan->argv[0] = path;
  RawSyscall(SYS_execve, plan->argv[-1], plan->argv - 1, plan->env);
}

// Tries to exec each candidate path in turn. It returns only if all fail.
DROVER_NO_SANITIZE int Execute(Spawner::Plan* plan) {
  for (const char* const* path = plan->bash_paths; *path != nullptr; ++path)
    RawSyscall(SYS_execve, *path, plan->bash_argv, plan->env);
  // As in execvp, EACCES is reported only if no later candidate works.
  long error = -ENOENT;
  for (const char* const* path = plan->paths; *path != nullptr; ++path) {
    const long result = RawSyscall(SYS_execve, *path, plan->argv, plan->env);
    if (result == -ENOENT || result == -ENOTDIR) continue;
    if (result == -ENOEXEC) ExecuteAsScript(plan, *path);
    error = result;
    if (result != -EACCES) break;
  }
  // ENOENT for a file that exists means that its interpreter is missing.
  for (const char* const* path = plan->paths;
       error == -ENOENT && *path != nullptr; ++path) {
    if (ReadProgramStart(plan, *path) >= 0)
      return Fail(plan, SpawnStep::kFindInterpreter, error);
  }
  return Fail(plan, SpawnStep::kExecute, error);
}

// Makes the child die with the helper. Returns false if that has died already.
DROVER_NO_SANITIZE bool TieToHelper(const Spawner::Plan* plan) {
  RawSyscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  return RawSyscall(SYS_getppid) == plan->helper;
}

// Does the steps that need the helper's rights. Returns 0 or an exit code.
DROVER_NO_SANITIZE int SeparateFromHelper(Spawner::Plan* plan) {
  if (!TieToHelper(plan)) return kSpawnFailedExitCode;
  RawSyscall(SYS_prctl, PR_SET_NAME, plan->name);
  RawSyscall(SYS_setsid);
  for (int fd = 0; fd < 3; ++fd) {
    const long result = RawSyscall(SYS_dup3, plan->stdio[fd], fd);
    if (result < 0) return Fail(plan, SpawnStep::kSetUp, result);
  }
  // Close the other descriptors now and not at the exec, so that a spawn that
  // hangs does not hold the helper's socket and lock.
  if (RawSyscall(SYS_close_range, 3, ~0U) < 0) {
    for (int fd = 3; fd < kDescriptorCeiling; ++fd) RawSyscall(SYS_close, fd);
  }
  RawSyscall(SYS_rt_sigprocmask, SIG_SETMASK, &kNoSignals, 0,
             sizeof kNoSignals);
  if (plan->cgroup_procs[0] != '\0') {
    const long result = EnterCgroup(plan->cgroup_procs);
    if (result < 0) return Fail(plan, SpawnStep::kEnterCgroup, result);
  }
  return 0;
}

// Does the steps that must have only the command's rights. It returns an exit
// code only if the spawn fails.
DROVER_NO_SANITIZE int SetUpAndExecute(Spawner::Plan* plan) {
  // Under Yama only ancestors may read a process's memory. py-spy is started by
  // another helper, so all of the zygote's descendants are let in.
  if (plan->tracer != 0) RawSyscall(SYS_prctl, PR_SET_PTRACER, plan->tracer);
  if (plan->cwd[0] != '\0') {
    const long result = RawSyscall(SYS_chdir, plan->cwd);
    if (result < 0) return Fail(plan, SpawnStep::kEnterFolder, result);
  }
  if (plan->umask >= 0) RawSyscall(SYS_umask, plan->umask);
  if (plan->stdout_file[0] != '\0') {
    const long result = Redirect(plan->stdout_file, STDOUT_FILENO);
    if (result < 0) return Fail(plan, SpawnStep::kOpenStdout, result);
  }
  if (plan->stderr_file[0] != '\0') {
    const long result = Redirect(plan->stderr_file, STDERR_FILENO);
    if (result < 0) return Fail(plan, SpawnStep::kOpenStderr, result);
  }
  for (int i = 0; i < plan->limit_count; ++i)
    SetLimit(plan->limits[i].resource, &plan->limits[i].value);
  // If this is refused, the current niceness is the nearest that is allowed.
  if (plan->sets_nice) RawSyscall(SYS_setpriority, PRIO_PROCESS, 0, plan->nice);
  return Execute(plan);
}

// The main function of a child that has the helper's rights.
DROVER_NO_SANITIZE int BecomeCommand(void* argument) {
  auto* plan = static_cast<Spawner::Plan*>(argument);
  const int code = SeparateFromHelper(plan);
  return code != 0 ? code : SetUpAndExecute(plan);
}

// Records a message for the helper. If it is too long, its middle is left out.
int FailToApplyRights(Spawner::Plan* plan, std::string message) {
  if (message.size() > kProgramStartBytes) {
    constexpr size_t kKeptAtStart = 40;
    message.replace(kKeptAtStart, message.size() - kProgramStartBytes + 3,
                    "...");
  }
  message.copy(plan->program_start, kProgramStartBytes);
  return Fail(plan, SpawnStep::kApplyRights, 0);
}

// The main function of a child with rights of its own. It has a copy of the
// helper's memory, so it may call anything.
int BecomeCommandWithRights(Spawner::Plan* plan, DecodedCommand& command) {
  if (const int code = SeparateFromHelper(plan)) return code;
  const Rights& rights = *command.rights;
  if (const absl::Status status = ApplyRights(rights, command.cwd);
      !status.ok())
    return FailToApplyRights(plan, std::string(status.message()));
  if (rights.purpose == Rights::Purpose::kProbe ||
      rights.purpose == Rights::Purpose::kHideAgain)
    return 0;
  // A change of user undoes the tie.
  if (!TieToHelper(plan)) return kSpawnFailedExitCode;
  std::string temp_variable;
  command.env.pop_back();
  const char* const scratch = command.FindVariable(kScratchVariablePrefix);
  if (scratch != nullptr &&
      IsTempFolderClosed(rights, command.FindVariable("TMPDIR="))) {
    temp_variable = absl::StrCat("TMPDIR=", scratch);
    command.SetVariable(temp_variable.c_str());
  }
  command.env.push_back(nullptr);
  plan->env = command.env.data();
  return SetUpAndExecute(plan);
}

void CopySettings(const ProcessSettings& settings, Spawner::Plan& plan) {
  plan.umask = settings.umask ? static_cast<int>(*settings.umask) : -1;
  plan.sets_nice = settings.nice.has_value();
  plan.nice = settings.nice.value_or(0);
  plan.limit_count = 0;
  for (int resource = 0; resource < RLIM_NLIMITS; ++resource) {
    if (const std::optional<rlimit>& limit = settings.limits.at(resource))
      plan.limits[plan.limit_count++] = {resource, *limit};
  }
}

// Returns the paths at which to look for `program`, in the order of the
// command's PATH.
std::vector<std::string> CandidatePaths(const char* program,
                                        const DecodedCommand& command) {
  if (std::strchr(program, '/') != nullptr) return {program};
  const char* path = command.FindVariable("PATH=");
  if (path == nullptr) path = kDefaultPath;
  std::vector<std::string> candidates;
  for (const absl::string_view folder : absl::StrSplit(path, ':'))
    candidates.push_back(
        absl::StrCat(folder.empty() ? "." : folder, "/", program));
  return candidates;
}

}  // namespace

void Spawner::Program::Set(std::vector<std::string> files,
                           std::vector<const char*> arguments) {
  paths = std::move(files);
  path_pointers.clear();
  for (const std::string& path : paths) path_pointers.push_back(path.c_str());
  path_pointers.push_back(nullptr);
  argv = std::move(arguments);
  argv.insert(argv.begin(), nullptr);
  argv.push_back(nullptr);
}

Spawner::Spawner() {
  // The mapping is shared, so that the child can report a failure even when it
  // was cloned without CLONE_VM.
  void* memory = mmap(nullptr, sizeof(Plan), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  plan_ = memory == MAP_FAILED ? nullptr : static_cast<Plan*>(memory);
}

Spawner::~Spawner() {
  if (plan_ != nullptr) munmap(plan_, sizeof(Plan));
}

pid_t Spawner::Start(DecodedCommand command, std::array<int, 3> stdio) {
  if (plan_ == nullptr) {
    errno = ENOMEM;
    return -1;
  }
  command_ = std::move(command);
  program_.Set(CandidatePaths(command_.argv[0], command_), command_.argv);
  bash_.Set({}, {});
  if (command_.prefer_bash) {
    std::vector<std::string> files = CandidatePaths("bash", command_);
    files.emplace_back("/bin/bash");
    // Without --norc, bash reads ~/.bashrc if its input is a socket.
    std::vector<const char*> argv = {"bash", "--norc"};
    argv.insert(argv.end(), command_.argv.begin() + 1, command_.argv.end());
    bash_.Set(std::move(files), std::move(argv));
  }
  command_.env.push_back(nullptr);
  cgroup_procs_ = command_.cgroup;
  if (!cgroup_procs_.empty()) cgroup_procs_ += "/cgroup.procs";

  std::memcpy(plan_->stdio, stdio.data(), sizeof plan_->stdio);
  std::memset(plan_->program_start, 0, sizeof plan_->program_start);
  CopySettings(command_.settings, *plan_);
  plan_->helper = getpid();
  const std::optional<Rights>& rights = command_.rights;
  plan_->tracer = !rights || MayBeTraced(*rights) ? getppid() : 0;
  plan_->name = std::strrchr(program_.path_pointers[0], '/') + 1;
  plan_->cgroup_procs = cgroup_procs_.c_str();
  plan_->cwd = command_.cwd;
  plan_->stdout_file = command_.stdout_file;
  plan_->stderr_file = command_.stderr_file;
  plan_->bash_paths = bash_.path_pointers.data();
  plan_->bash_argv = &bash_.argv[1];
  plan_->paths = program_.path_pointers.data();
  plan_->argv = &program_.argv[1];
  plan_->env = command_.env.data();
  plan_->failed_step = SpawnStep::kNone;

  if (rights) {
    const pid_t child = ForkAlone();
    if (child == 0) _exit(BecomeCommandWithRights(plan_, command_));
    return child;
  }
  void* stack_top = plan_->stack + sizeof plan_->stack;
  pid_t child = __clone(BecomeCommand, stack_top, CLONE_VM | SIGCHLD, plan_);
  // Emulators such as QEMU allow CLONE_VM only for threads.
  if (child < 0 && errno == EINVAL) {
    child = __clone(BecomeCommand, stack_top, SIGCHLD, plan_);
  }
  return child;
}

SpawnFailure Spawner::failure() const {
  SpawnFailure failure = {.step = plan_->failed_step, .error = plan_->error};
  std::ranges::copy(plan_->program_start, failure.program_start.begin());
  return failure;
}

}  // namespace drover::process
