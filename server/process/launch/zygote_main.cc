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
#include <string>
#include <utility>
#include <vector>

#include "client/base/descriptor.h"
#include "server/process/confine/scratch_folder.h"
#include "server/process/diagnose/tree.h"
#include "server/process/launch/helper_main.h"
#include "server/process/launch/tree_supervisor.h"
#include "server/process/protocol.h"

namespace drover::process {

// This is defined here so that ZygoteKeeper's use of it links this file, with
// the constructor function at its end, into the program.
const char kZygoteName[] = "drover-zygote";

namespace {

using Clock = std::chrono::steady_clock;

constexpr char kHelperName[] = "drover-helper";
static_assert(sizeof kHelperName == sizeof kZygoteName,
              "A helper overwrites the zygote's argv[0] in place");

constexpr int kLockDescriptor = kZygoteSocket + 1;
constexpr int kKillRepeatMilliseconds = 50;

// The signal that the kernel sends the zygote when the server dies. It is an
// unusual one, because people send SIGHUP and SIGTERM for other reasons.
int ServerDeathSignal() { return SIGRTMAX - 1; }

// Blocks every signal and resets its disposition. An ignored signal stays
// ignored across exec, so helpers and commands would otherwise inherit it.
void BlockAndResetSignals() {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  // This is the kernel's struct sigaction, where all zeros mean SIG_DFL. The
  // system call is made directly because the C library refuses to reset its two
  // internal signals, which its posix_spawn leaves ignored.
  const std::array<uint64_t, 4> default_action = {};
  for (int signal = 1; signal < NSIG; ++signal) {
    syscall(SYS_rt_sigaction, signal, &default_action, nullptr,
            sizeof(uint64_t));
  }
}

// Drops the capabilities that setcap gave the executable, which are meant for
// the server. Commands do not inherit them, and a command cannot open the
// $DROVER_PROGRESS of a helper that has more capabilities than it has.
void DropFileCapabilities() {
  if (getauxval(AT_SECURE) == 0 || geteuid() == 0) return;
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none = {};
  syscall(SYS_capset, &header, none.data());
}

class Zygote {
 public:
  Zygote(char* argv0, std::string lock_file)
      : argv0_(argv0), lock_file_(std::move(lock_file)) {}

  void Run() {
    const int error = SetUp();
    Send(kZygoteSocket,
         {.type = Message::Type::kReady, .pid = getpid(), .error = error});
    if (error != 0) return;
    while (!server_gone_ || HasWorkLeft()) {
      std::array<pollfd, 2> events = {
          pollfd{server_gone_ ? -1 : kZygoteSocket, POLLIN},
          pollfd{signals_.get(), POLLIN}};
      const bool in_a_hurry = quitting_ || !lost_.empty();
      poll(events.data(), events.size(),
           in_a_hurry ? kKillRepeatMilliseconds : -1);
      if (events[0].revents != 0) HandleServerMessage();
      if (events[1].revents != 0) HandleSignal();
      if (!lost_.empty()) KillOrphans();
      if (!server_gone_) continue;
      if (Clock::now() >= give_up_at_) lost_.clear();
      if (lost_.empty()) lock_ = Descriptor();
    }
  }

 private:
  // A helper that was killed, leaving its command's processes as orphans. The
  // zygote keeps the helper's socket open until those are gone, so that the
  // server's Launcher::Run does not return before then.
  struct LostHelper {
    Descriptor socket;
    // The orphans that were there before this helper died, sorted.
    std::vector<pid_t> earlier_orphans;
  };

  // Returns 0 or an errno.
  int SetUp() {
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return errno;
    // The closing of the socket does not always show that the server has died:
    // a thread that is stuck on a dead mount keeps a killed server's sockets
    // open.
    prctl(PR_SET_PDEATHSIG, ServerDeathSignal());
    // The zygote holds a descriptor for each helper, so it raises its limit.
    // Helpers go back to the inherited one.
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

  // Once the server has gone, the zygote stays for as long as its helpers do,
  // in case one of them is killed.
  bool HasWorkLeft() const {
    if (quitting_ && Clock::now() >= give_up_at_) return false;
    return !helpers_.empty() || !lost_.empty();
  }

  void HandleServerMessage() {
    Received request = Receive(kZygoteSocket);
    quitting_ = request.message.type == Message::Type::kQuit;
    if (request.error != 0 || quitting_) {
      DisconnectHelpers();
    } else if (!request.lacks_descriptors) {
      ForkHelper(request.Take(Passed::kSocket));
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
      HelperMain(Descriptor(kZygoteSocket), lock_file_, std::move(lock_));
      _exit(0);
    }
  }

  // Shuts down every helper's socket, which tells the helper that the server
  // has gone.
  void DisconnectHelpers() {
    if (std::exchange(server_gone_, true)) return;
    give_up_at_ = Clock::now() + kShutdownWait;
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
      // Resume a stopped helper, which could not otherwise stop its command.
      if (WIFSTOPPED(status)) {
        kill(pid, SIGCONT);
        continue;
      }
      if (status != 0) {
        lost_.push_back({std::move(helper->second), orphans_});
        give_up_at_ = Clock::now() + kShutdownWait;
      }
      helpers_.erase(helper);
    }
  }

  // Kills every descendant that is not a helper or under one, and closes the
  // socket of each lost helper whose orphans are gone.
  void KillOrphans() {
    std::vector<pid_t> roots = ChildFinder().OfProcess(getpid());
    std::erase_if(roots, [this](pid_t pid) { return helpers_.contains(pid); });
    orphans_ = KillTrees(std::move(roots));
    std::ranges::sort(orphans_);
    const size_t done = std::erase_if(lost_, [this](const LostHelper& helper) {
      // Every orphan that is left was there before this helper died.
      return std::ranges::includes(helper.earlier_orphans, orphans_);
    });
    if (done > 0) CleanUpAfterLostHelpers();
  }

  // This may hang, so a child does it. It is listed as a helper, or it would be
  // killed as an orphan.
  void CleanUpAfterLostHelpers() {
    const pid_t pid = fork();
    if (pid > 0) helpers_.emplace(pid, Descriptor());
    if (pid != 0) return;
    closefrom(kZygoteSocket);
    RemoveAbandonedScratchFolders();
    _exit(0);
  }

  char* const argv0_;
  const std::string lock_file_;
  Descriptor lock_{kLockDescriptor};
  rlimit inherited_limit_ = {};
  Descriptor signals_;
  // The live helpers, each with a copy of its end of its socket.
  std::map<pid_t, Descriptor> helpers_;
  std::vector<LostHelper> lost_;
  std::vector<pid_t> orphans_;  // What KillOrphans last found, sorted.
  bool server_gone_ = false;
  bool quitting_ = false;  // The server has sent a kQuit.
  // Once the server has gone: when to stop waiting for processes to die.
  Clock::time_point give_up_at_;
};

// Turns this process into the zygote if its arguments ask for that. Priority
// 101 runs it before the program's own static initialisers.
__attribute__((constructor(101))) void BecomeZygoteIfAsked(int argc,
                                                           char** argv) {
  if (argc != 2 || std::strcmp(argv[0], kZygoteName) != 0) return;
  prctl(PR_SET_NAME, kZygoteName);
  ShowCaller("");
  DropFileCapabilities();
  BlockAndResetSignals();
  // Take a shared lock, which the helpers inherit. kLockDescriptor is the
  // lowest free descriptor, and is filled even if there is no lock file.
  if (open(argv[1], O_RDONLY) == kLockDescriptor) {
    flock(kLockDescriptor, LOCK_SH | LOCK_NB);
  } else {
    dup2(STDIN_FILENO, kLockDescriptor);
  }
  std::string lock_file = argv[1];
  // Erase the path from the command line, so that killing the server by a
  // pattern of its data folder does not also kill the zygote and the helpers.
  std::memset(argv[1], 0, std::strlen(argv[1]));
  Zygote(argv[0], std::move(lock_file)).Run();
  _exit(0);
}

}  // namespace
}  // namespace drover::process
