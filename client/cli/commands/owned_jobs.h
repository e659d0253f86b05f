// What `run` and `map` share: they own their jobs, and pass their output on.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <set>
#include <stop_token>
#include <thread>
#include <vector>

#include "client/base/mutex.h"
#include "client/cli/commands/interrupt.h"
#include "client/cli/output/console.h"
#include "drover/attachment.h"
#include "drover/client.h"

namespace drover::cli {

// Jobs that are cancelled if the process is interrupted, and suspended while it
// is. Thread-safe.
class OwnedJobs {
 public:
  // Also makes a closed pipe an error to handle, not the end of the process.
  // `on_notice` is not called before Schedule is, nor after this is destroyed.
  OwnedJobs(client::Client client, Console& console,
            client::Attachment::NoticeListener on_notice);
  ~OwnedJobs();

  // The jobs must be scheduled with its name.
  const std::shared_ptr<client::Attachment>& attachment() const {
    return attachment_;
  }

  // Owns the jobs that `schedule` returns. An interrupt waits for that call, so
  // that no job is left behind; after one, the call is not made.
  void Schedule(const std::function<std::vector<client::JobId>()>& schedule);
  // Takes back a job that has finished, even before Schedule has returned.
  void MarkFinished(client::JobId id);
  bool IsUnfinished(client::JobId id);

  // Cancels every job, says so, and adopts no more. Gives those that had not
  // finished. Commands get `signal` in place of SIGTERM, unless it is 0.
  std::vector<client::JobId> CancelAll(int signal = 0);
  bool cancelled() const { return cancelled_; }

 private:
  void OnInterrupt(int signal);
  void SetSuspended(bool suspended);
  void ExplainIfBlocked(client::JobId id, const std::stop_token& stop) const;

  const client::Client client_;
  Console& console_;
  std::atomic<bool> cancelled_ = false;
  // Held throughout Schedule and CancelAll.
  Mutex schedule_mutex_;
  Mutex mutex_;
  std::set<client::JobId> unfinished_ DROVER_GUARDED_BY(mutex_);
  std::set<client::JobId> finished_early_ DROVER_GUARDED_BY(mutex_);
  const std::shared_ptr<client::Attachment> attachment_;
  std::jthread explainer_ DROVER_GUARDED_BY(schedule_mutex_);
  // Set when the owner has written all that it is going to.
  std::promise<void> owner_done_;
  InterruptHandler interrupt_;
};

}  // namespace drover::cli
