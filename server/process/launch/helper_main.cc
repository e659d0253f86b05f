#include "server/process/launch/helper_main.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "client/base/descriptor.h"
#include "server/process/diagnose/tree.h"
#include "server/process/launch/attempt_files.h"
#include "server/process/launch/lease.h"
#include "server/process/launch/progress_line.h"
#include "server/process/launch/spawner.h"
#include "server/process/protocol.h"

namespace drover::process {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

// SIGKILL is repeated until the tree is gone, with a pause that doubles.
constexpr milliseconds kFirstKillRepeat{5};
constexpr milliseconds kLongestKillRepeat{1000};

// What a helper keeps from one command to the next.
struct HelperState {
  int socket = -1;
  Descriptor null_device;
  Descriptor child_signals;
  AttemptFiles files;
  Spawner spawner;
};

// Makes this process a subreaper, so that it adopts a command's orphans, and
// opens the descriptors of `state`. Returns 0 or an errno.
int SetUpHelper(HelperState& state) {
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return errno;
  state.null_device = Descriptor(dup(STDIN_FILENO));
  if (!state.null_device.valid()) return errno;
  sigset_t child_signal;
  sigemptyset(&child_signal);
  sigaddset(&child_signal, SIGCHLD);
  state.child_signals = Descriptor(signalfd(-1, &child_signal, SFD_NONBLOCK));
  if (!state.child_signals.valid()) return errno;
  return state.files.Open();
}

int64_t Microseconds(timeval time) {
  return time.tv_sec * 1'000'000 + time.tv_usec;
}

// Returns a reaped process's peak memory. A command shares the helper's memory
// until its exec, and the kernel counts that in the command's peak. If the
// helper's own size explains the peak, the size of the pages that the command
// faulted in is used instead.
uint64_t PeakBytes(const rusage& usage) {
  constexpr int64_t kCountingSlackKib = 512;
  rusage own = {};
  getrusage(RUSAGE_SELF, &own);
  const int64_t peak = usage.ru_maxrss * 1024;
  if (usage.ru_maxrss > own.ru_maxrss + kCountingSlackKib) return peak;
  return std::min(peak, (usage.ru_minflt + usage.ru_majflt) * getpagesize());
}

// A helper blocks every signal, so one that is sent to it stays pending.
bool IsPending(int signal) {
  sigset_t pending;
  return sigpending(&pending) == 0 && sigismember(&pending, signal) == 1;
}

// Supervises one command's tree until it is gone: reaps its processes, forwards
// its progress lines, and applies the server's signals and the lease.
class TreeSupervisor {
 public:
  // `lease` is null if the command has none.
  TreeSupervisor(HelperState& state, pid_t main_process, const Lease* lease)
      : state_(state), main_process_(main_process), lease_(lease) {}

  // Returns how the command ended, or nullopt if the server has gone.
  std::optional<ExitReport> Run() {
    while (true) {
      const bool has_unsent =
          progress_.line() || leftovers_ == Leftovers::kUnreported;
      std::array<pollfd, 3> events = {
          pollfd{server_gone() ? -1 : state_.socket,
                 static_cast<short>(POLLIN | (has_unsent ? POLLOUT : 0))},
          pollfd{state_.files.progress_reader(), POLLIN},
          pollfd{state_.child_signals.get(), POLLIN}};
      poll(events.data(), events.size(), TimeoutMilliseconds());
      if ((events[0].revents & ~POLLOUT) != 0) HandleServerMessage();
      if (events[1].revents != 0) ReadProgress();
      if (events[2].revents != 0 && !Reap()) break;
      ForwardProgress(MSG_DONTWAIT);
      ReportLeftovers();
      if (lease_ != nullptr && lease_->ran_out()) {
        lease_ = nullptr;
        exit_report_.lease_ran_out = main_process_.has_value();
        KillWithin(milliseconds(0));
      }
      if (kill_at_ && Clock::now() >= *kill_at_) Kill();
      if (server_gone() && Clock::now() >= *give_up_at_) break;
    }
    if (server_gone()) return std::nullopt;
    ReadProgress();
    ForwardProgress(0);
    exit_report_.spawn_failure = state_.spawner.failure();
    exit_report_.got_sigterm =
        exit_report_.wait_status != 0 && IsPending(SIGTERM);
    return exit_report_;
  }

 private:
  enum class Leftovers { kNone, kUnreported, kReported };

  bool server_gone() const { return give_up_at_.has_value(); }

  int TimeoutMilliseconds() const {
    Clock::time_point wake = kill_at_.value_or(Clock::time_point::max());
    if (lease_ != nullptr) wake = std::min(wake, lease_->end());
    if (wake == Clock::time_point::max()) return -1;
    const auto left = std::chrono::ceil<milliseconds>(wake - Clock::now());
    return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT32_MAX));
  }

  void KillWithin(milliseconds grace) {
    const Clock::time_point deadline = Clock::now() + grace;
    kill_at_ = std::min(kill_at_.value_or(deadline), deadline);
  }

  void Kill() {
    KillTrees(ChildFinder().OfProcess(getpid()));
    // Reading /proc fails if descriptors have run out, so the main process is
    // also killed directly.
    if (main_process_) kill(*main_process_, SIGKILL);
    kill_at_ = Clock::now() + kill_repeat_;
    kill_repeat_ = std::min(kill_repeat_ * 2, kLongestKillRepeat);
  }

  void HandleServerMessage() {
    const Received received = Receive(state_.socket);
    if (received.error != 0) {
      give_up_at_ = Clock::now() + kShutdownWait;
      KillWithin(milliseconds(0));
    } else if (received.message.type == Message::Type::kStop) {
      const milliseconds grace(received.message.grace_milliseconds);
      if (!kill_at_ && grace.count() > 0) {
        const int signal = main_process_ ? received.message.signal : SIGTERM;
        SignalDescendants({signal, SIGCONT});
        sigterm_after_main_ = signal != SIGTERM;
      }
      KillWithin(grace);
    } else if (!kill_at_) {
      const bool suspend = received.message.type == Message::Type::kSuspend;
      SignalDescendants({suspend ? SIGSTOP : SIGCONT});
    }
  }

  // Reaps every child that has exited. Returns whether any child is left.
  bool Reap() {
    signalfd_siginfo signal;
    std::ignore = read(state_.child_signals.get(), &signal, sizeof signal);
    while (true) {
      int status = 0;
      rusage usage = {};
      const pid_t pid = wait4(-1, &status, WNOHANG | __WALL, &usage);
      if (pid < 0) return false;
      if (pid == 0) break;
      exit_report_.cpu_microseconds +=
          Microseconds(usage.ru_utime) + Microseconds(usage.ru_stime);
      exit_report_.peak_memory_bytes =
          std::max(exit_report_.peak_memory_bytes, PeakBytes(usage));
      if (pid == main_process_) {
        exit_report_.wait_status = status;
        main_process_.reset();
      }
    }
    // A script's background commands ignore SIGINT and SIGQUIT, so they are
    // sent SIGTERM once the main process has gone.
    if (!main_process_ && std::exchange(sigterm_after_main_, false))
      SignalDescendants({SIGTERM});
    if (!main_process_ && !kill_at_ && leftovers_ == Leftovers::kNone)
      leftovers_ = Leftovers::kUnreported;
    return true;
  }

  // Reads at most 64 KiB, the size of a pipe, so that a flood of lines cannot
  // delay a kStop.
  void ReadProgress() {
    std::array<char, 4096> chunk;
    for (int i = 0; i < 16; ++i) {
      const ssize_t size =
          read(state_.files.progress_reader(), chunk.data(), chunk.size());
      if (size <= 0) return;
      progress_.Append({chunk.data(), static_cast<size_t>(size)});
    }
  }

  void ForwardProgress(int flags) {
    if (progress_.line() &&
        Send(state_.socket, {.type = Message::Type::kProgress},
             *progress_.line(), {}, flags) != EAGAIN) {
      progress_.ClearLine();
    }
  }

  void ReportLeftovers() {
    if (leftovers_ == Leftovers::kUnreported &&
        Send(state_.socket, {.type = Message::Type::kLeftovers}, {}, {},
             MSG_DONTWAIT) != EAGAIN) {
      leftovers_ = Leftovers::kReported;
    }
  }

  HelperState& state_;
  // Unset once the main process has been reaped.
  std::optional<pid_t> main_process_;
  const Lease* lease_;  // Null if there is none or it has run out.
  // When to send the next SIGKILL. Set once the tree is being stopped.
  std::optional<Clock::time_point> kill_at_;
  // When to stop waiting for the tree. Set once the server has gone.
  std::optional<Clock::time_point> give_up_at_;
  milliseconds kill_repeat_ = kFirstKillRepeat;
  Leftovers leftovers_ = Leftovers::kNone;
  bool sigterm_after_main_ = false;
  LatestLine progress_;
  ExitReport exit_report_;
};

std::string ReadWhole(const Descriptor& file) {
  std::string bytes(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0), '\0');
  const ssize_t size = pread(file.get(), bytes.data(), bytes.size(), 0);
  return std::cmp_equal(size, bytes.size()) ? bytes : "";
}

// Runs the command of a kRun message until its tree is gone. Returns nullopt if
// the server has gone.
std::optional<ExitReport> RunCommand(HelperState& state, Received& request) {
  const auto failure = [](int error) {
    return ExitReport{.spawn_failure = {SpawnStep::kSetUp, error}};
  };
  std::vector<Descriptor>& descriptors = request.descriptors;
  // Stdout, stderr and any lease are required. Receive drops all descriptors if
  // any of them does not fit in this process.
  if (descriptors.size() < (request.message.leased ? 3 : 2))
    return failure(EMFILE);
  std::unique_ptr<Lease> lease;
  if (request.message.leased) {
    lease = Lease::Open(std::move(descriptors.back()));
    if (lease == nullptr) return failure(errno);
    if (lease->ran_out()) return ExitReport{.lease_ran_out = true};
    descriptors.pop_back();
  }
  std::string_view encoded(request.payload.data(), request.payload.size());
  std::string large;
  if (encoded.empty()) {
    encoded = large = ReadWhole(descriptors.back());
    descriptors.pop_back();
  }
  DecodedCommand command = DecodeCommand(encoded);
  if (command.argv.empty()) return failure(EIO);
  if (const int error = state.files.Prepare(command)) return failure(error);
  const absl::Cleanup clean_up = [&] { state.files.CleanUp(); };

  const Descriptor& input =
      descriptors.size() > 2 ? descriptors[2] : state.null_device;
  const pid_t child = state.spawner.Start(
      std::move(command),
      {input.get(), descriptors[0].get(), descriptors[1].get()});
  if (child < 0) return failure(errno);
  return TreeSupervisor(state, child, lease.get()).Run();
}

}  // namespace

void HelperMain(int socket) {
  HelperState state{.socket = socket};
  const int error = SetUpHelper(state);
  Send(socket,
       {.type = Message::Type::kReady, .pid = getpid(), .error = error});
  if (error != 0) return;

  std::array<char, kMaxPayloadBytes> buffer;
  while (true) {
    // `request` keeps the output pipes open until kEnded has been sent. That
    // saves the server a separate wake-up for their closing.
    Received request = Receive(socket, buffer);
    if (request.error != 0) return;
    if (request.message.type != Message::Type::kRun) continue;
    const std::optional<ExitReport> exit_report = RunCommand(state, request);
    if (!exit_report) return;
    Send(socket, {.type = Message::Type::kEnded, .exit_report = *exit_report});
  }
}

}  // namespace drover::process
