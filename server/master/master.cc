#include "server/master/master.h"

#include <algorithm>
#include <utility>

#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "server/master/calls/active_calls.h"
#include "server/master/calls/backup_calls.h"
#include "server/master/calls/control_calls.h"
#include "server/master/calls/output_calls.h"
#include "server/master/calls/read_calls.h"
#include "server/master/calls/schedule_calls.h"
#include "server/master/calls/sliced_call.h"
#include "server/master/calls/wait_calls.h"
#include "server/master/calls/watch_calls.h"
#include "server/master/calls/worker_calls.h"
#include "server/master/core/retention.h"
#include "server/store/entry_table.h"

namespace drover {
namespace {

// Runs `work(done)` on the executor. `work` must arrange for `done` to be
// called. If the executor refuses it, `done` gets the error.
template <typename Response>
void WorkOn(Executor& executor, Done<Response> done, auto work) {
  const auto shared = std::make_shared<Done<Response>>(std::move(done));
  const absl::Status posted = executor.Post([shared, work] { work(*shared); });
  if (!posted.ok()) (*shared)(posted);
}

template <typename Response>
void AnswerOn(Executor& executor, Done<Response> done, auto answer) {
  WorkOn(executor, std::move(done),
         [answer](const auto& then) { then(answer()); });
}

}  // namespace

// The parts that calls may use, and those that only Master uses.
struct Master::Parts : CallContext {
  using CallContext::CallContext;

  // A call that uses the store on its caller's thread must register here, so
  // that Stop waits for it. Stop joins all other threads that use the store.
  ActiveCalls active_calls;
  // Calls such as Cancel and Reschedule block until their commits are durable,
  // so they do not run on the readers. Reschedules share one thread with
  // retention: see Retention.
  Executor controls{"drover-control", /*threads=*/2};
  Executor reschedules{"drover-retain", /*threads=*/1};
  Mutex feeds_mutex;
  std::vector<v1::Feed> feeds DROVER_GUARDED_BY(feeds_mutex);
  ScheduleCalls schedule_calls{*this};
  BackupCalls backups{*this};
  Retention retention{*this, loop, attachments, reschedules};
};

absl::StatusOr<std::unique_ptr<Master>> Master::Start(
    std::unique_ptr<Store> store, const SchedulerOptions& options,
    Catalog catalog, HealthOptions health) {
  DROVER_RETURN_IF_ERROR(MakeRouter(options.router).status());
  std::unique_ptr<Master> master(new Master(std::make_unique<Parts>(
      std::move(store), options, std::move(catalog), std::move(health))));
  DROVER_RETURN_IF_ERROR(master->parts_->loop.Start());
  DROVER_RETURN_IF_ERROR(master->parts_->attachments.Start());
  master->parts_->retention.Start();
  return master;
}

Master::Master(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Master::~Master() { Stop(); }

void Master::Stop() {
  // The order matters. The loop stops before the executors, so that their
  // remaining calls are refused and do not wait for commits. The store is
  // closed last, when no thread is left that could use it.
  parts_->active_calls.Close();
  parts_->backups.Stop();
  parts_->attachments.Stop();
  parts_->loop.Stop();
  parts_->controls.Stop();
  parts_->reschedules.Stop();
  parts_->readers.Stop();
  parts_->commit_bus.Close();
  parts_->worker_requests.AbandonAll();
  parts_->alarms.Stop();
  parts_->health.Stop();
  parts_->owned_store.reset();
}

void Master::PrepareToStop() { parts_->disk_guard.PrepareToStop(); }

std::shared_ptr<Endpoint> Master::LocalEndpoint() { return parts_->channels; }

std::shared_ptr<MasterInbox> Master::Connect(
    std::shared_ptr<WorkerInbox> worker) {
  return parts_->channels->Open(std::move(worker), /*local=*/false);
}

void Master::Reconfigure(Catalog catalog) {
  parts_->catalog.SetRules(std::move(catalog));
}

void Master::SetKeys(const Keyring& keys) { parts_->catalog.SetKeys(keys); }

MasterStatistics Master::Statistics() const {
  MasterStatistics statistics = parts_->loop.Statistics();
  const MutexLock lock(parts_->feeds_mutex);
  statistics.feeds_troubled = std::ranges::count_if(
      parts_->feeds,
      [](const v1::Feed& feed) { return !feed.problem().empty(); });
  statistics.store_bytes = parts_->retention.store_bytes();
  return statistics;
}

absl::Status Master::Health() const {
  const ActiveCalls::Entry entry = parts_->active_calls.Enter();
  return entry ? parts_->health.Check() : ShuttingDown();
}

void Master::Schedule(std::string_view request,
                      Done<v1::ScheduleResponse> done) {
  const ActiveCalls::Entry entry = parts_->active_calls.Enter();
  if (!entry) return done(ShuttingDown());
  parts_->schedule_calls.Schedule(request, Submitter::kClient, {},
                                  std::move(done));
}

void Master::ScheduleLimited(std::string_view request,
                             Done<v1::ScheduleResponse> done) {
  const ActiveCalls::Entry entry = parts_->active_calls.Enter();
  if (!entry) return done(ShuttingDown());
  parts_->schedule_calls.Schedule(request, Submitter::kLimitedClient, {},
                                  std::move(done));
}

std::shared_ptr<void> Master::LendWhileWaiting(std::string_view caller,
                                               AwaitedJobs jobs) {
  return parts_->nested_waits.Begin(caller, std::move(jobs));
}

void Master::ScheduleWithSavedStates(const v1::ScheduleRequest& request,
                                     std::vector<SavedStateWrite> saved_states,
                                     Done<v1::ScheduleResponse> done) {
  const ActiveCalls::Entry entry = parts_->active_calls.Enter();
  if (!entry) return done(ShuttingDown());
  parts_->schedule_calls.Schedule(request.SerializeAsString(),
                                  Submitter::kServer, std::move(saved_states),
                                  std::move(done));
}

void Master::WriteSavedStates(std::vector<SavedStateWrite> saved_states,
                              Done<std::monostate> done) {
  const auto finish =
      [done = std::move(done)](const absl::StatusOr<Reply>& reply) {
        reply.ok() ? done(std::monostate()) : done(reply.status());
      };
  absl::Status status = ValidateSavedStates(saved_states, /*batch_size=*/0);
  input::WriteSavedStates write{.saved_states = std::move(saved_states)};
  if (status.ok()) status = parts_->CallScheduler(std::move(write), finish);
  if (!status.ok()) finish(status);
}

absl::StatusOr<std::vector<SavedState>> Master::ReadSavedStates(
    const std::string& prefix) {
  const ActiveCalls::Entry entry = parts_->active_calls.Enter();
  if (!entry) return ShuttingDown();
  // After a failed commit, the read is refused until recovery has begun a new
  // epoch. Before that, the commit could still appear in the store.
  DROVER_RETURN_IF_ERROR(parts_->loop.VisitScheduler([](const Scheduler&) {}));
  DROVER_ASSIGN_OR_RETURN(const auto snapshot, parts_->store.Read());
  return SavedStatesWithPrefix(*snapshot, prefix);
}

std::shared_ptr<PendingCall> Master::WaitForAll(
    const v1::WaitForAllRequest& request, Done<v1::WaitForAllResponse> done) {
  return StartWait(*parts_, request, std::move(done));
}

std::shared_ptr<PendingCall> Master::WaitForAny(
    const v1::WaitForAnyRequest& request, Done<v1::WaitForAnyResponse> done) {
  return StartWait(*parts_, request, std::move(done));
}

std::shared_ptr<Stream<v1::WatchResponse>> Master::Watch(
    const v1::WatchRequest& request) {
  return StartWatch(*parts_, request);
}

std::shared_ptr<Stream<v1::ReadOutputResponse>> Master::ReadOutput(
    const v1::ReadOutputRequest& request) {
  return StartReadingOutput(*parts_, request);
}

std::shared_ptr<Stream<v1::AttachResponse>> Master::Attach(
    const v1::AttachRequest& request) {
  return parts_->attachments.Attach(request);
}

void Master::UpdateAttachment(const v1::UpdateAttachmentRequest& request,
                              Done<v1::UpdateAttachmentResponse> done) {
  parts_->attachments.Update(
      request, [this, &request, done = std::move(done)](auto response) {
        if (response.ok() && request.has_input())
          parts_->loop.ForwardStdin(request.name(), request.input());
        done(std::move(response));
      });
}

std::shared_ptr<Stream<v1::BackupResponse>> Master::Backup(
    const v1::BackupRequest& /*request*/) {
  return parts_->backups.Start();
}

void Master::GetServerStatus(const v1::GetServerStatusRequest& /*request*/,
                             Done<v1::ServerStatus> done) {
  std::exchange(done, nullptr)(Status());
}

absl::StatusOr<v1::ServerStatus> Master::Status() const {
  const ActiveCalls::Entry entry = parts_->active_calls.Enter();
  if (!entry) return ShuttingDown();
  v1::ServerStatus status;
  status.set_store_problem(std::string(Health().message()));
  status.set_store_bytes(parts_->retention.store_bytes());
  status.set_max_store_bytes(parts_->catalog.Get()->retention.SizeCap(
      parts_->store.disk_space().disk_bytes));
  status.set_refusal(
      std::string(parts_->disk_guard.CheckRoomForNewJobs().message()));
  return status;
}

void Master::GetJob(const v1::GetJobRequest& request, Done<v1::Job> done) {
  AnswerOn(parts_->readers, std::move(done),
           [&] { return ReadJob(*parts_, JobId(request.id())); });
}

std::shared_ptr<PendingCall> Master::BatchGetJobs(
    const v1::BatchGetJobsRequest& request,
    Done<v1::BatchGetJobsResponse> done) {
  // This and ListJobs take one slice. RunInSlices lets them be cancelled while
  // queued.
  return RunInSlices<v1::BatchGetJobsResponse>(
      parts_->readers, [&] { return Read(*parts_, request); }, std::move(done));
}

std::shared_ptr<PendingCall> Master::ListJobs(
    const v1::ListJobsRequest& request, Done<v1::ListJobsResponse> done) {
  return RunInSlices<v1::ListJobsResponse>(
      parts_->readers, [&] { return Read(*parts_, request); }, std::move(done));
}

void Master::ExplainJob(const v1::ExplainJobRequest& request,
                        Done<v1::ExplainJobResponse> done) {
  WorkOn(parts_->readers, std::move(done),
         [&](const auto& then) { drover::ExplainJob(*parts_, request, then); });
}

void Master::ListWorkers(const v1::ListWorkersRequest& request,
                         Done<v1::ListWorkersResponse> done) {
  WorkOn(parts_->readers, std::move(done), [&](const auto& then) {
    drover::ListWorkers(*parts_, request, then);
  });
}

void Master::DrainWorker(const v1::DrainWorkerRequest& request,
                         Done<v1::Worker> done) {
  WorkOn(parts_->readers, std::move(done), [&](const auto& then) {
    drover::DrainWorker(*parts_, request, then);
  });
}

void Master::ResizeWorker(const v1::ResizeWorkerRequest& request,
                          Done<v1::Worker> done) {
  WorkOn(parts_->readers, std::move(done), [&](const auto& then) {
    drover::ResizeWorker(*parts_, request, then);
  });
}

void Master::RestartWorker(const v1::RestartRequest& request,
                           Done<v1::RestartResponse> done) {
  WorkOn(parts_->readers, std::move(done), [&](const auto& then) {
    drover::RestartWorker(*parts_, request, then);
  });
}

void Master::ListQueues(const v1::ListQueuesRequest& request,
                        Done<v1::ListQueuesResponse> done) {
  AnswerOn(parts_->readers, std::move(done),
           [&] { return Read(*parts_, request); });
}

void Master::ReportFeeds(std::vector<v1::Feed> feeds) {
  const MutexLock lock(parts_->feeds_mutex);
  parts_->feeds = std::move(feeds);
}

void Master::ListFeeds(const v1::ListFeedsRequest& request,
                       Done<v1::ListFeedsResponse> done) {
  AnswerOn(parts_->readers, std::move(done), [&] {
    const MutexLock lock(parts_->feeds_mutex);
    return Read(parts_->feeds, request);
  });
}

void Master::ListResources(const v1::ListResourcesRequest& request,
                           Done<v1::ListResourcesResponse> done) {
  AnswerOn(parts_->readers, std::move(done),
           [&] { return Read(*parts_, request); });
}

std::shared_ptr<PendingCall> Master::Cancel(const v1::CancelRequest& request,
                                            Done<v1::CancelResponse> done) {
  const bool by_filter = request.has_filter();
  const auto pending = RunInSlices(
      parts_->controls, CancelJobs(*parts_, request), std::move(done));
  // A cancel by ids cannot be called off, because an interrupted client may
  // exit before the cancel of its jobs has run.
  return by_filter ? pending : nullptr;
}

std::shared_ptr<PendingCall> Master::Reschedule(
    const v1::RescheduleRequest& request, Done<v1::RescheduleResponse> done) {
  return RunInSlices(parts_->reschedules,
                     RescheduleJobs(*parts_, request, Submitter::kClient),
                     std::move(done));
}

std::shared_ptr<PendingCall> Master::RescheduleLimited(
    const v1::RescheduleRequest& request, Done<v1::RescheduleResponse> done) {
  return RunInSlices(
      parts_->reschedules,
      RescheduleJobs(*parts_, request, Submitter::kLimitedClient),
      std::move(done));
}

void Master::PauseQueue(const v1::PauseQueueRequest& request,
                        Done<v1::Queue> done) {
  AnswerOn(parts_->controls, std::move(done),
           [&] { return SetPaused(*parts_, request.name(), /*paused=*/true); });
}

void Master::ResumeQueue(const v1::ResumeQueueRequest& request,
                         Done<v1::Queue> done) {
  AnswerOn(parts_->controls, std::move(done), [&] {
    return SetPaused(*parts_, request.name(), /*paused=*/false);
  });
}

void Master::ReleaseResource(const v1::ReleaseResourceRequest& request,
                             Done<v1::Resource> done) {
  AnswerOn(parts_->controls, std::move(done),
           [&] { return drover::ReleaseResource(*parts_, request); });
}

}  // namespace drover
