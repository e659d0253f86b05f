// Schedules jobs as work items that have futures and listeners. The API is
// modelled on CommonJ's WorkManager.
#pragma once

#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "drover/attachment.h"
#include "drover/client.h"

namespace drover::client {

// Is called for each event of a job, once and in order, from ACCEPTED to its
// end. All listeners of a WorkManager run on one thread, with no lock held, so
// a slow listener delays the rest. A listener may run before Schedule has
// returned. It may schedule more work, but must not wait on that WorkManager's
// futures.
using WorkListener = std::function<void(const v1::Event&)>;

// A handle to an accepted job. It is thread-safe and cheap to copy. It may
// outlive its WorkManager, and dropping it does not affect the job.
class WorkItem {
 public:
  // The last event of the job, which has its result. A job that failed still
  // gives an event. An error means that the job can no longer be followed.
  using Outcome = absl::StatusOr<v1::Event>;

  JobId id() const;
  // The state in the latest event that the listener has handled.
  v1::Job::State state() const;
  // Becomes ready once the listener has handled the job's last event.
  std::shared_future<Outcome> future() const;

 private:
  friend class WorkManager;
  struct Shared;

  explicit WorkItem(std::shared_ptr<Shared> shared);

  std::shared_ptr<Shared> shared_;
};

// Why a wait returned, and which of its items had finished or were stuck. The
// items are in the order in which the caller gave them.
struct WaitResult {
  v1::Wait::Reason reason = v1::Wait::FINISHED;
  std::vector<WorkItem> finished;
  std::vector<WorkItem> stuck;
};

struct WorkManagerOptions {
  // Receives an exception that a listener threw, on the listeners' thread.
  // Without it the exception is dropped. Either way the listener still gets
  // later events.
  std::function<void(JobId, std::exception_ptr)> on_listener_error;
  // An attachment that keeps the jobs until the caller releases them. Without
  // it, the WorkManager makes its own, and releases each job when it finishes.
  std::shared_ptr<Attachment> attachment;
};

// Schedules jobs and follows their events. It uses two threads and two streams
// however many jobs there are. It finds its jobs by the label
// "drover-work-manager", to which it gives a random value. It is thread-safe.
class WorkManager {
 public:
  explicit WorkManager(Client client, WorkManagerOptions options = {});
  // Waits for a running listener, so a listener must not destroy its manager.
  // Unfinished jobs go on, and their futures get CANCELLED.
  ~WorkManager();

  // Both return once the work is on the server's disk. See Client::Schedule.
  // A batch must have no `request_id` and no `unique_key`.
  absl::StatusOr<WorkItem> Schedule(v1::JobSpec spec,
                                    WorkListener listener = {},
                                    const std::stop_token& stop = {});
  Scheduled<WorkItem> Schedule(v1::ScheduleRequest batch,
                               WorkListener listener = {},
                               const std::stop_token& stop = {});

  // When a wait returns, the futures of the items in `finished` are ready.
  //
  // INVALID_ARGUMENT: an item is another WorkManager's.
  // FAILED_PRECONDITION: called from a listener.
  // Any other error is that of an item which can no longer be followed.
  absl::StatusOr<WaitResult> WaitForAll(std::span<const WorkItem> items,
                                        const WaitOptions& options = {},
                                        const std::stop_token& stop = {});
  absl::StatusOr<WaitResult> WaitForAny(std::span<const WorkItem> items,
                                        const WaitOptions& options = {},
                                        const std::stop_token& stop = {});

  // Returns the client, for every other RPC.
  const Client& client() const;

 private:
  class Tracker;

  std::unique_ptr<Tracker> tracker_;
};

}  // namespace drover::client
