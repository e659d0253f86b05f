// The part of ThreadInspection that explains waits on sockets, pipes and
// terminals, and in event loops.

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/socket_diag.h"
#include "server/process/diagnose/thread_inspection.h"

namespace drover::process {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";
constexpr std::string_view kInotifyLink = "anon_inode:inotify";

std::string SocketLink(uint64_t inode) {
  return absl::StrCat("socket:[", inode, "]");
}

bool IsTerminal(std::string_view link) {
  return link.starts_with("/dev/tty") || link.starts_with("/dev/pts/") ||
         link == "/dev/console";
}

bool IsDeviceOrKernelFile(std::string_view link) {
  return link.starts_with("/proc/") || link.starts_with("/sys/") ||
         (link.starts_with("/dev/") && !link.starts_with("/dev/shm/"));
}

// Returns O_RDONLY, O_WRONLY or O_RDWR.
uint64_t AccessMode(const OpenDescriptor& descriptor) {
  const std::string info =
      DescriptorInfo(ProcessFolder(descriptor.pid), descriptor.fd);
  return ParseNumber(LabelledText(info, "flags:"), 8) & O_ACCMODE;
}

// Makes a Unix socket's path absolute, by the folder that `pid` works in.
std::string WithFullPath(const std::string& address, pid_t pid) {
  if (!address.starts_with(kUnixPrefix) || address.starts_with("unix:@"))
    return address;
  return std::string(kUnixPrefix) +
         JoinPath(ReadLink(ProcessFolder(pid) + "/cwd"),
                  address.substr(kUnixPrefix.size()));
}

// Of connections that await an answer, the one that has waited longest is the
// likeliest cause. Of those that have had one, it is the one used last.
auto Likelihood(const Peer& peer) {
  return std::pair(peer.state, peer.state > Peer::State::kConnected
                                   ? peer.silent_for
                                   : -peer.silent_for);
}

}  // namespace

void ThreadInspection::ExplainDescriptor() {
  const CallShape& shape = call_->shape;
  if (shape.fd_argument < 0) return ExplainFile("", nullptr);
  int fd = Argument(shape.fd_argument);
  if (shape.other_fd_argument >= 0) {
    // A copy is likelier to hang on its remote end.
    const int other = Argument(shape.other_fd_argument);
    const Mount* mount = MountOfDescriptor(other);
    if (mount != nullptr && mount->remote()) fd = other;
  }
  const bool writing = shape.kind == CallShape::Kind::kSend;
  const std::string link = Link(fd);
  if (IsTerminal(link) && !writing) {
    found_.reads_input = true;
    return SetResult(kWaitsForInput, "is waiting for input on " + link);
  }
  if (LinkedInode(link, "pipe") || WaitChannelShows(kWaitsOnPipe))
    return ExplainPipe(fd, writing);
  if (link.empty() || link.starts_with('/')) return ExplainOpenFile(fd);
  if (std::optional<Peer> peer = FindPeer(fd)) {
    if (writing && peer->connected()) peer->state = Peer::State::kBacklogged;
    return ExplainPeer(*std::move(peer), /*blocking=*/true);
  }
  if (LinkedInode(link, "socket")) return ExplainPipe(fd, writing);
  if (link == kInotifyLink && ExplainWatchedFile(fd)) return;
  SetResult(kIdle, kEventWait);
}

void ThreadInspection::ExplainConnect() {
  const size_t size =
      std::min<size_t>(call_->arguments[2], sizeof(sockaddr_storage));
  const std::string address = FormatAddress(Memory(call_->arguments[1], size));
  if (!address.starts_with(kUnixPrefix)) return ExplainDescriptor();
  // A Unix socket is in no table until it is connected.
  ExplainPeer({.state = Peer::State::kConnecting,
               .address = WithFullPath(address, pid_),
               .other_end = context_.Peers(folder_, 0).FindListener(address)},
              /*blocking=*/true);
}

// Explains a poll, select or epoll by the descriptor that is likeliest to cause
// a hang.
void ThreadInspection::ExplainPoll() {
  const bool epoll = call_->shape.kind == CallShape::Kind::kEpoll;
  if (!epoll && !memory_is_readable_) return SetResult(kIdle, kEventWait);
  const std::vector<int> fds = AwaitedDescriptors(folder_, *call_);
  // A poll or select with no descriptors is a way to sleep.
  if (!epoll && fds.empty()) return SetResult(kSleeping, "is sleeping");
  std::vector<Peer> peers;
  for (const int fd : fds) {
    if (std::optional<Peer> peer = FindPeer(fd))
      peers.push_back(*std::move(peer));
  }
  if (peers.empty()) return ExplainPollWithoutPeer(fds);
  const Peer& likeliest = *std::ranges::max_element(peers, {}, Likelihood);
  // The choice is a guess if another connection is in the same state and leads
  // elsewhere. It is one too if neither is known to await an answer, because
  // they may be an idle pool.
  found_.unsure = std::ranges::any_of(peers, [&](const Peer& peer) {
    return &peer != &likeliest && peer.state == likeliest.state &&
           (peer.address != likeliest.address ||
            peer.state < Peer::State::kUnanswered);
  });
  ExplainPeer(likeliest, /*blocking=*/false);
}

void ThreadInspection::ExplainPollWithoutPeer(const std::vector<int>& fds) {
  // Servers watch pipes that have nothing to do with the job's request.
  if (!context_.IsInJob(pid_)) return SetResult(kIdle, kEventWait);
  found_.has_timeout = PollHasTimeout(*call_);
  // This stays true if its only kernel events are timers and eventfds.
  bool only_own_events = true;
  std::optional<int> input;
  std::optional<int> output;
  for (const int fd : fds) {
    const std::string link = Link(fd);
    if (IsTerminal(link)) {
      found_.reads_input = true;
      return SetResult(kWaitsForInput, "is waiting for input on " + link);
    }
    if (link == kInotifyLink && ExplainWatchedFile(fd)) return;
    if (link == "anon_inode:[timerfd]") {
      found_.has_timeout = true;
    } else if (link.starts_with("anon_inode:")) {
      only_own_events &= link == "anon_inode:[eventfd]";
    } else if (AccessMode({pid_, fd}) == O_WRONLY) {
      output = fd;
    } else if (IsDeviceOrKernelFile(link)) {
      RecordFile(link, Mounts().FindByPath(link));
      found_.cause = {HangCause::Kind::kFile, report().path};
      return SetResult(kWaitsForInput, "is waiting on " + report().path);
    } else if (link.starts_with('/')) {
      // A FIFO is the only other kind of file that a poll waits for.
      input = fd;
    } else if (!input || fd == STDIN_FILENO) {
      // An event loop wakes itself through a pipe of which it has both ends.
      const std::vector<pid_t> ends =
          OtherEnds(fd, /*writing=*/false, /*only_in_job=*/true);
      if (std::ranges::count(ends, pid_) == 0) input = fd;
    }
  }
  if (input || output) {
    ExplainPipe(input ? *input : *output, /*writing=*/!input);
    // Another descriptor or a timeout may also end a poll.
    found_.depends_on_awaited = false;
  } else if (AwaitChildren()) {
    SetResult(kWaitsForChildOrThread,
              "is waiting for an event, such as the end of a child process");
  } else if (!only_own_events) {
    SetResult(kUnexplained, kEventWait);
  } else {
    SetResult(kInEventLoop,
              found_.has_timeout
                  ? "is in an event loop that has only timers to wait for, "
                    "and no connection or child"
                  : "is in an event loop with no timer, connection or child, "
                    "so nothing can wake it but a signal or one of its own "
                    "threads");
  }
}

void ThreadInspection::ExplainPeer(Peer peer, bool blocking) {
  using State = Peer::State;
  if (peer.state == State::kListening)
    return SetResult(kUnexplained,
                     "is waiting for a client on " + peer.address);
  bool served_by_job = false;
  if (peer.other_end != 0) {
    for (const OpenDescriptor& owner :
         context_.Owners(SocketLink(peer.other_end))) {
      found_.awaited.push_back({.pid = owner.pid});
      served_by_job |= context_.IsInJob(owner.pid);
      peer.address = WithFullPath(peer.address, owner.pid);
    }
  }
  report().peer = peer.address;
  // No other job can hang on a server that is a part of this one.
  if (!served_by_job) found_.cause = {HangCause::Kind::kPeer, peer.address};
  if (peer.state == State::kConnecting)
    return SetResult(kWaitsOnPeer, "is connecting to " + peer.address);
  // A quiet peer may owe no answer: it spoke last, or the thread only polls a
  // connection on which no request is known to be pending.
  const bool quiet = peer.state == State::kAnswered ||
                     (peer.state < State::kUnanswered && !blocking);
  SetResult(
      quiet ? kWaitsOnQuietPeer : kWaitsOnPeer,
      "is waiting for " + peer.address +
          (peer.state == State::kBacklogged ? " to receive" : " to send"));
}

void ThreadInspection::ExplainPipe(int fd, bool writing) {
  const std::string link = Link(fd);
  std::vector<pid_t> ends = OtherEnds(fd, writing, /*only_in_job=*/false);
  // Name another process than this one, if there is any.
  std::ranges::stable_partition(ends,
                                [this](pid_t end) { return end != pid_; });
  for (const pid_t end : ends) found_.awaited.push_back({.pid = end});
  // Anyone can open a FIFO, and a socket can have a timeout of its own.
  found_.depends_on_awaited = !ends.empty() && LinkedInode(link, "pipe");
  found_.reads_input = fd == STDIN_FILENO && !writing;

  std::string object = LinkedInode(link, "socket") ? "socket" : "pipe";
  if (link.starts_with('/')) {
    RecordFile(link, MountOfDescriptor(fd));
    found_.cause = {HangCause::Kind::kFile, report().path};
    object = "FIFO, " + report().path + ",";
  }
  std::string phrase = writing ? "is writing to a full " + object
                       : found_.reads_input
                           ? "is reading its standard input from a " + object
                           : "is reading a " + object;
  if (ends.empty()) {
    if (link.starts_with('/')) phrase += " whose other end is not open";
  } else if (ends.front() == pid_) {
    phrase += " whose other end only it has open";
  } else {
    phrase += (writing ? " whose reader is " : " whose writer is ") +
              NameWithPid(ends.front());
  }
  const bool ends_in_job = std::ranges::any_of(
      ends, [this](pid_t end) { return context_.IsInJob(end); });
  if (writing) return SetResult(kWaitsOnFullPipe, phrase);
  const bool fifo_from_outside = link.starts_with('/') && !ends_in_job;
  SetResult(fifo_from_outside ? kWaitsOnFile : kWaitsOnPipe, phrase);
}

std::vector<pid_t> ThreadInspection::OtherEnds(int fd, bool writing,
                                               bool only_in_job) const {
  std::string link = Link(fd);
  const std::optional<uint64_t> socket = LinkedInode(link, "socket");
  if (socket) {
    const std::optional<uint64_t> peer = UnixPeer(*socket);
    if (!peer) return {};
    link = SocketLink(*peer);
  }
  const uint64_t same_end = writing ? O_WRONLY : O_RDONLY;
  std::vector<pid_t> ends;
  for (const OpenDescriptor& owner :
       only_in_job ? context_.OwnersInJob(link) : context_.Owners(link)) {
    if (std::ranges::count(ends, owner.pid) == 0 &&
        (socket || AccessMode(owner) != same_end)) {
      ends.push_back(owner.pid);
    }
  }
  return ends;
}

std::optional<Peer> ThreadInspection::FindPeer(int fd) const {
  const std::optional<uint64_t> inode = LinkedInode(Link(fd), "socket");
  return inode ? context_.Peers(folder_, *inode).Find(*inode) : std::nullopt;
}

}  // namespace drover::process
