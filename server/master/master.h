// A master: the whole WorkManager API and the master's end of its channels,
// without a transport.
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

// Thread-safe, and no call blocks but Start, Stop and ReadSavedStates.
// work_manager.proto describes the calls. A request must stay alive until its
// `done` is called.
class Master {
 public:
  // Recovers what the store holds. The store must be kept until Stop has
  // returned.
  static absl::StatusOr<std::unique_ptr<Master>> Start(
      std::unique_ptr<Store> store, const SchedulerOptions& options,
      Catalog catalog, HealthOptions health = {});
  ~Master();

  // Commits what has arrived, closes the channels, and ends every call, now and
  // later, with UNAVAILABLE. Afterwards the store is not touched.
  void Stop();

  // Call it before the built-in worker drains.
  void PrepareToStop();

  // For a worker in this process. It may outlive the master.
  std::shared_ptr<Endpoint> LocalEndpoint();
  // Opens the channel of a worker elsewhere, as Endpoint::Open does.
  std::shared_ptr<MasterInbox> Connect(std::shared_ptr<WorkerInbox> worker);

  // Takes all of the catalog but its keys.
  void Reconfigure(Catalog catalog);
  // They must have every key that the master has had, as a job may have been
  // assigned under one and not yet be sent.
  void SetKeys(const Keyring& keys);
  MasterStatistics Statistics() const;
  // OK unless the store hangs or fails. DATA_LOSS is for damage that stops no
  // commit. It never waits for the store.
  absl::Status Health() const;

  // What GetServerStatus answers.
  absl::StatusOr<v1::ServerStatus> Status() const;

  // `request` is a serialized ScheduleRequest, which is read during the call.
  void Schedule(std::string_view request, Done<v1::ScheduleResponse> done);
  // Null if `done` has been called already.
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
  void ListQueues(const v1::ListQueuesRequest& request,
                  Done<v1::ListQueuesResponse> done);
  void ListFeeds(const v1::ListFeedsRequest& request,
                 Done<v1::ListFeedsResponse> done);
  void ListResources(const v1::ListResourcesRequest& request,
                     Done<v1::ListResourcesResponse> done);

  // Null for ids, as that is carried out even if its client goes.
  std::shared_ptr<PendingCall> Cancel(const v1::CancelRequest& request,
                                      Done<v1::CancelResponse> done);
  std::shared_ptr<PendingCall> Reschedule(const v1::RescheduleRequest& request,
                                          Done<v1::RescheduleResponse> done);
  void ReleaseResource(const v1::ReleaseResourceRequest& request,
                       Done<v1::Resource> done);
  void PauseQueue(const v1::PauseQueueRequest& request, Done<v1::Queue> done);
  void ResumeQueue(const v1::ResumeQueueRequest& request, Done<v1::Queue> done);

  // For the server's own submitters, which may use the reserved labels. The
  // memos are written in order, in the commit that accepts the jobs. After
  // UNAVAILABLE or RESOURCE_EXHAUSTED, ReadSavedStates tells whether that took
  // place.
  void ScheduleWithSavedStates(const v1::ScheduleRequest& request,
                               std::vector<SavedStateWrite> saved_states,
                               Done<v1::ScheduleResponse> done);
  void WriteSavedStates(std::vector<SavedStateWrite> saved_states,
                        Done<std::monostate> done);
  // In order of key. Blocks on the store.
  absl::StatusOr<std::vector<SavedState>> ReadSavedStates(
      const std::string& prefix);
  // What ListFeeds answers from now on. Their strings must be UTF-8.
  void ReportFeeds(std::vector<v1::Feed> feeds);

 private:
  struct Parts;
  explicit Master(std::unique_ptr<Parts> parts);

  const std::unique_ptr<Parts> parts_;
};

}  // namespace drover
