// The master: it implements the WorkManager API and serves workers' channels,
// with no transport of its own. This class only wires things together. core/
// runs the scheduler and commits its steps, and calls/ implements the calls.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "drover/v1/work_manager.pb.h"
#include "server/channel/channel.h"
#include "server/master/core/call.h"
#include "server/master/core/store_health.h"
#include "server/model/catalog.h"
#include "server/model/saved_state.h"
#include "server/model/statistics.h"
#include "server/scheduler/scheduler.h"
#include "server/store/store.h"

namespace drover {

// Thread-safe. Only Start, Stop and ReadSavedStates block. The methods that are
// named after RPCs are described in work_manager.proto. A request must stay
// alive until its `done` has been called.
class Master {
 public:
  // Recovers the state in the store, and starts the master's threads.
  static absl::StatusOr<std::unique_ptr<Master>> Start(
      std::unique_ptr<Store> store, const SchedulerOptions& options,
      Catalog catalog, HealthOptions health = {});
  ~Master();

  // Commits the inputs that have arrived, closes the workers' channels, ends
  // open and later calls with UNAVAILABLE, and closes the store. The store's
  // locks and connections are thus released even if open calls keep the master
  // in memory.
  void Stop();

  // Must be called before the built-in worker drains, so that its results are
  // not deferred on a full disk: see DiskSpaceGuard::PrepareToStop.
  void PrepareToStop();

  // Returns the endpoint for a worker in this process. The endpoint may outlive
  // the master.
  std::shared_ptr<Endpoint> LocalEndpoint();
  // Opens a channel for a remote worker, in the manner of Endpoint::Open.
  std::shared_ptr<MasterInbox> Connect(std::shared_ptr<WorkerInbox> worker);

  // Replaces the catalog, except for its encryption keys.
  void Reconfigure(Catalog catalog);
  // Replaces the encryption keys. `keys` must include every earlier key,
  // because a job that needs one may have been assigned but not yet sent.
  void SetKeys(const Keyring& keys);
  MasterStatistics Statistics() const;
  // Returns OK unless the store hangs or fails. DATA_LOSS means damage that
  // does not prevent commits. It never waits for the store.
  absl::Status Health() const;

  absl::StatusOr<v1::ServerStatus> Status() const;

  // `request` is a serialized ScheduleRequest. It need only stay alive until
  // this method returns.
  void Schedule(std::string_view request, Done<v1::ScheduleResponse> done);
  // Schedule for a caller that is not an admin, whose jobs are confined.
  void ScheduleLimited(std::string_view request,
                       Done<v1::ScheduleResponse> done);
  // These two return null if `done` has been called already.
  std::shared_ptr<PendingCall> WaitForAll(const v1::WaitForAllRequest& request,
                                          Done<v1::WaitForAllResponse> done);
  std::shared_ptr<PendingCall> WaitForAny(const v1::WaitForAnyRequest& request,
                                          Done<v1::WaitForAnyResponse> done);
  std::shared_ptr<Stream<v1::WatchResponse>> Watch(
      const v1::WatchRequest& request);
  std::shared_ptr<Stream<v1::ReadOutputResponse>> ReadOutput(
      const v1::ReadOutputRequest& request);
  std::shared_ptr<Stream<v1::AttachResponse>> Attach(
      const v1::AttachRequest& request);
  void UpdateAttachment(const v1::UpdateAttachmentRequest& request,
                        Done<v1::UpdateAttachmentResponse> done);
  std::shared_ptr<Stream<v1::BackupResponse>> Backup(
      const v1::BackupRequest& request);

  void GetServerStatus(const v1::GetServerStatusRequest& request,
                       Done<v1::ServerStatus> done);
  void GetJob(const v1::GetJobRequest& request, Done<v1::Job> done);
  std::shared_ptr<PendingCall> BatchGetJobs(
      const v1::BatchGetJobsRequest& request,
      Done<v1::BatchGetJobsResponse> done);
  std::shared_ptr<PendingCall> ListJobs(const v1::ListJobsRequest& request,
                                        Done<v1::ListJobsResponse> done);
  void ExplainJob(const v1::ExplainJobRequest& request,
                  Done<v1::ExplainJobResponse> done);
  void ListWorkers(const v1::ListWorkersRequest& request,
                   Done<v1::ListWorkersResponse> done);
  void DrainWorker(const v1::DrainWorkerRequest& request,
                   Done<v1::Worker> done);
  void ResizeWorker(const v1::ResizeWorkerRequest& request,
                    Done<v1::Worker> done);
  // Restart, for a request that names a worker.
  void RestartWorker(const v1::RestartRequest& request,
                     Done<v1::RestartResponse> done);
  void ListQueues(const v1::ListQueuesRequest& request,
                  Done<v1::ListQueuesResponse> done);
  void ListFeeds(const v1::ListFeedsRequest& request,
                 Done<v1::ListFeedsResponse> done);
  void ListResources(const v1::ListResourcesRequest& request,
                     Done<v1::ListResourcesResponse> done);

  // Returns null for a request by job ids, which is carried out even if its
  // client disconnects.
  std::shared_ptr<PendingCall> Cancel(const v1::CancelRequest& request,
                                      Done<v1::CancelResponse> done);
  std::shared_ptr<PendingCall> Reschedule(const v1::RescheduleRequest& request,
                                          Done<v1::RescheduleResponse> done);
  // Reschedule for a caller that is not an admin, which confines the jobs.
  std::shared_ptr<PendingCall> RescheduleLimited(
      const v1::RescheduleRequest& request, Done<v1::RescheduleResponse> done);
  void ReleaseResource(const v1::ReleaseResourceRequest& request,
                       Done<v1::Resource> done);
  void PauseQueue(const v1::PauseQueueRequest& request, Done<v1::Queue> done);
  void ResumeQueue(const v1::ResumeQueueRequest& request, Done<v1::Queue> done);

  // Has the job whose $DROVER_CALLER is `caller` lend its CPUs to `jobs`, until
  // the result is destroyed. The master must outlive the result.
  std::shared_ptr<void> LendWhileWaiting(std::string_view caller,
                                         AwaitedJobs jobs);

  // Schedules jobs for a feed, which may use the reserved labels. The saved
  // states are written in order, in the same commit as the jobs. After
  // UNAVAILABLE or RESOURCE_EXHAUSTED, ReadSavedStates shows whether that
  // commit took place.
  void ScheduleWithSavedStates(const v1::ScheduleRequest& request,
                               std::vector<SavedStateWrite> saved_states,
                               Done<v1::ScheduleResponse> done);
  void WriteSavedStates(std::vector<SavedStateWrite> saved_states,
                        Done<std::monostate> done);
  // Returns the saved states whose keys begin with `prefix`, sorted by key. It
  // blocks on the store.
  absl::StatusOr<std::vector<SavedState>> ReadSavedStates(
      const std::string& prefix);
  // Sets the feeds that ListFeeds returns. Their strings must be valid UTF-8.
  void ReportFeeds(std::vector<v1::Feed> feeds);

 private:
  struct Parts;
  explicit Master(std::unique_ptr<Parts> parts);

  const std::unique_ptr<Parts> parts_;
};

}  // namespace drover
