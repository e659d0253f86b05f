// Tracks whether the store is working. A thread of its own times each commit,
// so it can report and diagnose a commit that hangs.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "client/base/mutex.h"
#include "server/master/core/executor.h"
#include "server/store/store.h"

namespace drover {

struct HealthOptions {
  // A commit that takes longer than this counts as hung. A large commit gets
  // one second more for each 8 MiB.
  Duration hang_after = std::chrono::seconds(5);
  // Describes what a thread of this process is waiting for, given its id. It
  // may block.
  std::function<std::string(pid_t)> describe_thread;
  std::function<void()> on_failure;  // It is called for each failed commit.
};

// Thread-safe. Only Stop can be held up by a store that hangs.
class StoreHealth {
 public:
  StoreHealth(const Store& store, HealthOptions options);
  ~StoreHealth() { Stop(); }

  // Joins the monitoring thread. After this, only Check uses the store.
  void Stop() { monitor_.Stop(); }

  // The committer's thread reports its progress with these. `bytes` is the
  // commit's estimated size.
  void BeginCommit(size_t bytes);
  void EndCommit();
  void NoteFailure(const absl::Status& cause);
  void NoteRecovery();

  // While a commit hangs, returns an error that describes the hang.
  absl::Status CheckHang() const;
  // Returns an error while the store hangs or fails. A store that fails again
  // soon after a recovery counts as failing between the failures too.
  absl::Status Check() const;

 private:
  struct OpenCommit {
    SteadyTime began;
    Duration allowed{0};
    pid_t thread = 0;
  };

  void Tick();
  void DetectHang();

  const Store& store_;
  const HealthOptions options_;
  // Whether `hang_` is an error, so that CheckHang usually needs no lock.
  std::atomic<bool> hangs_ = false;

  mutable Mutex mutex_;
  std::optional<OpenCommit> commit_ DROVER_GUARDED_BY(mutex_);
  absl::Status hang_ DROVER_GUARDED_BY(mutex_);
  absl::Status last_failure_ DROVER_GUARDED_BY(mutex_);
  std::optional<SteadyTime> failed_at_ DROVER_GUARDED_BY(mutex_);
  bool recovered_ DROVER_GUARDED_BY(mutex_) = true;
  SteadyTime failing_until_ DROVER_GUARDED_BY(mutex_);

  // The state that was logged last. Only Tick uses these.
  bool logged_hang_ = false;
  absl::Status logged_problem_;
  Executor monitor_{"drover-health", /*threads=*/1};
};

}  // namespace drover
