#include "server/process/diagnose/inspector.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/file_locks.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/system_call.h"

namespace drover::process {
namespace {

using enum WaitKind;
using Kind = CallShape::Kind;

// The meaning of a wait channel, which is the kernel function that a thread
// sleeps in (/proc/PID/wchan). The names vary between kernels, so each is
// matched by a part of its name.
struct KnownWait {
  std::string_view part;
  WaitKind wait_kind;
  const char* phrase;
};

constexpr const char* kFuseWait = "is waiting for a FUSE file system";
constexpr const char* kNfsWait = "is waiting for an NFS server";
constexpr const char* kFifoWait =
    "is opening a FIFO whose other end is not open";
constexpr const char* kChildWait = "is waiting for a child process";
constexpr const char* kEventWait = "is waiting for an event";
constexpr KnownWait kKnownWaits[] = {
    {"request_wait_answer", kWaitsOnStorage, kFuseWait},
    {"fuse_", kWaitsOnStorage, kFuseWait},
    {"rpc_", kWaitsOnStorage, kNfsWait},
    {"nfs", kWaitsOnStorage, kNfsWait},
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

const KnownWait* FindKnownWait(std::string_view name) {
  for (const KnownWait& wait : kKnownWaits) {
    if (name.find(wait.part) != std::string_view::npos) return &wait;
  }
  return nullptr;
}

std::string ShortPath(std::string path) {
  if (path.size() > kMaxDiagnosedPathBytes) {
    path.replace(kMaxDiagnosedPathBytes - 3, std::string::npos, "...");
  }
  return path;
}

// Returns " on an nfs4 mount" or " on a cifs mount". The article follows the
// way that the type is pronounced.
std::string OnMount(const std::string& type) {
  const bool vowel =
      type.find_first_of("aeioxn") == 0 || type.starts_with("smb");
  return (vowel ? " on an " : " on a ") + type + " mount";
}

}  // namespace

// The inspection of one thread. Each Explain method handles one kind of wait,
// and ends by calling SetResult.
class Inspector::ThreadInspection {
 public:
  ThreadInspection(Inspector& inspector, pid_t pid, pid_t tid)
      : inspector_(inspector), pid_(pid), folder_(ThreadFolder(pid, tid)) {
    report_.tid = tid;
  }

  std::optional<InspectedThread> Run() && {
    if (!ReadState()) return std::nullopt;
    if (report_.state == 'Z' || report_.state == 'X') {
      SetResult(kEnded, "has exited");
    } else if (report_.state == 'T') {
      SetResult(kStopped, "is stopped by a signal such as SIGSTOP");
    } else if (report_.state == 't') {
      SetResult(kStopped, "is stopped by a debugger");
    } else if (report_.state == 'R') {
      SetResult(kRunning, "is running on the CPU, busy or in a loop");
    } else if (call_) {
      ExplainCall();
    } else {
      ExplainWithoutCall();
      report_.phrase += " (/proc does not show its system call)";
    }
    return InspectedThread{std::move(report_), wait_kind_};
  }

 private:
  // Reads the thread's state, system call and wait channel. A running thread is
  // read a few times, in case it is about to wait again. Returns false if the
  // thread has gone.
  bool ReadState() {
    constexpr int kMaxRereads = 3;
    for (int tries = 1;; ++tries) {
      const std::optional<TaskStat> stat = ReadStat(folder_);
      if (!stat) return false;
      report_.name = stat->name;
      report_.state = stat->state;
      call_ = ReadSystemCall(folder_);
      const bool running = stat->state == 'R';
      if (call_ && !running) break;
      // The thread may have woken between the two reads.
      if (!running && tries == 1) continue;
      if (!running || tries > kMaxRereads || inspector_.pauses_left_-- <= 0)
        break;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    if (report_.state == 'R') return true;
    report_.wait_channel = ReadProcFile(folder_ + "/wchan");
    if (report_.wait_channel == "0") report_.wait_channel.clear();
    known_wait_ = FindKnownWait(report_.wait_channel);
    if (call_ && call_->number >= 0) {
      report_.system_call = call_->shape.name.empty()
                                ? std::to_string(call_->number)
                                : std::string(call_->shape.name);
    }
    return true;
  }

  void SetResult(WaitKind wait_kind, std::string phrase) {
    wait_kind_ = wait_kind;
    report_.phrase = std::move(phrase);
  }

  void ExplainCall() {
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
        return SetResult(kWaitsForChildOrThread, kChildWait);
      case Kind::kSignal:
        return SetResult(kIdle, "is waiting for a signal");
      case Kind::kUnknown:
        return ExplainWithoutCall();
    }
  }

  // Falls back on the wait channel when the system call is hidden or unknown.
  void ExplainWithoutCall() {
    if (!call_ && known_wait_ == nullptr && !FindHoldersOfLocks(pid_).empty()) {
      return ExplainLock();
    }
    if (known_wait_ != nullptr)
      return SetResult(known_wait_->wait_kind, known_wait_->phrase);
    const bool uninterruptible = report_.state == 'D';
    std::string phrase =
        uninterruptible ? "is in an uninterruptible wait" : "is waiting";
    if (call_ && call_->number < 0)
      phrase += " for a page of memory or of a mapped file";
    if (!report_.system_call.empty())
      phrase += " in system call " + report_.system_call;
    if (!report_.wait_channel.empty()) phrase += " at " + report_.wait_channel;
    SetResult(uninterruptible ? kWaitsOnStorage : kUnexplained, phrase);
  }

  // Explains a call that takes a path, which is read from the thread's memory.
  void ExplainPath() {
    const CallShape& shape = call_->shape;
    std::string path =
        ReadMemory(folder_, call_->arguments[shape.path_argument], PATH_MAX);
    const size_t end = path.find('\0');
    const bool no_name = end == 0 || call_->arguments[shape.path_argument] == 0;
    const int fd =
        shape.fd_argument < 0 ? AT_FDCWD : Argument(shape.fd_argument);
    // With an empty or null path, the call acts on the descriptor itself.
    if (no_name && fd != AT_FDCWD) return ExplainOpenFile(fd);
    if (end == std::string::npos) return ExplainFile("", nullptr);
    path.resize(end);
    if (!path.starts_with('/')) {
      const std::string base =
          fd == AT_FDCWD ? ReadLink(folder_ + "/cwd") : DescriptorLink(fd);
      if (path.starts_with("./")) path.erase(0, 2);
      if (!base.empty()) path = (base == "/" ? "" : base) + "/" + path;
    }
    const Mount* mount = Mounts().FindByPath(path);
    // The path looks local, but a symbolic link in it may lead to a remote
    // mount. A thread that is queued behind another's lookup there shows only
    // state D.
    if ((WaitsOnServer() || report_.state == 'D') && mount != nullptr &&
        !mount->remote() &&
        ReadLink(folder_ + "/ns/mnt") == ReadLink("/proc/thread-self/ns/mnt")) {
      mount = Mounts().FindFollowingLinks(path);
    }
    ExplainFile(path, mount);
  }

  void ExplainDescriptor() {
    if (call_->shape.fd_argument < 0) return ExplainFile("", nullptr);
    const int fd = Argument(call_->shape.fd_argument);
    const std::string link = DescriptorLink(fd);
    if (link.empty() || link.starts_with('/')) return ExplainOpenFile(fd);
    if (std::optional<Peer> peer = FindPeer(link)) {
      if (peer->state == Peer::State::kConnected &&
          call_->shape.kind == Kind::kSend) {
        peer->state = Peer::State::kBacklogged;
      }
      return ExplainPeer(*peer, kWaitsOnPeer);
    }
    if (LinkedInode(link, "pipe"))
      return SetResult(kWaitsOnPipe, DescribeCall("a pipe"));
    if (LinkedInode(link, "socket"))
      return SetResult(kWaitsOnPipe, DescribeCall("a socket"));
    SetResult(kIdle, kEventWait);
  }

  void ExplainOpenFile(int fd) {
    ExplainFile(DescriptorLink(fd), Mounts().FindById(LabelledNumber(
                                        DescriptorInfo(fd), "mnt_id:")));
  }

  void ExplainFile(const std::string& path, const Mount* mount) {
    RecordFile(path, mount);
    const bool remote = mount != nullptr && mount->remote();
    const bool storage = remote || report_.state == 'D' || WaitsOnServer();
    std::string phrase = DescribeCall(path.empty() ? "a file" : report_.path);
    if (known_wait_ != nullptr && known_wait_->wait_kind == kWaitsOnFile) {
      return SetResult(kWaitsOnFile,
                       phrase + ", a FIFO whose other end is not open");
    }
    if (WaitsOnServer() && !remote) {
      absl::StrAppend(&phrase, " and ", known_wait_->phrase);
    } else if (storage && mount != nullptr) {
      phrase += OnMount(report_.file_system);
    }
    SetResult(storage ? kWaitsOnStorage : kWaitsOnFile, phrase);
  }

  void ExplainLock() {
    if (call_) {
      const std::string info = DescriptorInfo(Argument(0));
      RecordFile(DescriptorLink(Argument(0)),
                 Mounts().FindById(LabelledNumber(info, "mnt_id:")));
    }
    std::string phrase = "is waiting for a lock on " +
                         (report_.path.empty() ? "a file" : report_.path);
    const std::vector<pid_t> holders = FindHoldersOfLocks(pid_);
    if (!holders.empty()) report_.lock_holder = holders.front();
    if (report_.lock_holder != 0) {
      const auto holder = ReadStat(ProcessFolder(report_.lock_holder));
      absl::StrAppend(
          &phrase, ", held by ",
          holder ? holder->name : "an heir of a process that has exited",
          " (pid ", report_.lock_holder, ")");
    } else if (WaitsOnServer() && !report_.file_system.empty()) {
      phrase += OnMount(report_.file_system);
    }
    SetResult(kWaitsOnFileLock, phrase);
  }

  void ExplainConnect() {
    const size_t size =
        std::min<size_t>(call_->arguments[2], sizeof(sockaddr_storage));
    const std::string address =
        FormatAddress(ReadMemory(folder_, call_->arguments[1], size));
    if (address.empty()) return ExplainDescriptor();
    ExplainPeer({Peer::State::kConnecting, address}, kWaitsOnPeer);
  }

  // Explains a poll, select or epoll by the descriptor that is likeliest to
  // cause a hang.
  void ExplainPoll() {
    const std::vector<int> fds = AwaitedDescriptors(folder_, *call_);
    std::optional<Peer> likeliest;
    std::string file;
    for (const int fd : fds) {
      const std::string link = DescriptorLink(fd);
      if (link.starts_with('/')) file = link;
      const std::optional<Peer> peer = FindPeer(link);
      if (peer && (!likeliest || peer->state > likeliest->state))
        likeliest = peer;
    }
    if (likeliest) return ExplainPeer(*likeliest, kPollsPeer);
    if (!file.empty()) {
      RecordFile(file, Mounts().FindByPath(file));
      return SetResult(kUnexplained, "is waiting on " + report_.path);
    }
    // A poll or select with no descriptors is a way to sleep.
    if (call_->shape.kind != Kind::kEpoll && fds.empty()) {
      return SetResult(kSleeping, "is sleeping");
    }
    SetResult(kIdle, kEventWait);
  }

  void ExplainPeer(const Peer& peer, WaitKind wait_kind) {
    if (peer.state == Peer::State::kListening) {
      return SetResult(kUnexplained,
                       "is waiting for a client on " + peer.address);
    }
    report_.peer = peer.address;
    if (peer.state == Peer::State::kConnecting) {
      return SetResult(wait_kind, "is connecting to " + peer.address);
    }
    const bool sending = peer.state == Peer::State::kBacklogged;
    SetResult(wait_kind, "is waiting for " + peer.address +
                             (sending ? " to receive" : " to send"));
  }

  void ExplainFutex() {
    const bool has_timeout = call_->arguments[3] != 0;
    if (has_timeout) {
      return SetResult(kIdle, "is in a futex wait with a timeout");
    }
    // In glibc, pthread_join waits on a shared futex whose value is the
    // thread's id, and a contended mutex waits on one whose value is 2.
    const int expected = Argument(2);
    if ((Argument(1) & FUTEX_PRIVATE_FLAG) == 0 && IsOwnThread(expected)) {
      return SetResult(
          kWaitsForChildOrThread,
          absl::StrCat("is waiting for thread ", expected, " to end"));
    }
    pthread_mutex_t mutex = {};
    ReadMemory(folder_, call_->arguments[0], sizeof mutex)
        .copy(reinterpret_cast<char*>(&mutex), sizeof mutex);
    const pid_t owner = mutex.__data.__owner;
    if (expected == 2 && IsOwnThread(owner)) {
      return SetResult(
          kWaitsOnMutex,
          absl::StrCat(
              "is waiting for a mutex that thread ", owner,
              " holds (a futex wait with no timeout), perhaps in a deadlock"));
    }
    SetResult(
        kWaitsOnCondition,
        "is waiting for a lock or a condition (a futex wait with no timeout)");
  }

  void RecordFile(const std::string& path, const Mount* mount) {
    report_.path = ShortPath(path);
    if (mount == nullptr) return;
    report_.mount_point = ShortPath(mount->point);
    report_.file_system = ShortPath(mount->type);
  }

  std::string DescribeCall(const std::string& object) const {
    return "is " + std::string(call_->shape.verb) + " " + object;
  }

  // Whether the wait channel shows a wait for an NFS server or a FUSE daemon.
  bool WaitsOnServer() const {
    return known_wait_ != nullptr && known_wait_->wait_kind == kWaitsOnStorage;
  }

  bool IsOwnThread(pid_t tid) const {
    return tid > 0 && access(ThreadFolder(pid_, tid).c_str(), F_OK) == 0;
  }

  int Argument(int index) const {
    return static_cast<int>(call_->arguments[index]);
  }
  std::string DescriptorLink(int fd) const {
    return ReadLink(absl::StrCat(folder_, "/fd/", fd));
  }
  std::string DescriptorInfo(int fd) const {
    return ReadProcFile(absl::StrCat(folder_, "/fdinfo/", fd));
  }

  const MountTable& Mounts() {
    const std::string key = ReadLink(folder_ + "/ns/mnt");
    if (!inspector_.mounts_.contains(key)) {
      inspector_.mounts_.emplace(key, ReadProcFile(folder_ + "/mountinfo"));
    }
    return inspector_.mounts_.at(key);
  }

  std::optional<Peer> FindPeer(const std::string& link) {
    const std::optional<uint64_t> inode = LinkedInode(link, "socket");
    if (!inode) return std::nullopt;
    const std::string key = ReadLink(folder_ + "/ns/net");
    return inspector_.peers_.try_emplace(key, folder_)
        .first->second.Find(*inode);
  }

  Inspector& inspector_;
  const pid_t pid_;
  const std::string folder_;
  std::optional<SystemCall> call_;
  const KnownWait* known_wait_ = nullptr;
  ThreadReport report_;
  WaitKind wait_kind_ = kUnexplained;
};

std::optional<InspectedThread> Inspector::Inspect(pid_t pid, pid_t tid) {
  return ThreadInspection(*this, pid, tid).Run();
}

}  // namespace drover::process
