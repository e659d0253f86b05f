#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "client/base/mutex.h"
#include "server/process/launch/helper.h"

namespace drover::process {

// Keeps a zygote running and gets helpers from it. Thread-safe.
//
// The zygote is the child of a thread that does nothing else: the kernel tells
// it when that thread ends, and a spawn that hangs holds up no one else.
class ZygoteKeeper {
 public:
  // Returns once the zygote is ready and holds `lock_file`, which may be empty.
  static absl::StatusOr<std::unique_ptr<ZygoteKeeper>> Start(
      std::string lock_file);

  // Ends the zygote and its helpers, and waits for that.
  ~ZygoteKeeper();

  absl::StatusOr<std::unique_ptr<Helper>> NewHelper();

  // Changes when a zygote dies. No one would clean up after a helper of an
  // earlier generation, so it should not be used again.
  uint64_t generation() const { return generation_; }

 private:
  struct Zygote {
    pid_t pid = 0;
    Descriptor socket;
    uint64_t generation = 0;
  };
  using ZygoteOrError = absl::StatusOr<std::shared_ptr<const Zygote>>;

  explicit ZygoteKeeper(std::string lock_file);

  void KeepZygoteRunning();
  ZygoteOrError Spawn() const;
  // Waits a while for a zygote of `generation` or later.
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
