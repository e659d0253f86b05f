// Tests the C++ client library against a real droverd.

#include "drover/client.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <fstream>
#include <future>
#include <map>
#include <stdexcept>

#include "client/base/mutex.h"
#include "drover/work_manager.h"
#include "tests/unit/client/live_server.h"

namespace drover::client {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;
using State = v1::Job::State;

template <typename Condition>
bool Eventually(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kLongEnough;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(milliseconds(5));
  }
  return true;
}

v1::JobSpec Task(const std::string& name, const std::string& payload = "") {
  v1::JobSpec spec;
  spec.mutable_task()->set_name(name);
  spec.mutable_task()->set_payload(payload);
  return spec;
}

v1::JobSpec Script(const std::string& script) {
  v1::JobSpec spec;
  for (const std::string& word : {std::string("sh"), {"-c"}, script}) {
    spec.mutable_command()->add_argv(word);
  }
  return spec;
}

// Returns a job that stays ACCEPTED until it is cancelled.
v1::JobSpec DelayedJob() {
  v1::JobSpec spec = Task("noop");
  spec.mutable_delay()->set_seconds(86'400);
  return spec;
}

v1::ScheduleRequest Copies(int count, const v1::JobSpec& spec) {
  v1::ScheduleRequest request;
  for (int i = 0; i < count; ++i) *request.add_jobs() = spec;
  return request;
}

// Records the states that a listener sees for each job. It is thread-safe.
class StateRecorder {
 public:
  WorkListener Listener() {
    return [this](const v1::Event& event) {
      const MutexLock lock(mutex_);
      states_[event.job_id()].push_back(event.state());
    };
  }
  std::vector<State> Of(JobId id) {
    const MutexLock lock(mutex_);
    return states_[id];
  }

 private:
  Mutex mutex_;
  std::map<JobId, std::vector<State>> states_ DROVER_GUARDED_BY(mutex_);
};

class ClientTest : public testing::Test {
 protected:
  ClientOptions Options(const std::string& socket) {
    ClientOptions options = OptionsFor(socket);
    options.on_outage = [this](const absl::Status&) { ++outages_; };
    return options;
  }

  JobId Schedule(const v1::JobSpec& spec) {
    const auto [status, ids, duplicates, warnings] =
        client_.Schedule(Copies(1, spec));
    EXPECT_TRUE(status.ok()) << status;
    return ids.at(0);
  }

  int CountJobs() {
    int count = 0;
    EXPECT_TRUE(
        client_.ListJobs({}, [&](const auto&) { return ++count; }).ok());
    return count;
  }

  // Returns a script that runs until OpenGate is called.
  std::string WaitForGateScript() const {
    return "until [ -e " + server_.Path("gate") + " ]; do sleep 0.02; done";
  }
  void OpenGate() const { std::ofstream(server_.Path("gate")).flush(); }

  // Kills the server, and restarts it once `calls` open calls have noticed.
  void CrashAndRestart(int calls) {
    const int before = outages_;
    server_.Kill();
    EXPECT_TRUE(Eventually([&] { return outages_ >= before + calls; }));
    server_.Start();
  }

  LiveServer server_;
  std::atomic<int> outages_ = 0;
  const Client client_ = Client::Connect(Options(server_.socket())).value();
};

TEST_F(ClientTest, ConnectDoesNotWaitForAServerUnlessAsked) {
  const auto client =
      Client::Connect({.address = "unix:" + server_.Path("no")});
  EXPECT_TRUE(absl::IsUnavailable(client.status()));
}

TEST_F(ClientTest, OutageEndsACallByPatienceTimeoutOrStop) {
  const std::vector ids = {Schedule(DelayedJob())};
  ClientOptions options = Options(server_.socket());
  options.patience = milliseconds(100);
  options.wait_for_server = false;
  const Client impatient = Client::Connect(options).value();
  server_.Kill();

  EXPECT_TRUE(absl::IsUnavailable(impatient.GetJob(ids[0]).status()));
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      client_.WaitForAll(ids, {.timeout = milliseconds(100)}).status()));
  const int before = outages_;
  const std::jthread waiter([&](const std::stop_token& stop) {
    EXPECT_TRUE(absl::IsCancelled(client_.WaitForAll(ids, {}, stop).status()));
  });
  EXPECT_TRUE(Eventually([&] { return outages_ > before; }));
}

TEST_F(ClientTest, ScheduleWhoseAnswerIsLostInACrashMakesNoDuplicate) {
  Relay relay(server_.Path("relay"), server_.socket());
  const Client relayed =
      Client::Connect(Options(server_.Path("relay"))).value();
  ASSERT_TRUE(relayed.ListQueues().ok());
  relay.LoseAnswers();
  auto scheduling = std::async(std::launch::async, [&] {
    return relayed.Schedule(Copies(3, DelayedJob()));
  });
  EXPECT_TRUE(Eventually([&] { return CountJobs() == 3; }));
  CrashAndRestart(1);

  const auto [status, ids, duplicates, warnings] = scheduling.get();
  EXPECT_TRUE(status.ok()) << status;
  EXPECT_THAT(ids, SizeIs(3));
  EXPECT_EQ(CountJobs(), 3);
}

TEST_F(ClientTest, WaitsRideOutACrash) {
  const std::vector ids = {Schedule(Script(WaitForGateScript())),
                           Schedule(Script(WaitForGateScript()))};
  auto all =
      std::async(std::launch::async, [&] { return client_.WaitForAll(ids); });
  auto any =
      std::async(std::launch::async, [&] { return client_.WaitForAny(ids); });
  CrashAndRestart(2);
  OpenGate();
  EXPECT_TRUE(all.get().value().all_finished());
  EXPECT_EQ(any.get().value().finished(0).state(), v1::Job::COMPLETED);
}

TEST_F(ClientTest, WatchOfIdsRepeatsNothingAfterACrash) {
  const JobId id = Schedule(DelayedJob());
  v1::WatchRequest request;
  request.add_job_ids(id);
  StateRecorder recorder;
  auto watching = std::async(std::launch::async, [&] {
    return client_.Watch(request, [&](const v1::WatchResponse& response) {
      std::ranges::for_each(response.events(), recorder.Listener());
      return true;
    });
  });
  EXPECT_TRUE(Eventually([&] { return !recorder.Of(id).empty(); }));
  CrashAndRestart(1);
  EXPECT_TRUE(client_.Cancel(std::vector{id}).ok());
  EXPECT_TRUE(watching.get().ok());
  EXPECT_THAT(recorder.Of(id),
              ElementsAre(v1::Job::ACCEPTED, v1::Job::CANCELLED));
}

TEST_F(ClientTest, FollowedOutputRepeatsNothingAfterACrash) {
  v1::ReadOutputRequest request;
  request.set_job_id(Schedule(Script("echo begin $DROVER_ATTEMPT; " +
                                     WaitForGateScript() + "; echo end")));
  request.set_follow(true);
  std::string output;
  std::atomic<bool> begun = false;
  auto reading = std::async(std::launch::async, [&] {
    return client_.ReadOutput(request, [&](const auto& piece) {
      output += piece.data();
      return begun = true;
    });
  });
  EXPECT_TRUE(Eventually([&] { return begun.load(); }));
  CrashAndRestart(1);
  OpenGate();
  EXPECT_TRUE(reading.get().ok());
  EXPECT_EQ(output, "begin 1\nend\n");
}

TEST_F(ClientTest, SetsPastTheLimitsAreSplit) {
  v1::ScheduleRequest request = Copies(100'001, {});
  *request.mutable_defaults() = DelayedJob();
  const auto [status, ids, duplicates, warnings] = client_.Schedule(request);
  ASSERT_TRUE(status.ok()) << status;
  ASSERT_EQ(ids.size(), 100'001);
  EXPECT_EQ(client_.WaitForAny(ids, {.timeout = seconds(0)}).value().reason(),
            v1::Wait::TIMEOUT);

  // The one job that ends is in the last part.
  ASSERT_TRUE(client_.Cancel(std::vector{ids.back()}).ok());
  EXPECT_EQ(client_.WaitForAny(ids).value().finished(0).id(), ids.back());
  const auto early = client_.WaitForAll(ids, {.return_on_failure = true});
  EXPECT_EQ(early.value().reason(), v1::Wait::FAILURE);
  EXPECT_EQ(early->jobs_size(), 100'001);
  EXPECT_FALSE(early->all_finished());

  EXPECT_EQ(client_.Cancel(ids).value().count(), 100'000);
  EXPECT_TRUE(client_.WaitForAll(ids).value().all_finished());
  EXPECT_EQ(client_.WaitForAll(ids, {.return_on_failure = true})->reason(),
            v1::Wait::FAILURE);
}

TEST_F(ClientTest, ServerAndWorkManagerAgreeWhenTheLastJobFails) {
  WorkManager manager(client_);
  const std::vector items = {manager.Schedule(Script("exit 1")).value()};
  const std::vector ids = {items[0].id()};
  for (const bool on_failure : {true, false}) {
    const WaitOptions options{.return_on_failure = on_failure};
    const auto reason = on_failure ? v1::Wait::FAILURE : v1::Wait::FINISHED;
    EXPECT_EQ(manager.WaitForAll(items, options).value().reason, reason);
    EXPECT_EQ(manager.WaitForAny(items, options).value().reason, reason);
    EXPECT_EQ(client_.WaitForAll(ids, options).value().reason(), reason);
    EXPECT_EQ(client_.WaitForAny(ids, options).value().reason(), reason);
    EXPECT_TRUE(client_.WaitForAll(ids, options).value().all_finished());
  }
}

TEST_F(ClientTest, RefusedPartLeavesTheIdsOfEarlierParts) {
  v1::ScheduleRequest request = Copies(10'001, DelayedJob());
  request.add_jobs();
  const auto [status, ids, duplicates, warnings] = client_.Schedule(request);
  EXPECT_THAT(status.ToString(), HasSubstr("jobs[1]"));
  EXPECT_EQ(ids.size(), 10'000);
}

TEST_F(ClientTest, FutureHoldsTheResultAfterTheLastListenerCall) {
  StateRecorder recorder;
  WorkManager manager(client_);
  const WorkItem echo =
      manager.Schedule(Task("echo", "hi"), recorder.Listener()).value();
  const WorkItem failing = manager.Schedule(Script("exit 7")).value();
  EXPECT_EQ(echo.future().get().value().result().payload(), "hi");
  EXPECT_THAT(
      recorder.Of(echo.id()),
      ElementsAre(v1::Job::ACCEPTED, v1::Job::STARTED, v1::Job::COMPLETED));
  EXPECT_EQ(failing.future().get().value().result().exit_code(), 7);
  EXPECT_EQ(failing.state(), v1::Job::FAILED);
  EXPECT_TRUE(
      absl::IsInvalidArgument(manager.Schedule(v1::JobSpec()).status()));
}

TEST_F(ClientTest, ListenersGetEachEventOnceThroughACrashUnderLoad) {
  StateRecorder recorder;
  WorkManager manager(client_);
  std::atomic<int> batches = 0;
  std::atomic<bool> crashed = false;
  const auto submit = [&] {
    std::vector<WorkItem> items;
    for (int left = 5; left > 0; left -= crashed ? 1 : 0, ++batches) {
      const auto [status, accepted, duplicates, warnings] =
          manager.Schedule(Copies(20, Task("noop")), recorder.Listener());
      EXPECT_TRUE(status.ok()) << status;
      items.insert(items.end(), accepted.begin(), accepted.end());
    }
    return items;
  };
  auto first = std::async(std::launch::async, submit);
  auto second = std::async(std::launch::async, submit);
  EXPECT_TRUE(Eventually([&] { return batches >= 10; }));
  CrashAndRestart(3);
  crashed = true;
  std::vector<WorkItem> items = first.get();
  std::ranges::copy(second.get(), std::back_inserter(items));

  ASSERT_EQ(manager.WaitForAll(items).value().finished.size(), items.size());
  EXPECT_EQ(CountJobs(), items.size());
  for (const WorkItem& item : items) {
    // The crash may have interrupted one attempt.
    constexpr State kAccepted = v1::Job::ACCEPTED;
    constexpr State kStarted = v1::Job::STARTED;
    constexpr State kCompleted = v1::Job::COMPLETED;
    ASSERT_THAT(recorder.Of(item.id()),
                testing::AnyOf(ElementsAre(kAccepted, kStarted, kCompleted),
                               ElementsAre(kAccepted, kStarted, kAccepted,
                                           kStarted, kCompleted)));
  }
}

TEST_F(ClientTest, WaitsOnItemsReturnEarlyOnlyWhenAsked) {
  const std::string fifo = server_.Path("fifo");
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  v1::JobSpec hanging = Script("cat " + fifo);
  hanging.mutable_stuck_after()->set_nanos(50'000'000);
  WorkManager manager(client_);
  const std::vector items = {manager.Schedule(hanging).value(),
                             manager.Schedule(DelayedJob()).value()};

  const auto stuck = manager.WaitForAll(items, {.return_on_stuck = true});
  EXPECT_EQ(stuck.value().reason, v1::Wait::STUCK);
  EXPECT_EQ(stuck->stuck.at(0).id(), items[0].id());
  EXPECT_EQ(
      manager.WaitForAny(items, {.timeout = milliseconds(20)}).value().reason,
      v1::Wait::TIMEOUT);

  ASSERT_TRUE(client_.Cancel(std::vector{items[1].id()}).ok());
  EXPECT_EQ(manager.WaitForAny(items).value().finished.at(0).id(),
            items[1].id());
  EXPECT_EQ(
      manager.WaitForAll(items, {.return_on_failure = true}).value().reason,
      v1::Wait::FAILURE);

  std::ofstream(fifo) << "late";
  EXPECT_THAT(manager.WaitForAll(items).value().finished, SizeIs(2));
  EXPECT_EQ(items[0].state(), v1::Job::COMPLETED);
  EXPECT_TRUE(
      absl::IsInvalidArgument(WorkManager(client_).WaitForAll(items).status()));
}

TEST_F(ClientTest, ListenerMayThrowAndScheduleButNotWait) {
  std::atomic<int> thrown = 0;
  std::promise<WorkItem> next;
  WorkManager manager(client_,
                      {[&](JobId, const std::exception_ptr&) { ++thrown; }});
  const auto first =
      manager.Schedule(Task("noop"), [&](const v1::Event& event) {
        if (event.state() != v1::Job::COMPLETED) throw std::runtime_error("no");
        const std::vector items = {manager.Schedule(Task("noop")).value()};
        EXPECT_TRUE(
            absl::IsFailedPrecondition(manager.WaitForAll(items).status()));
        next.set_value(items[0]);
      });
  ASSERT_TRUE(first.ok());
  EXPECT_EQ(next.get_future().get().future().get().value().state(),
            v1::Job::COMPLETED);
  EXPECT_EQ(thrown, 2);
}

TEST_F(ClientTest, OutstandingItemsNeedNoThreadsAndOutliveTheirManager) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                         {});
  };
  const auto before = threads();
  std::vector<WorkItem> items;
  {
    WorkManager manager(client_);
    items = manager.Schedule(Copies(2'000, DelayedJob())).accepted;
    EXPECT_LT(threads(), before + 100);
  }
  ASSERT_EQ(items.size(), 2'000);
  EXPECT_TRUE(absl::IsCancelled(items[0].future().get().status()));
  EXPECT_EQ(client_.GetJob(items[0].id()).value().state(), v1::Job::ACCEPTED);
}

TEST_F(ClientTest, ReplacedStoreFailsTheFuturesButNotTheManager) {
  WorkManager manager(client_);
  const std::vector lost = {manager.Schedule(DelayedJob()).value()};
  server_.Kill();
  std::filesystem::remove_all(server_.Path("data"));
  server_.Start();
  EXPECT_TRUE(absl::IsOutOfRange(manager.WaitForAll(lost).status()));
  EXPECT_TRUE(manager.Schedule(Task("noop")).value().future().get().ok());
}

}  // namespace
}  // namespace drover::client
