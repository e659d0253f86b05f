#include "server/process/launch/zygote_main.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "client/base/descriptor.h"
#include "server/process/diagnose/tree.h"
#include "server/process/launch/helper_main.h"
#include "server/process/protocol.h"

namespace drover::process {

// The launcher's use of this name is what links this file, and with it the
// constructor below, into a program.
const char kZygoteName[] = "drover-zygote";

namespace {

using Clock = std::chrono::steady_clock;

constexpr char kHelperName[] = "drover-helper";
static_assert(sizeof kHelperName == sizeof kZygoteName,
              "A helper overwrites the zygote's argv[0] in place");

constexpr int kLockDescriptor = kZygoteSocket + 1;
constexpr int kKillRepeatMilliseconds = 50;

// A signal that no one sends by habit, as they do SIGHUP and SIGTERM.
int ServerDeathSignal() { return SIGRTMAX - 1; }

// Ignored signals survive exec, and helpers and commands inherit from here.
void BlockAndResetSignals() {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  // The kernel's struct sigaction, all zero for SIG_DFL. The C library refuses
  // to reset its own two signals, which its posix_spawn leaves ignored.
  const std::array<uint64_t, 4> default_action = {};
  for (int signal = 1; signal < NSIG; ++signal) {
    syscall(SYS_rt_sigaction, signal, &default_action, nullptr,
            sizeof(uint64_t));
  }
}

// What setcap gave the executable is for the server. Commands do not inherit
// it, and may not open the $DROVER_PROGRESS of a helper that has more
// capabilities than they do.
void DropFileCapabilities() {
  if (getauxval(AT_SECURE) == 0 || geteuid() == 0) return;
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none = {};
  syscall(SYS_capset, &header, none.data());
}

class Zygote {
 public:
  explicit Zygote(char* argv0) : argv0_(argv0) {}

  void Run() {
    const int error = SetUp();
    Send(kZygoteSocket,
         {.type = Message::Type::kReady, .pid = getpid(), .error = error});
    if (error != 0) return;
    while (!give_up_at_ || (Clock::now() < *give_up_at_ && HasChildren())) {
      std::array<pollfd, 2> events = {
          pollfd{give_up_at_ ? -1 : kZygoteSocket, POLLIN},
          pollfd{signals_.get(), POLLIN}};
      const bool killing = give_up_at_ || !lost_.empty();
      poll(events.data(), events.size(),
           killing ? kKillRepeatMilliseconds : -1);
      if (events[0].revents != 0) HandleServerMessage();
      if (events[1].revents != 0) HandleSignal();
      if (!lost_.empty()) KillOrphans();
    }
  }

 private:
  // A helper that was killed. Its socket stays open, and so its command's Run
  // waits, until the strays that it left are gone.
  struct LostHelper {
    Descriptor socket;
    std::vector<pid_t> earlier_orphans;  // Sorted.
  };

  // Returns 0 or an errno.
  int SetUp() {
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return errno;
    // A server thread that is stuck on a dead mount keeps the server's sockets
    // open after it is killed, so their closing is not enough to go by.
    prctl(PR_SET_PDEATHSIG, ServerDeathSignal());
    getrlimit(RLIMIT_NOFILE, &inherited_limit_);
    const rlimit raised = {inherited_limit_.rlim_max,
                           inherited_limit_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &raised);
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    sigaddset(&wanted, ServerDeathSignal());
    signals_ = Descriptor(signalfd(-1, &wanted, SFD_NONBLOCK));
    return signals_.valid() ? 0 : errno;
  }

  bool HasChildren() const { return !helpers_.empty() || !lost_.empty(); }

  void HandleServerMessage() {
    Received request = Receive(kZygoteSocket);
    if (request.error != 0) {
      DisconnectHelpers();
    } else if (!request.descriptors.empty()) {
      ForkHelper(std::move(request.descriptors[0]));
    }
  }

  void ForkHelper(Descriptor socket) {
    const pid_t pid = fork();
    if (pid < 0) {
      Send(socket.get(), {.type = Message::Type::kReady, .error = errno});
    } else if (pid > 0) {
      helpers_.emplace(pid, std::move(socket));
    } else {
      dup2(socket.get(), kZygoteSocket);
      closefrom(kLockDescriptor + 1);
      setrlimit(RLIMIT_NOFILE, &inherited_limit_);
      setsid();
      prctl(PR_SET_NAME, kHelperName);
      std::memcpy(argv0_, kHelperName, sizeof kHelperName);
      HelperMain(kZygoteSocket);
      _exit(0);
    }
  }

  void DisconnectHelpers() {
    if (!give_up_at_) give_up_at_ = Clock::now() + kShutdownWait;
    for (const auto& [pid, socket] : helpers_)
      shutdown(socket.get(), SHUT_RDWR);
  }

  void HandleSignal() {
    signalfd_siginfo signal = {};
    if (read(signals_.get(), &signal, sizeof signal) > 0 &&
        std::cmp_equal(signal.ssi_signo, ServerDeathSignal())) {
      DisconnectHelpers();
    }
    int status = 0;
    for (pid_t pid = 0;
         (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
      const auto helper = helpers_.find(pid);
      if (helper == helpers_.end()) continue;
      if (WIFSTOPPED(status)) {  // It could not stop its command like that.
        kill(pid, SIGCONT);
        continue;
      }
      if (status != 0) lost_.push_back({std::move(helper->second), orphans_});
      helpers_.erase(helper);
    }
  }

  // Kills every descendant that is not a helper or under one.
  void KillOrphans() {
    std::vector<pid_t> roots = ChildFinder().OfProcess(getpid());
    std::erase_if(roots, [this](pid_t pid) { return helpers_.contains(pid); });
    orphans_ = KillTrees(std::move(roots));
    std::ranges::sort(orphans_);
    std::erase_if(lost_, [this](const LostHelper& helper) {
      return std::ranges::includes(helper.earlier_orphans, orphans_);
    });
  }

  char* const argv0_;
  rlimit inherited_limit_ = {};
  Descriptor signals_;
  std::map<pid_t, Descriptor> helpers_;  // With a copy of each one's socket.
  std::vector<LostHelper> lost_;
  std::vector<pid_t> orphans_;  // Sorted; as of the last sweep.
  std::optional<Clock::time_point> give_up_at_;
};

// Runs before the program's own static initialisers, so the zygote and the
// helpers may not rely on any.
__attribute__((constructor(101))) void BecomeZygoteIfAsked(int argc,
                                                           char** argv) {
  if (argc != 2 || std::strcmp(argv[0], kZygoteName) != 0) return;
  prctl(PR_SET_NAME, kZygoteName);
  DropFileCapabilities();
  BlockAndResetSignals();
  // Both take kLockDescriptor, the lowest that is free. Helpers inherit the
  // lock.
  if (open(argv[1], O_RDONLY) == kLockDescriptor) {
    flock(kLockDescriptor, LOCK_SH | LOCK_NB);
  } else {
    dup2(STDIN_FILENO, kLockDescriptor);
  }
  // Whoever kills the server by a pattern in its paths must not match these
  // too.
  std::memset(argv[1], 0, std::strlen(argv[1]));
  Zygote(argv[0]).Run();
  _exit(0);
}

}  // namespace
}  // namespace drover::process
