// Notices a store that hangs or fails.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "server/master/core/executor.h"
#include "server/store/store.h"

namespace drover {

struct HealthOptions {
  // A commit that takes longer hangs. It gets a second more for each 8 MiB.
  Duration hang_after = std::chrono::seconds(5);
  // Says what a thread of this process waits on, given its id. It may block.
  std::function<std::string(pid_t)> describe_thread;
  // Called for each commit that fails.
  std::function<void()> on_failure;
};

// Thread-safe. No call but Stop waits for the store.
class StoreHealth {
 public:
  StoreHealth(const Store& store, HealthOptions options);
  ~StoreHealth() { Stop(); }

  // Afterwards only Check touches the store.
  void Stop() { monitor_.Stop(); }

  // These are for the thread that commits. `bytes` is roughly the commit's
  // size.
  void BeginCommit(size_t bytes);
  void EndCommit();
  void NoteFailure(const absl::Status& cause);
  void NoteRecovery();

  // An error while a commit hangs.
  absl::Status CheckHang() const;
  // An error while the store hangs or fails. A store that fails again soon
  // after it has recovered counts as failing in between too.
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
  // Whether hang_ is an error.
  std::atomic<bool> hangs_ = false;

  mutable std::mutex mutex_;
  // All guarded by mutex_.
  std::optional<OpenCommit> commit_;
  absl::Status hang_;
  absl::Status last_failure_;
  std::optional<SteadyTime> failed_at_;
  bool recovered_ = true;
  SteadyTime failing_until_;

  // What Tick last logged.
  bool logged_hang_ = false;
  absl::Status logged_problem_;
  Executor monitor_{"drover-health", 1};
};

}  // namespace drover
