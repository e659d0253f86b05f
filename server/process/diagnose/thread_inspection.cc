#include "server/process/diagnose/thread_inspection.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/tree.h"

namespace drover::process {
namespace {

constexpr const char* kChildWait = "is waiting for a child process";

const KnownWait* FindKnownWait(std::string_view name) {
  using enum WaitKind;
  constexpr const char* kFuseWait = "is waiting for a FUSE file system";
  constexpr const char* kNfsWait = "is waiting for an NFS server";
  constexpr const char* kFifoWait =
      "is opening a FIFO whose other end is not open";
  static constexpr KnownWait kKnownWaits[] = {
      {"request_wait_answer", kWaitsOnStorage, kFuseWait, "fuse"},
      {"fuse_", kWaitsOnStorage, kFuseWait, "fuse"},
      {"rpc_", kWaitsOnStorage, kNfsWait, "nfs"},
      {"nfs", kWaitsOnStorage, kNfsWait, "nfs"},
      {"wait_for_partner", kWaitsOnFile, kFifoWait},
      {"fifo_open", kWaitsOnFile, kFifoWait},
      {"wait_woken", kWaitsOnPeer, "is waiting on a socket or a terminal"},
      {"sk_wait", kWaitsOnPeer, "is waiting on a socket"},
      {"futex", kWaitsOnCondition, "is in a futex wait"},
      {"nanosleep", kSleeping, "is sleeping"},
      {"pipe_", kWaitsOnPipe, "is waiting on a pipe"},
      {"poll", kIdle, kEventWait},
      {"do_select", kIdle, kEventWait},
      {"do_wait", kWaitsForChildOrThread, kChildWait},
      {"kernel_clone", kWaitsForChildOrThread, kChildWait},
  };
  for (const KnownWait& wait : kKnownWaits) {
    if (name.find(wait.part) != std::string_view::npos) return &wait;
  }
  return nullptr;
}

bool HasThread(pid_t pid, pid_t tid) {
  return tid > 0 && access(ThreadFolder(pid, tid).c_str(), F_OK) == 0;
}

}  // namespace

ThreadInspection::ThreadInspection(InspectionContext& context, pid_t pid,
                                   pid_t tid)
    : context_(context), pid_(pid), folder_(ThreadFolder(pid, tid)) {
  found_.pid = pid;
  report().tid = tid;
}

// A running thread is read a few times, in case it is about to wait again.
bool ThreadInspection::ReadState() {
  constexpr int kMaxRereads = 3;
  for (int tries = 1;; ++tries) {
    found_.sleeps = CountSleeps(pid_, report().tid);
    const std::optional<TaskStat> stat = ReadStat(folder_);
    if (!stat) return false;
    report().name = stat->name;
    report().state = stat->state;
    call_ = ReadSystemCall(folder_);
    const bool running = stat->state == 'R';
    if (call_ && !running) break;
    // The thread may have woken between the two reads.
    if (!running && tries == 1) continue;
    if (!running || tries > kMaxRereads || !context_.MayPause()) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (report().state == 'R') return true;
  report().wait_channel = ReadProcFile(folder_ + "/wchan");
  if (report().wait_channel == "0") report().wait_channel.clear();
  known_wait_ = FindKnownWait(report().wait_channel);
  if (call_ && call_->number >= 0) {
    report().system_call = call_->shape.name.empty()
                               ? std::to_string(call_->number)
                               : std::string(call_->shape.name);
  }
  return true;
}

bool ThreadInspection::MayHoldMemoryLock() const {
  if (found_.report.state != 'D' && !WaitChannelShows(kWaitsOnStorage))
    return false;
  return !call_ || call_->shape.kind == CallShape::Kind::kUnknown ||
         call_->shape.name == "mmap";
}

InspectedThread ThreadInspection::Explain(bool memory_is_readable) {
  memory_is_readable_ = memory_is_readable;
  const char state = report().state;
  if (state == 'Z' || state == 'X') {
    SetResult(kEnded, "has exited");
  } else if (state == 'T') {
    SetResult(kStopped, "is stopped by a signal such as SIGSTOP");
  } else if (state == 't') {
    SetResult(kStopped, "is stopped by a debugger");
  } else if (state == 'R') {
    SetResult(kRunning, "is running on the CPU, busy or in a loop");
  } else if (call_) {
    ExplainCall();
  } else {
    ExplainWithoutCall();
    report().phrase += " (/proc does not show its system call)";
  }
  if (found_.wait_kind == kWaitsOnStorage &&
      found_.cause.kind == HangCause::Kind::kNone) {
    GuessMount();
  }
  return found_;
}

void ThreadInspection::ExplainCall() {
  using Kind = CallShape::Kind;
  switch (call_->shape.kind) {
    case Kind::kFile:
    case Kind::kSend:
      return call_->shape.path_argument >= 0 ? ExplainPath()
                                             : ExplainDescriptor();
    case Kind::kConnect:
      return ExplainConnect();
    case Kind::kLock:
      return ExplainLock();
    case Kind::kPoll:
    case Kind::kSelect:
    case Kind::kEpoll:
      return ExplainPoll();
    case Kind::kFutex:
      return ExplainFutex();
    case Kind::kSleep:
      return SetResult(kSleeping, "is sleeping");
    case Kind::kChild:
      return ExplainChildWait();
    case Kind::kSignal:
      return AwaitChildren() ? SetResult(kWaitsForChildOrThread, kChildWait)
                             : SetResult(kIdle, "is waiting for a signal");
    case Kind::kUnknown:
      return ExplainWithoutCall();
  }
}

// Falls back on the wait channel when the system call is hidden or unknown.
void ThreadInspection::ExplainWithoutCall() {
  if (known_wait_ != nullptr) {
    if (WaitChannelShows(kWaitsForChildOrThread)) AwaitChildren();
    return SetResult(known_wait_->wait_kind, known_wait_->phrase);
  }
  if (!call_ && std::ranges::any_of(FindWantedLocks(pid_, context_.just_now()),
                                    &WantedLock::blocked)) {
    return ExplainLock();
  }
  const bool uninterruptible = report().state == 'D';
  std::string phrase =
      uninterruptible ? "is in an uninterruptible wait" : "is waiting";
  if (call_ && call_->number < 0)
    phrase += " for a page of memory or of a mapped file";
  if (!report().system_call.empty())
    phrase += " in system call " + report().system_call;
  if (!report().wait_channel.empty()) phrase += " at " + report().wait_channel;
  SetResult(uninterruptible ? kWaitsOnStorage : kUnexplained, phrase);
}

void ThreadInspection::ExplainFutex() {
  found_.has_timeout = call_->arguments[3] != 0;
  const bool shared = (Argument(1) & FUTEX_PRIVATE_FLAG) == 0;
  // In glibc, pthread_join waits on a shared futex whose value is the thread's
  // id, and a contended mutex waits on one whose value is 2.
  const int expected = Argument(2);
  if (shared && HasThread(pid_, expected)) {
    found_.awaited = {{pid_, expected}};
    found_.depends_on_awaited = !found_.has_timeout;
    return SetResult(
        kWaitsForChildOrThread,
        absl::StrCat("is waiting for thread ", expected, " to end"));
  }
  constexpr int kContendedMutex = 2;
  if (expected == kContendedMutex) {
    pthread_mutex_t mutex = {};
    Memory(call_->arguments[0], sizeof mutex)
        .copy(reinterpret_cast<char*>(&mutex), sizeof mutex);
    const pid_t owner = mutex.__data.__owner;
    if (HasThread(pid_, owner)) {
      found_.awaited = {{pid_, owner}};
      found_.depends_on_awaited = !found_.has_timeout;
      return SetResult(
          kWaitsOnMutex,
          absl::StrCat("is waiting for a mutex that thread ", owner, " holds"));
    }
  }
  // As with a pipe, the process at the other end is the likelier cause.
  if (shared) {
    return SetResult(kWaitsOnPipe,
                     "is waiting for a lock or a semaphore that it shares with "
                     "other processes");
  }
  SetResult(kWaitsOnCondition,
            found_.has_timeout
                ? "is sleeping, or waiting for a condition with a timeout"
                : "is waiting for a lock or a condition, with no timeout");
}

void ThreadInspection::ExplainChildWait() {
  found_.depends_on_awaited = AwaitChildren();
  pid_t child = 0;
  if (call_->shape.name == "wait4") child = Argument(0);
  if (call_->shape.name == "waitid" && Argument(0) == P_PID)
    child = Argument(1);
  if (std::ranges::count(found_.awaited, child, &Awaited::pid) > 0)
    found_.awaited = {{.pid = child}};
  SetResult(kWaitsForChildOrThread, kChildWait);
}

bool ThreadInspection::AwaitChildren() {
  // In the worker's own process, other threads' children belong to other jobs.
  ChildFinder finder;
  for (const pid_t child : pid_ == getpid()
                               ? finder.OfThread(pid_, report().tid)
                               : finder.OfProcess(pid_)) {
    found_.awaited.push_back({.pid = child});
  }
  return !found_.awaited.empty();
}

void ThreadInspection::SetResult(WaitKind wait_kind, std::string phrase) {
  found_.wait_kind = wait_kind;
  report().phrase = std::move(phrase);
}

std::string ThreadInspection::DescribeCall(const std::string& object) const {
  return "is " + std::string(call_->shape.verb) + " " + object;
}

bool ThreadInspection::WaitChannelShows(WaitKind wait_kind) const {
  return known_wait_ != nullptr && known_wait_->wait_kind == wait_kind;
}

int ThreadInspection::Argument(int index) const {
  return static_cast<int>(call_->arguments[index]);
}

std::string ThreadInspection::Memory(uint64_t address, size_t size) const {
  return memory_is_readable_ ? ReadMemory(folder_, address, size) : "";
}

std::string ThreadInspection::Link(int fd) const {
  return DescriptorLink(folder_, fd);
}

}  // namespace drover::process
