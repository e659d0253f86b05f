#include "server/process/launch/server_link.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace drover::process {
namespace {

// A helper that has had no command for this long exits.
constexpr timeval kIdleLimit = {.tv_sec = 60};
// How long a helper waits if a new server may already have passed it over.
constexpr std::chrono::seconds kLastChance{1};

}  // namespace

ServerLink::ServerLink(Descriptor socket, std::string lock_file,
                       Descriptor lock, const SharedMemory& memory)
    : lock_file_(std::move(lock_file)),
      memory_(memory),
      socket_(std::move(socket)),
      lock_(std::move(lock)) {
  if (!lock_file_.empty()) fstat(lock_.get(), &lock_status_);
  setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &kIdleLimit,
             sizeof kIdleLimit);
}

void ServerLink::Notify() {
  if (connected() && !memory_.state().look_sent.exchange(true))
    Send(socket_.get(), {.type = Message::Type::kLook});
}

pollfd ServerLink::event() const {
  if (gave_up()) return {-1};
  return {waiting_ ? waiting_->descriptor() : socket_.get(), POLLIN};
}

std::optional<Received> ServerLink::Read(const HeldForServer* held,
                                         std::span<char> buffer) {
  if (gave_up()) return std::nullopt;
  Received received = Receive(event().fd, buffer);
  const Message::Type type = received.message.type;
  if (waiting_) {
    if (type == Message::Type::kTakeOver) HandleTakeOver(received, *held);
  } else if (received.error == EAGAIN) {
    gave_up_ = memory_.state().phase == SharedState::Phase::kIdle;
  } else if (received.error != 0) {
    HandleLoss(held);
  } else if (type == Message::Type::kGiveUp) {
    gave_up_ = true;
  } else if (type == Message::Type::kSpoolFile && held != nullptr) {
    Send(socket_.get(), {.type = Message::Type::kSpoolFile},
         {{Passed::kSpoolFile, held->spool.file()}});
  } else {
    return received;
  }
  return std::nullopt;
}

void ServerLink::HandleLoss(const HeldForServer* held) {
  SharedState& state = memory_.state();
  const bool has_command = state.phase == SharedState::Phase::kRunning ||
                           state.phase == SharedState::Phase::kEnded;
  gave_up_ = true;
  if (held == nullptr || !has_command || !state.kept) return;
  const TimePoint now = std::chrono::steady_clock::now();
  if (state.give_up_at.load() == TimePoint())
    state.give_up_at = now + state.wait_for_server.load();
  deadline_ = held->lease ? held->lease->end() : state.give_up_at.load();
  if (deadline_ <= now || waiting_.emplace(lock_file_).descriptor() < 0) return;
  gave_up_ = false;
  struct stat status = {};
  fstat(lock_.get(), &status);
  if (status.st_mtim.tv_sec != lock_status_.st_mtim.tv_sec)
    deadline_ = std::min(deadline_, now + kLastChance);
  state.away = true;
  socket_ = Descriptor();
  lock_ = Descriptor();
}

bool ServerLink::IsOpenLockFile(const Descriptor& file) const {
  struct stat status = {};
  return fstat(file.get(), &status) == 0 &&
         status.st_dev == lock_status_.st_dev &&
         status.st_ino == lock_status_.st_ino &&
         (fcntl(file.get(), F_GETFL) & O_ACCMODE) == O_RDWR;
}

void ServerLink::HandleTakeOver(Received& request, const HeldForServer& held) {
  Descriptor lock = request.Take(Passed::kLock);
  Descriptor socket = request.Take(Passed::kSocket);
  if (!socket.valid() || !IsOpenLockFile(lock)) return;
  waiting_.reset();
  deadline_ = TimePoint::max();
  socket_ = std::move(socket);
  lock_ = std::move(lock);
  fstat(lock_.get(), &lock_status_);
  // An older server might misread the state. It waits for the socket to close,
  // which is once the tree is gone.
  const Descriptor note = MemoryFile("note", held.note);
  gave_up_ = request.message.version < kProtocolVersion || !note.valid();
  if (gave_up_) return;
  Send(socket_.get(), {.type = Message::Type::kReady, .pid = getpid()},
       {{Passed::kSharedState, memory_.descriptor()},
        {Passed::kContents, note.get()},
        {Passed::kLease, held.lease ? held.lease->descriptor() : -1},
        {Passed::kKept, held.kept_descriptor.get()},
        {Passed::kSpoolFile, held.spool.file()}});
  memory_.state().look_sent = false;
  Notify();
}

}  // namespace drover::process
