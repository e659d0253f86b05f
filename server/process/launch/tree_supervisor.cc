#include "server/process/launch/tree_supervisor.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <tuple>
#include <utility>

#include "server/process/diagnose/tree.h"

namespace drover::process {
namespace {

constexpr std::chrono::milliseconds kLongestKillRepeat{1000};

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

}  // namespace

ExitReport TreeSupervisor::Run() {
  while (!abandon_at_ || Clock::now() < *abandon_at_) {
    if (parts_.input.Advance() || has_news_) parts_.link.Notify();
    has_news_ = false;
    std::array<pollfd, 6> events = {parts_.link.event(),
                                    parts_.outputs[0].event(),
                                    parts_.outputs[1].event(),
                                    pollfd{parts_.progress_reader, POLLIN},
                                    pollfd{parts_.child_signals, POLLIN},
                                    parts_.input.event()};
    poll(events.data(), events.size(), MillisecondsUntil(NextDeadline()));
    if (events[0].revents != 0) HandleServerMessage();
    MoveOutput(events[1].revents != 0, events[2].revents != 0);
    if (events[3].revents != 0) ReadProgress();
    if (events[4].revents != 0 && !Reap()) break;
    CheckDeadlines();
  }
  DrainOutput();
  ReadProgress();
  exit_report_.got_sigterm =
      exit_report_.wait_status != 0 && IsPending(SIGTERM);
  return exit_report_;
}

TreeSupervisor::Clock::time_point TreeSupervisor::NextDeadline() const {
  Clock::time_point next = kill_at_.value_or(Clock::time_point::max());
  if (!abandon_at_) next = std::min(next, parts_.link.deadline());
  if (lease_ != nullptr) next = std::min(next, lease_->end());
  if (parts_.input.needs_ticks())
    next = std::min(next, Clock::now() + InputPipe::kTick);
  return next;
}

void TreeSupervisor::CheckDeadlines() {
  if (lease_ != nullptr && lease_->ran_out()) {
    lease_ = nullptr;
    exit_report_.lease_ran_out = main_process_.has_value();
    KillWithin({});
  }
  if (!abandon_at_ && parts_.link.gave_up()) {
    abandon_at_ = Clock::now() + kShutdownWait;
    KillWithin({});
  }
  if (kill_at_ && Clock::now() >= *kill_at_) Kill();
}

void TreeSupervisor::KillWithin(std::chrono::milliseconds grace) {
  const Clock::time_point deadline = Clock::now() + grace;
  kill_at_ = std::min(kill_at_.value_or(deadline), deadline);
}

void TreeSupervisor::Kill() {
  KillTrees(ChildFinder().OfProcess(getpid()));
  // Reading /proc fails if descriptors have run out, so the main process is
  // also killed directly.
  if (main_process_) kill(*main_process_, SIGKILL);
  kill_at_ = Clock::now() + kill_repeat_;
  kill_repeat_ = std::min(kill_repeat_ * 2, kLongestKillRepeat);
}

void TreeSupervisor::HandleServerMessage() {
  std::optional<Received> received = parts_.link.Read();
  if (!received) return;
  const Message& message = received->message;
  switch (message.type) {
    case Message::Type::kStop:
      if (!kill_at_ && message.grace_milliseconds > 0) {
        const int signal = main_process_ ? message.signal : SIGTERM;
        SignalDescendants({signal, SIGCONT});
        sigterm_after_main_ = signal != SIGTERM;
      }
      return KillWithin(std::chrono::milliseconds(message.grace_milliseconds));
    case Message::Type::kSuspend:
    case Message::Type::kContinue:
      return SetSuspended(message.type == Message::Type::kSuspend);
    case Message::Type::kInput:
    case Message::Type::kInputCut:
      return parts_.input.Accept(*received);
    default:
      return;
  }
}

void TreeSupervisor::SetSuspended(bool suspended) {
  if (!kill_at_ && parts_.state.suspended.exchange(suspended) != suspended)
    SignalDescendants({suspended ? SIGSTOP : SIGCONT});
}

bool TreeSupervisor::Reap() {
  signalfd_siginfo signal;
  std::ignore = read(parts_.child_signals, &signal, sizeof signal);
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
    exit_report_.page_faults += usage.ru_minflt + usage.ru_majflt;
    if (pid == main_process_) {
      exit_report_.wait_status = status;
      main_process_.reset();
    }
  }
  // A script's background commands ignore SIGINT and SIGQUIT, so they are
  // sent SIGTERM once the main process has gone.
  if (!main_process_ && std::exchange(sigterm_after_main_, false))
    SignalDescendants({SIGTERM});
  if (!main_process_ && !kill_at_ && !parts_.state.has_leftovers) {
    // The main process's last output must not count as the leftovers' progress.
    DrainOutput();
    parts_.state.has_leftovers = has_news_ = true;
  }
  return true;
}

void TreeSupervisor::MoveOutput(bool stdout_readable, bool stderr_readable) {
  const std::array<bool, 2> readable = {stdout_readable, stderr_readable};
  const auto move = [this](OutputPipe& pipe) {
    HandleSpoolError(pipe.Move(/*stopping=*/kill_at_.has_value()));
    if (!pipe.blocked()) has_news_ = true;
  };
  for (size_t i = 0; i < readable.size(); ++i) {
    OutputPipe& pipe = parts_.outputs.at(i);
    if (!readable.at(i) && !pipe.blocked()) continue;
    move(pipe);
    // The server sends a kLook for new room only once it has seen this flag, so
    // look for room again after setting it.
    if (pipe.blocked() && !parts_.state.waits_for_room.exchange(true))
      move(pipe);
  }
  if (std::ranges::none_of(parts_.outputs, &OutputPipe::blocked))
    parts_.state.waits_for_room = false;
}

void TreeSupervisor::DrainOutput() {
  for (OutputPipe& pipe : parts_.outputs) HandleSpoolError(pipe.Drain());
  parts_.state.waits_for_room = false;
}

void TreeSupervisor::HandleSpoolError(int error) {
  if (error == 0) return;
  exit_report_.spool_error = error;
  KillWithin({});
}

// Reads at most 64 KiB, the size of a pipe, so that a flood of lines cannot
// delay a kStop.
void TreeSupervisor::ReadProgress() {
  std::array<char, 4096> chunk;
  for (int i = 0; i < 16; ++i) {
    const ssize_t size =
        read(parts_.progress_reader, chunk.data(), chunk.size());
    if (size <= 0) break;
    progress_.Append({chunk.data(), static_cast<size_t>(size)});
  }
  const std::optional<std::string>& line = progress_.line();
  if (!line) return;
  SharedState& state = parts_.state;
  ++state.progress_count;
  state.progress_size = line->size();
  std::ranges::copy(*line, state.progress_line.begin());
  ++state.progress_count;
  progress_.ClearLine();
  has_news_ = true;
}

}  // namespace drover::process
