#include "server/process/spawner.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

// The C library's clone() under the name that sanitizers leave alone: they
// take every clone for a fork, and would corrupt the memory that this shares.
extern "C" int __clone(int (*body)(void*), void* stack, int flags,
                       void* argument, ...);

namespace drover::process {

// All that the child reads and writes.
struct Spawner::Plan {
  alignas(16) char stack[16 << 10];
  int stdio[3];
  pid_t helper;
  const char* name;
  const char* cwd;
  const char* const* candidates;
  const char* const* argv;
  const char* const* env;
  SpawnStep failed_step;
  int error;
};

namespace {

constexpr std::string_view kDefaultPath = "/usr/local/bin:/usr/bin:/bin";
// A helper's descriptors are all below this.
constexpr int kDescriptorCeiling = 32;
constexpr uint64_t kNoSignals = 0;

// The child runs beside the helper, in its memory and with its thread-local
// storage. So it may not call the C library, which would set the helper's
// errno, nor a sanitizer's runtime.
#define DROVER_BARE \
  __attribute__((no_sanitize("address", "thread", "undefined")))

// Returns the result, or the negated errno.
template <typename A = long, typename B = long, typename C = long>
DROVER_BARE long BareCall(long number, A a = 0, B b = 0, C c = 0, long d = 0) {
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

DROVER_BARE int Fail(Spawner::Plan* plan, SpawnStep step, long result) {
  plan->failed_step = step;
  plan->error = static_cast<int>(-result);
  return 127;
}

DROVER_BARE int BecomeCommand(void* argument) {
  auto* plan = static_cast<Spawner::Plan*>(argument);
  BareCall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  if (BareCall(SYS_getppid) != plan->helper) return 127;
  BareCall(SYS_prctl, PR_SET_NAME, plan->name);
  BareCall(SYS_setsid);
  for (int fd = 0; fd < 3; ++fd) {
    const long result = BareCall(SYS_dup3, plan->stdio[fd], fd);
    if (result < 0) return Fail(plan, SpawnStep::kSetUp, result);
  }
  // Now, not at the exec: a spawn that hangs must not hold the helper's socket
  // and lock.
  if (BareCall(SYS_close_range, 3, ~0U) < 0) {
    for (int fd = 3; fd < kDescriptorCeiling; ++fd) BareCall(SYS_close, fd);
  }
  BareCall(SYS_rt_sigprocmask, SIG_SETMASK, &kNoSignals, 0, sizeof kNoSignals);
  if (plan->cwd[0] != '\0') {
    const long result = BareCall(SYS_chdir, plan->cwd);
    if (result < 0) return Fail(plan, SpawnStep::kEnterFolder, result);
  }
  // As execvp does: a denied candidate is reported only if no later one works.
  long error = -ENOENT;
  for (const char* const* path = plan->candidates; *path != nullptr; ++path) {
    const long result = BareCall(SYS_execve, *path, plan->argv, plan->env);
    if (result == -ENOENT || result == -ENOTDIR) continue;
    error = result;
    if (result != -EACCES) break;
  }
  return Fail(plan, SpawnStep::kExecute, error);
}

// The files to try, in order.
std::vector<std::string> Candidates(const DecodedCommand& command) {
  const std::string_view program = command.argv[0];
  if (program.find('/') != std::string_view::npos)
    return {std::string(program)};
  std::string_view path = kDefaultPath;
  for (const char* variable : command.env) {
    if (std::strncmp(variable, "PATH=", 5) == 0) path = variable + 5;
  }
  std::vector<std::string> candidates;
  for (size_t end = 0; end != std::string_view::npos;
       path.remove_prefix(end + 1)) {
    end = path.find(':');
    const std::string folder(path.substr(0, end));
    candidates.push_back((folder.empty() ? "." : folder) + '/' +
                         std::string(program));
  }
  return candidates;
}

}  // namespace

Spawner::Spawner() {
  // Shared, so that a child with memory of its own can report a failure too.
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
  candidates_ = Candidates(command_);
  candidate_pointers_.clear();
  for (const std::string& path : candidates_) {
    candidate_pointers_.push_back(path.c_str());
  }
  candidate_pointers_.push_back(nullptr);
  command_.argv.push_back(nullptr);
  command_.env.push_back(nullptr);

  std::memcpy(plan_->stdio, stdio.data(), sizeof plan_->stdio);
  plan_->helper = getpid();
  plan_->name = std::strrchr(candidate_pointers_[0], '/') + 1;
  plan_->cwd = command_.cwd;
  plan_->candidates = candidate_pointers_.data();
  plan_->argv = command_.argv.data();
  plan_->env = command_.env.data();
  plan_->failed_step = SpawnStep::kNone;

  void* stack_top = plan_->stack + sizeof plan_->stack;
  pid_t child = __clone(BecomeCommand, stack_top, CLONE_VM | SIGCHLD, plan_);
  if (child < 0 && errno == EINVAL) {  // Emulators can share only with threads.
    child = __clone(BecomeCommand, stack_top, SIGCHLD, plan_);
  }
  return child;
}

void Spawner::ReportFailure(Ending& ending) const {
  ending.failed_step = plan_->failed_step;
  ending.error = plan_->error;
}

}  // namespace drover::process
