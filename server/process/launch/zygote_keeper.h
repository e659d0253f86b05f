// The server's side of the zygote: starts it, restarts it if it dies, and asks
// it for new helpers. zygote_main.h is the other side.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "client/base/mutex.h"
#include "server/process/launch/helper_process.h"

namespace drover::process {

// Thread-safe. The zygote is the child of a thread that does nothing else, for
// two reasons: the kernel signals the zygote when its parent thread ends, and a
// spawn that hangs then blocks no other thread.
class ZygoteKeeper {
 public:
  // The zygote locks `lock_file`. An empty name means no lock.
  explicit ZygoteKeeper(std::string lock_file)
      : lock_file_(std::move(lock_file)) {}
  // Tells the zygote and its helpers to exit, and waits for the zygote.
  ~ZygoteKeeper();

  // Starts the zygote, and returns once it is ready and holds its lock.
  absl::Status Start();
  absl::StatusOr<std::shared_ptr<HelperProcess>> NewHelper();

  // Counts the zygotes that have died. A helper of an earlier generation should
  // not be reused: if it were killed, no zygote would kill its tree.
  uint64_t generation() const { return generation_; }

 private:
  struct Zygote {
    pid_t pid = 0;
    Descriptor socket;
    uint64_t generation = 0;
  };
  using ZygoteOrError = absl::StatusOr<std::shared_ptr<const Zygote>>;

  void KeepZygoteRunning();
  ZygoteOrError Spawn() const;
  // Waits up to kStartTimeout for a zygote of `generation` or later.
  ZygoteOrError AwaitZygote(uint64_t generation);

  const std::string lock_file_;
  std::atomic<uint64_t> generation_ = 0;
  Mutex mutex_;
  std::condition_variable changed_;
  bool stopping_ DROVER_GUARDED_BY(mutex_) = false;
  std::shared_ptr<const Zygote> zygote_ DROVER_GUARDED_BY(mutex_);
  absl::Status spawn_status_ DROVER_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace drover::process
