#include "server/process/launch/server_link.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <initializer_list>
#include <utility>

#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

// A helper that has had no command for this long exits.
constexpr timeval kIdleLimit = {.tv_sec = 60};
// How long a helper waits if a new server may already have passed it over.
constexpr std::chrono::seconds kLastChance{1};

// Whether the helper has begun a command that the server has not yet released.
bool HasCommand(const SharedState& state) {
  const SharedState::Phase phase = state.phase;
  return phase == SharedState::Phase::kRunning ||
         phase == SharedState::Phase::kEnded;
}

void CloseAllBut(std::initializer_list<int> needed) {
  for (const int fd : ListNumbered("/proc/self/fd")) {
    if (fd > STDERR_FILENO && std::ranges::count(needed, fd) == 0) close(fd);
  }
}

}  // namespace

int MillisecondsUntil(std::chrono::steady_clock::time_point time) {
  if (time == std::chrono::steady_clock::time_point::max()) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(
      time - std::chrono::steady_clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT32_MAX));
}

ServerLink::ServerLink(Descriptor socket, std::string lock_file,
                       Descriptor lock)
    : lock_file_(std::move(lock_file)),
      socket_(std::move(socket)),
      lock_(std::move(lock)) {
  if (!lock_file_.empty()) fstat(lock_.get(), &lock_status_);
  setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &kIdleLimit,
             sizeof kIdleLimit);
}

CommandRecord* ServerLink::UseRecord(Received& run) {
  CommandRecord& record = records_[run.message.record];
  if (record.memory == nullptr)
    record.memory = SharedMemory::Open(run.Take(Passed::kSharedState));
  if (record.memory == nullptr) {
    gave_up_ = true;
    return nullptr;
  }
  record.held.emplace(*record.memory);
  return current_ = &record;
}

void ServerLink::Notify() {
  if (connected() && !current_->state().look_sent.exchange(true))
    Send(socket_.get(), {.type = Message::Type::kLook});
}

pollfd ServerLink::event() const {
  if (gave_up()) return {-1};
  return {waiting_ ? waiting_->descriptor() : socket_.get(), POLLIN};
}

std::optional<Received> ServerLink::Read(std::span<char> buffer) {
  if (gave_up()) return std::nullopt;
  Received received = Receive(event().fd, buffer);
  const Message::Type type = received.message.type;
  if (waiting_) {
    if (type == Message::Type::kTakeOver) HandleTakeOver(received);
  } else if (received.error == EAGAIN) {
    gave_up_ = std::ranges::all_of(records_, [](const auto& entry) {
      return entry.second.state().phase == SharedState::Phase::kIdle;
    });
  } else if (received.error != 0) {
    HandleLoss();
  } else if (type == Message::Type::kGiveUp) {
    gave_up_ = true;
  } else if (type == Message::Type::kSpoolFile) {
    Send(socket_.get(), {.type = Message::Type::kSpoolFile},
         {{Passed::kSpoolFile, current_->held->spool.file()}});
  } else if (type == Message::Type::kLook && current_ != nullptr &&
             !HasCommand(current_->state())) {
    current_->held.reset();
  } else {
    return received;
  }
  return std::nullopt;
}

std::optional<Received> ServerLink::Await(std::span<char> buffer) {
  while (!gave_up()) {
    pollfd waiting = event();
    if (waiting_ && poll(&waiting, 1, MillisecondsUntil(deadline_)) <= 0)
      continue;
    if (std::optional<Received> received = Read(buffer)) return received;
  }
  return std::nullopt;
}

void ServerLink::HandleLoss() {
  for (auto& [number, record] : records_) {
    if (!has_left_copies_ && &record != current_ && record.state().kept &&
        record.state().phase == SharedState::Phase::kEnded) {
      LeaveToCopy(record);
    }
  }
  has_left_copies_ = true;
  BeginToWait();
}

void ServerLink::LeaveToCopy(CommandRecord& record) {
  // The copy is a child of the zygote, or it would be part of a command's tree.
  if (syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0) != 0) return;
  const std::unique_ptr<Lease>& lease = record.held->lease;
  socket_ = Descriptor();
  CloseAllBut({lock_.get(), record.memory->descriptor(),
               lease ? lease->descriptor() : -1});
  has_left_copies_ = true;
  current_ = &record;
  BeginToWait();
  while (Await()) continue;
  waiting_.reset();
  _exit(0);
}

void ServerLink::BeginToWait() {
  gave_up_ = true;
  if (current_ == nullptr || !current_->held) return;
  SharedState& state = current_->state();
  const HeldForServer& held = *current_->held;
  if (!HasCommand(state) || !state.kept) return;
  const TimePoint now = std::chrono::steady_clock::now();
  if (state.give_up_at.load() == TimePoint())
    state.give_up_at = now + state.wait_for_server.load();
  deadline_ = held.lease ? held.lease->end() : state.give_up_at.load();
  if (deadline_ <= now || waiting_.emplace(lock_file_).descriptor() < 0) return;
  gave_up_ = false;
  // A new server that has tired of waiting for the lock has touched its file.
  // It may never call, and will then run the job again.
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

void ServerLink::HandleTakeOver(Received& request) {
  const HeldForServer& held = *current_->held;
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
       {{Passed::kSharedState, current_->memory->descriptor()},
        {Passed::kContents, note.get()},
        {Passed::kLease, held.lease ? held.lease->descriptor() : -1},
        {Passed::kKept, held.kept_descriptor.get()},
        {Passed::kSpoolFile, held.spool.file()}});
  current_->state().look_sent = false;
  Notify();
}

}  // namespace drover::process
