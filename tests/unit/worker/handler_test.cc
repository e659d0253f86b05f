// Tests of a worker running C++ handlers: results, hangs, credit, reconnects
// and drains.

#include <future>
#include <stdexcept>

#include "client/base/limits.h"
#include "tests/unit/worker/worker_fixture.h"

namespace drover {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using ::testing::UnorderedElementsAre;
using v1::Report;

v1::Assignment StuckAfter(int ms, v1::Assignment assignment) {
  assignment.set_stuck_after_ms(ms);
  return assignment;
}

TEST_F(WorkerTest, IntroducesItselfWithNoCreditAhead) {
  options_.slots = 3;
  Start();
  const Received received = master_->received();
  EXPECT_EQ(received.hellos[0].name(), "local");
  EXPECT_THAT(received.offer.tasks(),
              ElementsAre("echo", "hang", "noop", "sleep"));
  EXPECT_FALSE(received.offer.runs_commands());
  EXPECT_EQ(received.credit.running(), 3);
  EXPECT_EQ(received.credit.ahead(), 0);
  ASSERT_TRUE(worker_->Resize(5).ok());
  master_->Await([](const Received& h) { return h.credit.running() == 5; });
  EXPECT_EQ(Inspect(0).worker().slots_size(), 5);
  EXPECT_FALSE(worker_->Resize(-1).ok());
}

TEST_F(WorkerTest, BadOptionsAreRefusedByName) {
  const auto error = [](WorkerOptions options) {
    return std::string(Worker::Start(std::move(options)).status().message());
  };
  EXPECT_THAT(error({.name = "\xff"}),
              HasSubstr(R"(worker's name has a control character: "\xff")"));
  EXPECT_THAT(error({.slots = -1}), HasSubstr("slots"));
  EXPECT_THAT(error({.kill_grace = -1s}), HasSubstr("kill_grace"));
  EXPECT_THAT(error({.handlers = {{"noop", options_.handlers["hang"]}}}),
              HasSubstr("noop is built in"));
}

TEST_F(WorkerTest, BuiltInTasksDoWhatTheySay) {
  Start();
  EXPECT_EQ(RunToEnd(Task(1, "echo", {"a", "b"})).payload(), "a b");
  v1::Assignment echo = Task(2, "echo", {"a"});
  echo.mutable_task()->set_payload("\xff");
  EXPECT_EQ(RunToEnd(echo).payload(), "\xff");
  const v1::Result slept = RunToEnd(Task(3, "sleep", {"0.02"}));
  EXPECT_FALSE(slept.has_failure());
  EXPECT_TRUE(slept.run_time().seconds() > 0 ||
              slept.run_time().nanos() >= 20'000'000);
  EXPECT_FALSE(RunToEnd(Task(4, "sleep", {"1ms"})).has_failure());
  EXPECT_THAT(RunToEnd(Task(5, "sleep", {"soon"})).failure().message(),
              HasSubstr("\"soon\""));
  EXPECT_THAT(RunToEnd(Task(6, "unheard-of")).failure().message(),
              HasSubstr("no task \"unheard-of\""));
}

TEST_F(WorkerTest, HandlersErrorsExceptionsAndOversizeResultsAreFailures) {
  options_.handlers["bad"] =
      [](JobContext& job) -> absl::StatusOr<std::string> {
    if (job.job_id() == 1) return absl::NotFoundError("no \xff");
    if (job.job_id() == 2) throw std::runtime_error("boom");
    if (job.job_id() == 3) throw job.attempt();
    return std::string(kMaxResultBytes + 1, 'x');
  };
  Start();
  int id = 0;
  for (const char* words : {"no \\x", "boom", "exception", "over the limit"}) {
    const v1::Failure failure = RunToEnd(Task(++id, "bad")).failure();
    EXPECT_EQ(failure.reason(), v1::Failure::HANDLER_ERROR);
    EXPECT_THAT(failure.message(), HasSubstr(words));
  }
}

TEST_F(WorkerTest, EveryJobOfAFloodGetsOneLastReportInBoundedMessages) {
  options_.slots = 4;
  Start();
  std::vector<v1::Assignment> batch;
  for (int id = 1; id <= 5000; ++id) {
    batch.push_back(Task(id, "echo"));
    if (id <= 8) batch.back().mutable_task()->mutable_payload()->resize(kMiB);
  }
  Assign(batch);
  master_->Await(
      [](const Received& received) { return received.jobs_ended == 5000; });
}

// A clock that stands still, so that every job seems to take no time.
class FrozenClock : public pool::Clock {
 public:
  pool::TimePoint Now() const override { return pool::TimePoint(1h); }
};

TEST_F(WorkerTest, WorkSentAheadIsReturnedFromBehindASlowJob) {
  options_.clock = std::make_shared<FrozenClock>();
  Start();
  RunToEnd(Task(1, "noop"));
  EXPECT_GT(master_->received().credit.ahead(), 0);
  Assign({Task(2, "hang"), Task(3, "noop"), Task(4, "noop")});
  Await(3, Report::RETURNED);
  Await(4, Report::RETURNED);
  Await(2, Report::STARTED);
  EXPECT_EQ(master_->received().credit.ahead(), 0);
}

TEST_F(WorkerTest, RecallAndStopReturnOnlyWhatHasNotStarted) {
  Start();
  Assign({Task(1, "hang")});
  Await(1, Report::STARTED);
  v1::MasterMessage message;
  *message.add_assignments() = Task(2, "noop");
  *message.add_assignments() = Task(3, "noop");
  for (v1::Ticket* ticket :
       {message.add_recalls(), message.add_recalls(), message.add_stops()}) {
    ticket->set_ticket(1);
  }
  message.mutable_recalls(0)->set_job_id(1);
  message.mutable_recalls(1)->set_job_id(2);
  message.mutable_stops(0)->set_job_id(3);
  message.add_inspections()->set_id(100);
  master_->Send(message);
  master_->Await([](const Received& h) { return h.findings.contains(100); });
  EXPECT_EQ(ReportKinds(2), "RETURNED");
  EXPECT_EQ(ReportKinds(3), "RETURNED");
  Release();
  EXPECT_FALSE(Await(1, Report::ENDED).stopped());
}

TEST_F(WorkerTest, OverdueHandlerGoesToLimboAndItsResultArrivesLate) {
  Start();
  Assign({StuckAfter(50, Task(42, "hang"))});
  const v1::Diagnosis diagnosis = Await(42, Report::STUCK).diagnosis();
  EXPECT_EQ(diagnosis.cause(), v1::Diagnosis::OVERDUE);
  EXPECT_THAT(diagnosis.summary(), StartsWith("job 42 has been running for "));
  EXPECT_EQ(master_->received().credit.running(), 2);
  EXPECT_FALSE(RunToEnd(Task(43, "noop")).has_failure());
  const v1::Worker status = worker_->Status();
  ASSERT_EQ(status.limbo_size(), 1);
  EXPECT_EQ(status.limbo(0).activity(), "hang");
  EXPECT_EQ(status.slots_replaced(), 1);
  Release();
  EXPECT_EQ(Await(42, Report::ENDED).result().payload(), "released");
  EXPECT_EQ(ReportKinds(42), "STARTED STUCK ENDED");
  EXPECT_EQ(master_->received().credit.running(), 1);
}

TEST_F(WorkerTest, WithLimboFullAStuckJobKeepsItsSlot) {
  options_.max_limbo = 0;
  Start();
  Assign({StuckAfter(1, Task(1, "hang"))});
  Await(1, Report::STUCK);
  EXPECT_EQ(master_->received().credit.running(), 1);
  EXPECT_EQ(worker_->Status().health(), v1::Worker::DEGRADED);
}

TEST_F(WorkerTest, StalledHandlerMovesAgainAndStallsAgain) {
  options_.diagnosis_wait = 1min;
  options_.handlers["twice"] = [released = released_](JobContext& job) {
    released->wait(false);
    job.Heartbeat();
    while (!job.stop_token().stop_requested()) std::this_thread::sleep_for(1s);
    return std::string();
  };
  Start();
  v1::Assignment job = Task(1, "twice");
  job.set_stall_after_ms(100);
  Assign({job});
  const v1::Diagnosis diagnosis = Await(1, Report::STUCK).diagnosis();
  EXPECT_THAT(diagnosis.summary(),
              StartsWith("job 1 has made no progress for"));
  EXPECT_THAT(diagnosis.summary(), HasSubstr("in task twice, thread "));
  EXPECT_EQ(diagnosis.processes_size(), 1);
  Release();
  master_->Await(
      [](Received& received) { return received.jobs[1].reports.size() >= 4; });
  EXPECT_THAT(ReportKinds(1), StartsWith("STARTED STUCK MOVING STUCK"));
}

TEST_F(WorkerTest, HandlerThatComputesSilentlyIsNotStalled) {
  options_.handlers["spin"] = [released = released_](JobContext&) {
    while (!*released) {
    }
    return std::string();
  };
  Start();
  v1::Assignment job = Task(1, "spin");
  job.set_stall_after_ms(1000);
  Assign({job});
  Await(1, Report::STARTED);
  AwaitRunningFor(2);
  EXPECT_EQ(ReportKinds(1), "STARTED");
}

TEST_F(WorkerTest, HungDiagnosisHoldsUpNeitherStuckNorEnded) {
  const auto blocker = std::make_shared<std::promise<void>>();
  options_.diagnose_thread = [released = released_,
                              held = blocker->get_future().share()](
                                 pid_t, const process::DiagnosisAids&) {
    *released = true;  // The job ends while it is being diagnosed.
    released->notify_all();
    held.wait();
    return process::Diagnosis{};
  };
  options_.diagnosis_wait = 200ms;
  Start();
  RunToEnd(StuckAfter(1, Task(1, "hang")));
  EXPECT_EQ(ReportKinds(1), "STARTED STUCK ENDED");
  EXPECT_THAT(Await(1, Report::STUCK).diagnosis().summary(),
              HasSubstr("it is running hang, and the look"));
  worker_.reset();
  blocker->set_value();
}

TEST_F(WorkerTest, StopAndTimeoutReachAHandlersToken) {
  options_.kill_grace = 1min;
  Start();
  Assign({Task(1, "sleep", {"1h"})});
  Await(1, Report::STARTED);
  Stop(1);
  EXPECT_TRUE(Await(1, Report::ENDED).stopped());
  v1::Assignment timed = Task(2, "sleep", {"1h"});
  timed.set_timeout_ms(30);
  EXPECT_EQ(RunToEnd(timed).failure().reason(), v1::Failure::TIMED_OUT);
  EXPECT_FALSE(Await(2, Report::ENDED).stopped());
}

TEST_F(WorkerTest, HandlerThatIgnoresItsTokenIsUnstoppable) {
  options_.kill_grace = 30ms;
  Start();
  Assign({Task(1, "hang")});
  Await(1, Report::STARTED);
  Stop(1);
  EXPECT_EQ(Await(1, Report::STUCK).diagnosis().cause(),
            v1::Diagnosis::UNSTOPPABLE);
  EXPECT_EQ(worker_->Status().limbo_size(), 1);
  Release();
  EXPECT_TRUE(Await(1, Report::ENDED).stopped());
}

TEST_F(WorkerTest, ProgressIsThinnedOutAndTheLatestArrives) {
  options_.handlers["count"] = [released = released_](JobContext& job) {
    for (int i = 0; i < 10'000; ++i) job.ReportProgress(0.1, "early");
    job.ReportProgress(7, "last \xff");
    released->wait(false);
    return std::string();
  };
  Start();
  const auto start = std::chrono::steady_clock::now();
  Assign({Task(1, "count")});
  Received received = master_->Await([](Received& h) {
    return !h.jobs[1].reports.empty() &&
           h.jobs[1].reports.back().progress().fraction() == 1;
  });
  EXPECT_LE(std::ssize(received.jobs[1].reports),
            2 + (std::chrono::steady_clock::now() - start) / 250ms);
  EXPECT_THAT(worker_->Status().slots(0).progress().note(),
              StartsWith("last \\x"));
}

TEST_F(WorkerTest, ReconnectSaysWhatIsHeldAndResendsWhatWasNotAcknowledged) {
  Start();
  RunToEnd(Task(1, "noop"));
  master_->SetAcknowledging(false);
  RunToEnd(Task(2, "noop"));
  Assign({Task(3, "hang")});
  Await(3, Report::STARTED);
  master_->Disconnect();
  const Received received =
      master_->Await([](const Received& h) { return h.repeats >= 2; });
  ASSERT_EQ(received.hellos.size(), 2);
  EXPECT_EQ(received.hellos[0].instance(), received.hellos[1].instance());
  std::vector<int64_t> held;
  for (const auto& ticket : received.hellos[1].held()) {
    held.push_back(ticket.job_id());
  }
  EXPECT_THAT(held, UnorderedElementsAre(2, 3));
  Release();
  Await(3, Report::ENDED);
}

TEST_F(WorkerTest, DrainLetsAJobFinishAndTakesNoMore) {
  Start();
  Assign({Task(1, "hang")});
  Await(1, Report::STARTED);
  auto drained = std::async([&] { return worker_->Drain(1h); });
  master_->Await([](const Received& h) { return h.credit.running() == 0; });
  EXPECT_EQ(worker_->Status().health(), v1::Worker::DRAINING);
  Assign({Task(2, "noop")});
  Await(2, Report::RETURNED);
  Release();
  EXPECT_TRUE(drained.get());
  EXPECT_EQ(ReportKinds(1), "STARTED ENDED");
  EXPECT_TRUE(master_->received().goodbye);
}

TEST_F(WorkerTest, DrainCutShortLeavesWhatItStopsUnreported) {
  options_.slots = 2;
  options_.kill_grace = 30ms;
  Start();
  Assign({Task(1, "sleep", {"1h"}), Task(2, "hang")});
  Await(1, Report::STARTED);
  Await(2, Report::STARTED);
  auto drained = std::async([&] { return worker_->Drain(1h); });
  worker_->CutDrainShort();
  EXPECT_TRUE(drained.get());
  EXPECT_EQ(ReportKinds(1), "STARTED");
  EXPECT_EQ(ReportKinds(2), "STARTED");
}

TEST_F(WorkerTest, DrainWaitsNeitherForLimboNorForEverForTheMaster) {
  options_.kill_grace = 1h;
  options_.goodbye_wait = 20ms;
  Start();
  Assign({StuckAfter(1, Task(1, "hang"))});
  Await(1, Report::STUCK);
  master_->SetAcknowledging(false);
  EXPECT_FALSE(worker_->Drain(1h));
  EXPECT_TRUE(master_->received().goodbye);
}

TEST_F(WorkerTest, HungHandlerOutlivesItsWorker) {
  const auto stopped = std::make_shared<std::promise<bool>>();
  options_.handlers["late"] = [released = released_, stopped](JobContext& job) {
    released->wait(false);
    while (!job.stop_token().stop_requested()) std::this_thread::yield();
    job.ReportProgress(0.5, job.args().at(0));
    stopped->set_value(job.job_id() == 1);
    return std::string();
  };
  Start();
  Assign({Task(1, "late", {"still here"})});
  Await(1, Report::STARTED);
  worker_.reset();
  Release();
  EXPECT_TRUE(stopped->get_future().get());
  // The hung thread holds the last reference to the handler, until it exits.
  options_.handlers.clear();
  while (stopped.use_count() > 1) std::this_thread::sleep_for(1ms);
}

}  // namespace
}  // namespace drover
