// Uses every name in the public headers of 0.1.0. It is compiled and never run.

#include "drover/client.h"
#include "drover/credentials.h"
#include "drover/handler.h"
#include "drover/paths.h"
#include "drover/pool.h"
#include "drover/pool/future.h"
#include "drover/pool/task.h"
#include "drover/work_manager.h"
#include "drover/worker.h"

namespace release_0_1_0 {

namespace client = drover::client;
namespace pool = drover::pool;
namespace v1 = drover::v1;
using absl::Status;
using absl::StatusOr;
using std::chrono::seconds;

// Each argument must convert to its type.
template <typename... Types>
void Have(const std::type_identity_t<Types>&... values);

class OwnClock : public pool::Clock {
  pool::TimePoint Now() const override;
};

class OwnTask : public pool::Task {
 public:
  OwnTask() = default;
  explicit OwnTask(pool::Duration period) : Task(period) {}

 private:
  std::string Describe() const override;
  void Run(pool::Context& context) override;
  std::optional<bool> IsStuck(const pool::Activity& activity) override;
  void OnChange(pool::Change change, const pool::Activity& activity) override;
  void OnEnd(const pool::Outcome& outcome) override;
};

// As a test of a handler would have it.
class OwnContext final : public drover::JobContext {
  int64_t job_id() const override;
  int attempt() const override;
  const std::vector<std::string>& args() const override;
  std::string_view payload() const override;
  std::stop_token stop_token() const override;
  void Heartbeat() override;
  void ReportProgress(std::optional<double> fraction,
                      std::string_view note) override;
};

void UsePool(const pool::Activity& activity, const pool::Outcome& outcome,
             const pool::Refused& refused, const pool::Withdrawn& withdrawn) {
  const pool::StuckPolicy policy = pool::RunningLongerThan(seconds(1));
  pool::Pool threads(
      pool::Options{.slots = 1,
                    .max_limbo = 1,
                    .max_queued = 1,
                    .stuck_policy = policy,
                    .tick = seconds(1),
                    .suspension_after = seconds(1),
                    .shutdown_grace = seconds(1),
                    .clock = std::make_shared<OwnClock>(),
                    .start_thread = [](const std::function<void()>&) {}});
  const pool::Listener listener{
      .on_start = [](const pool::Task&) {},
      .on_change = [](pool::Change, const pool::Activity&) {},
      .on_end = [](const pool::Task&, const pool::Outcome&) {}};
  const pool::Future<size_t> future = threads.Submit(
      [](pool::Context& context) {
        context.Heartbeat();
        Have<std::stop_token>(context.stop_token());
        return context.slot();
      },
      pool::TaskOptions{.name = "name",
                        .stuck_policy = pool::SilentLongerThan(seconds(1)),
                        .listener = listener,
                        .repeat_after = seconds(1)});
  threads.Submit([] {}).Get();
  const std::vector futures = {future};
  Have<bool, bool, bool, size_t>(future.ready(), future.Wait(),
                                 future.Wait(pool::kForever), future.Get());
  Have<bool, bool>(pool::WaitForAll(futures),
                   pool::WaitForAll(futures, seconds(1)));
  Have<std::optional<size_t>>(pool::WaitForAny(futures));
  Have<std::optional<size_t>>(pool::WaitForAny(futures, seconds(1)));

  pool::Task& task = future.task();
  task.Cancel();
  Have<std::string, pool::Task::Phase, bool, bool>(
      task.Describe(), task.phase(), task.finished(), task.Withdraw());
  Have<std::optional<size_t>>(pool::Task::WaitForAny({}, threads.last_tick()));
  const std::vector<std::shared_ptr<pool::Task>> tasks = {
      std::make_shared<OwnTask>()};
  Have<pool::Admission, pool::Admission, pool::Admission>(
      threads.TrySubmit(tasks), threads.TrySubmit(tasks[0]), refused.why());
  Have<std::runtime_error, std::runtime_error>(refused, withdrawn);

  threads.Resize(2);
  const pool::Snapshot now = threads.Inspect();
  Have<std::vector<pool::Activity>, size_t, size_t, size_t, size_t, uint64_t,
       bool>(now.threads, now.slots, now.queued, now.limbo, now.max_limbo,
             now.replaced, now.degraded);
  Have<std::shared_ptr<pool::Task>, size_t, std::thread::id, pool::Duration,
       pool::Duration, bool, bool>(
      activity.task, activity.slot, activity.thread, activity.running_for,
      activity.silent_for, activity.stuck, activity.detached);
  Have<std::exception_ptr, bool>(outcome.error, outcome.late);
  Have<bool>(threads.Shutdown(seconds(1)));

  using Phase = pool::Task::Phase;
  Have<std::vector<Phase>>({Phase::kNew, Phase::kQueued, Phase::kRunning,
                            Phase::kDone, Phase::kWithdrawn});
  Have<std::vector<pool::Change>>(
      {pool::Change::kStuck, pool::Change::kDetached, pool::Change::kMoving});
  Have<std::vector<pool::Admission>>({pool::Admission::kAccepted,
                                      pool::Admission::kQueueFull,
                                      pool::Admission::kShutDown});
}

// `stop` is nothing, or a token.
void UseCalls(const client::Client& c, client::WorkManager& manager,
              const auto&... stop) {
  const std::vector<client::JobId> ids;
  const client::WaitOptions wait{.timeout = seconds(1),
                                 .return_on_stuck = true,
                                 .return_on_failure = true};
  const client::Receiver<v1::Job> take = [](const v1::Job&) { return true; };
  const client::Scheduled<client::JobId> batch =
      c.Schedule(v1::ScheduleRequest(), stop...);
  Have<Status, std::vector<int64_t>, std::vector<int>>(
      batch.status, batch.accepted, batch.duplicate_indexes);
  Have<StatusOr<v1::WaitForAllResponse>>(c.WaitForAll(ids, wait, stop...));
  Have<StatusOr<v1::WaitForAnyResponse>>(c.WaitForAny(ids, wait, stop...));
  Have<Status>(c.Watch(v1::WatchRequest(),
                       client::Receiver<v1::WatchResponse>(), stop...));
  Have<Status>(c.ReadOutput(v1::ReadOutputRequest(),
                            client::Receiver<v1::ReadOutputResponse>(),
                            stop...));
  Have<StatusOr<v1::Job>>(c.GetJob(1, stop...));
  Have<Status>(c.BatchGetJobs(ids, take, stop...));
  Have<Status>(c.ListJobs(v1::ListJobsRequest(), take, stop...));
  Have<StatusOr<v1::ExplainJobResponse>>(c.ExplainJob(1, stop...));
  Have<StatusOr<v1::CancelResponse>>(c.Cancel(ids, stop...));
  Have<StatusOr<v1::CancelResponse>>(c.Cancel(v1::JobFilter(), stop...));
  Have<StatusOr<v1::RescheduleResponse>>(c.Reschedule(ids, stop...));
  Have<StatusOr<v1::RescheduleResponse>>(
      c.Reschedule(v1::JobFilter(), stop...));
  Have<StatusOr<v1::ListWorkersResponse>>(c.ListWorkers(stop...));
  Have<StatusOr<v1::Worker>>(c.DrainWorker(v1::DrainWorkerRequest(), stop...));
  Have<StatusOr<v1::Worker>>(
      c.ResizeWorker(v1::ResizeWorkerRequest(), stop...));
  Have<StatusOr<v1::ListQueuesResponse>>(c.ListQueues(stop...));
  Have<StatusOr<v1::Queue>>(c.PauseQueue("name", stop...));
  Have<StatusOr<v1::Queue>>(c.ResumeQueue("name", stop...));
  Have<StatusOr<v1::ListFeedsResponse>>(c.ListFeeds(stop...));
  Have<StatusOr<v1::ListResourcesResponse>>(c.ListResources(stop...));
  Have<StatusOr<v1::Resource>>(c.ReleaseResource("name", stop...));
  Have<Status>(c.Backup(client::Receiver<v1::BackupResponse>(), stop...));

  const client::WorkListener listener = [](const v1::Event&) {};
  const std::vector<client::WorkItem> items;
  Have<StatusOr<client::WorkItem>>(
      manager.Schedule(v1::JobSpec(), listener, stop...));
  Have<client::Scheduled<client::WorkItem>>(
      manager.Schedule(v1::ScheduleRequest(), listener, stop...));
  Have<StatusOr<client::WaitResult>>(manager.WaitForAll(items, wait, stop...));
  Have<StatusOr<client::WaitResult>>(manager.WaitForAny(items, wait, stop...));
}

void UseClient(const client::WorkItem& item, const client::WaitResult& result) {
  const drover::Credentials credentials{.token = "token",
                                        .token_file = "file",
                                        .tls = true,
                                        .tls_ca = "file",
                                        .tls_cert = "file",
                                        .tls_key = "file",
                                        .tls_server_name = "name"};
  Have<StatusOr<client::Client>>(client::Client::Connect(
      client::ClientOptions{.address = "host:1",
                            .credentials = credentials,
                            .patience = seconds(1),
                            .wait_for_server = true,
                            .on_outage = [](const Status&) {}}));
  const client::Client c = client::Client::Connect().value();
  client::WorkManager plain(c);
  client::WorkManager manager(
      c, client::WorkManagerOptions{
             .on_listener_error = [](int64_t, const std::exception_ptr&) {}});
  UseCalls(manager.client(), manager);
  UseCalls(c, manager, std::stop_token());
  Have<bool, bool, bool>(c.WaitForAll({}).ok(), c.WaitForAny({}).ok(),
                         plain.Schedule(v1::JobSpec()).ok());
  Have<bool, bool>(plain.WaitForAll({}).ok(), plain.WaitForAny({}).ok());
  Have<std::string, bool, bool>(c.address(), c.is_local(),
                                client::IsFinished(item.state()));
  Have<int64_t, std::shared_future<client::WorkItem::Outcome>>(item.id(),
                                                               item.future());
  Have<StatusOr<v1::Event>>(item.future().get());
  Have<v1::Wait::Reason, std::vector<client::WorkItem>,
       std::vector<client::WorkItem>>(result.reason, result.finished,
                                      result.stuck);
  Have<std::filesystem::path, std::string_view, std::string_view>(
      drover::DefaultDataDir(), drover::kSocketFileName,
      drover::kTokenFileName);
}

int UseWorker(int argc, char** argv) {
  const drover::Handler handler = [](drover::JobContext& job) {
    job.Heartbeat();
    return std::string(job.payload());
  };
  OwnContext context;
  Have<StatusOr<std::string>>(handler(context));
  const drover::Handlers handlers = {{"name", handler}};
  const drover::NodeOptions options{.handlers = handlers,
                                    .config = "file",
                                    .slots = 1,
                                    .name = "name",
                                    .labels = {{"key", "value"}}};
  using Started = StatusOr<std::unique_ptr<drover::Node>>;
  Have<Started, Started>(
      drover::Node::StartWorker({"host:1"}, options),
      drover::Node::StartWorker({"host:1"}, options, drover::Credentials()));
  const Started node = drover::Node::StartServer("folder", options);
  Have<std::string>((*node)->address());
  (*node)->Drain();
  (*node)->AwaitDrain();
  return drover::Main(argc, argv, handlers);
}

}  // namespace release_0_1_0
