// Ties the jobs of `drover run` and `drover map` to this process, so that
// Ctrl-C and Ctrl-Z act on them as on a shell's own commands.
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
#include "client/cli/commands/job_monitor.h"
#include "client/cli/output/console.h"
#include "drover/attachment.h"
#include "drover/client.h"

namespace drover::cli {

// A set of jobs that are cancelled if this process is interrupted, and
// suspended while this process is stopped. Thread-safe.
class OwnedJobs {
 public:
  // Ignores SIGPIPE, so that a closed pipe is an error that the caller can
  // handle. `on_notice` is never called before Schedule is, or after this
  // object is destroyed.
  OwnedJobs(client::Client client, Console& console,
            client::Attachment::NoticeListener on_notice);
  ~OwnedJobs() { owner_done_.set_value(); }

  // The jobs must be scheduled with this attachment's name.
  const std::shared_ptr<client::Attachment>& attachment() const {
    return attachment_;
  }
  const JobMonitor& monitor() const { return monitor_; }

  // Calls `schedule`, and owns the jobs whose ids it returns. CancelAll waits
  // for that call, so that no job is left behind. After CancelAll, `schedule`
  // is not called.
  void Schedule(const std::function<std::vector<client::JobId>()>& schedule);
  // This may be called before Schedule has returned.
  void MarkFinished(client::JobId id);
  bool IsUnfinished(client::JobId id);

  // Cancels every unfinished job, tells the user, and returns the ids of the
  // cancelled jobs. Their commands get `signal` instead of SIGTERM, unless
  // `signal` is 0.
  std::vector<client::JobId> CancelAll(int signal = 0);
  bool cancelled() const { return cancelled_; }

 private:
  void OnInterrupt(int signal);
  void SetSuspended(bool suspended);
  void ExplainIfBlocked(client::JobId id, const std::stop_token& stop) const;

  const client::Client client_;
  Console& console_;
  std::atomic<bool> cancelled_ = false;
  // Held throughout Schedule and CancelAll. It is locked before `mutex_`.
  Mutex schedule_mutex_;
  Mutex mutex_;
  std::set<client::JobId> unfinished_ DROVER_GUARDED_BY(mutex_);
  // Jobs that finished before Schedule learned their ids.
  std::set<client::JobId> finished_early_ DROVER_GUARDED_BY(mutex_);
  const std::shared_ptr<client::Attachment> attachment_;
  JobMonitor monitor_;
  // Runs ExplainIfBlocked for the first job.
  std::jthread explainer_ DROVER_GUARDED_BY(schedule_mutex_);
  // Set by the destructor, when the subcommand has written all of its output.
  std::promise<void> owner_done_;
  InterruptHandler interrupt_;
};

}  // namespace drover::cli
