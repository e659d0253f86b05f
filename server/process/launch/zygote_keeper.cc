#include "server/process/launch/zygote_keeper.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <string_view>
#include <system_error>
#include <vector>

#include "client/base/status_macros.h"
#include "server/process/launch/helper_main.h"
#include "server/process/launch/zygote_main.h"
#include "server/process/protocol.h"

namespace drover::process {
namespace {

constexpr std::chrono::milliseconds kStartTimeout = std::chrono::seconds(30);
constexpr std::chrono::milliseconds kRespawnPause{100};

// Waits for a new process's kReady. The result's `error` is also set if the
// process did not start, died first or did not answer.
Received AwaitReady(const Descriptor& socket) {
  Received ready = ReceiveWithin(socket.get(), kStartTimeout.count());
  if (ready.error == 0) ready.error = ready.message.error;
  return ready;
}

absl::Status SocketError() {
  return absl::ErrnoToStatus(errno, "cannot make a socket");
}

// Tells the zygote that it need not wait for any kept command.
void Dismiss(const Descriptor& zygote) {
  Send(zygote.get(), {.type = Message::Type::kQuit});
  shutdown(zygote.get(), SHUT_RDWR);
}

// Returns only the variables that the executable needs to load, and
// TMPDIR. A command can
// read its helper's environment, and the server's may hold secrets.
std::vector<char*> ZygoteEnvironment() {
  std::vector<char*> kept;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const std::string_view name = variable.substr(0, variable.find('='));
    if (name.starts_with("LD_") || name.ends_with("SAN_OPTIONS") ||
        name == "TMPDIR") {
      kept.push_back(*entry);
    }
  }
  // The zygote empties this value.
  static std::string caller = kCallerPrefix + std::string(kMaxCallerBytes, ' ');
  kept.push_back(caller.data());
  kept.push_back(nullptr);
  return kept;
}

// Starts this executable as the zygote, and sets `pid`. Returns 0 or an errno.
int SpawnZygote(const Descriptor& socket, std::string lock_file, pid_t& pid) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket.get(), kZygoteSocket);
  posix_spawn_file_actions_addclosefrom_np(&actions, kZygoteSocket + 1);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  std::string name = kZygoteName;
  const std::array<char*, 3> argv = {name.data(), lock_file.data(), nullptr};
  const int error = posix_spawn(&pid, "/proc/self/exe", &actions, &attributes,
                                argv.data(), ZygoteEnvironment().data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

absl::Status ZygoteKeeper::Start() {
  try {
    thread_ = std::thread(&ZygoteKeeper::KeepZygoteRunning, this);
  } catch (const std::system_error& error) {
    return absl::ErrnoToStatus(error.code().value(), "cannot start a thread");
  }
  return AwaitZygote(0).status();
}

ZygoteKeeper::~ZygoteKeeper() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    if (zygote_) Dismiss(zygote_->socket);
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void ZygoteKeeper::KeepZygoteRunning() {
  // Leave the program's signals to its other threads.
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);

  MutexLock lock(mutex_);
  while (!stopping_) {
    lock.unlock();
    const ZygoteOrError spawned = Spawn();
    lock.lock();
    spawn_status_ = spawned.status();
    zygote_ = spawned.value_or(nullptr);
    changed_.notify_all();
    if (zygote_) {
      const pid_t pid = zygote_->pid;
      if (stopping_) Dismiss(zygote_->socket);
      lock.unlock();
      // Wait for the zygote to exit, and resume it if someone stops it.
      int status = 0;
      while (TEMP_FAILURE_RETRY(waitpid(pid, &status, WUNTRACED)) == pid &&
             WIFSTOPPED(status)) {
        kill(pid, SIGCONT);
      }
      lock.lock();
      zygote_.reset();
      ++generation_;
    }
    changed_.wait_for(lock, kRespawnPause,
                      [this]() DROVER_REQUIRES(mutex_) { return stopping_; });
  }
}

ZygoteKeeper::ZygoteOrError ZygoteKeeper::Spawn() const {
  auto [ours, theirs] = NewSocketPair();
  if (!ours.valid()) return SocketError();
  pid_t pid = 0;
  int error = SpawnZygote(theirs, lock_file_, pid);
  if (error == 0) {
    theirs = Descriptor();
    error = AwaitReady(ours).error;
    if (error != 0) {
      kill(pid, SIGKILL);
      TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
    }
  }
  if (error != 0) {
    return absl::ErrnoToStatus(error,
                               "cannot start the zygote from /proc/self/exe");
  }
  return std::make_shared<const Zygote>(
      Zygote{pid, std::move(ours), generation_});
}

ZygoteKeeper::ZygoteOrError ZygoteKeeper::AwaitZygote(uint64_t generation) {
  MutexLock lock(mutex_);
  const bool settled =
      changed_.wait_for(lock, kStartTimeout, [&]() DROVER_REQUIRES(mutex_) {
        return !spawn_status_.ok() ||
               (zygote_ && zygote_->generation >= generation);
      });
  if (!settled) return absl::DeadlineExceededError("the zygote did not start");
  if (!spawn_status_.ok()) return spawn_status_;
  return zygote_;
}

absl::StatusOr<std::shared_ptr<HelperProcess>> ZygoteKeeper::NewHelper() {
  constexpr int kTries = 3;
  uint64_t wanted_generation = 0;
  int error = EPIPE;
  for (int i = 0; i < kTries && (error == EPIPE || error == ECONNRESET); ++i) {
    DROVER_ASSIGN_OR_RETURN(const auto zygote, AwaitZygote(wanted_generation));
    auto [ours, theirs] = NewSocketPair();
    if (!ours.valid()) return SocketError();
    error = Send(zygote->socket.get(), {.type = Message::Type::kFork},
                 {{Passed::kSocket, theirs.get()}});
    if (error != 0) {
      wanted_generation = zygote->generation + 1;
      continue;
    }
    theirs = Descriptor();
    const Received ready = AwaitReady(ours);
    error = ready.error;
    if (error == 0) {
      return std::make_shared<HelperProcess>(ready.message.pid, std::move(ours),
                                             zygote->generation);
    }
  }
  return absl::ErrnoToStatus(error, "cannot start a helper process");
}

}  // namespace drover::process
