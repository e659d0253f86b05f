// Tests the master's own timers, for workers that do not apply timeouts, find
// stuck attempts or obey stops.

#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

class NoWatchdog : public SchedulerTest {
 protected:
  NoWatchdog() { options_.lease = 1h; }

  Worker& JoinWithoutWatchdog() {
    return AddWorker("remote", 1, 0, "tasks: 'noop'");
  }
};

TEST_F(NoWatchdog, JobIsOverdueAlsoAcrossARestart) {
  Worker& worker = JoinWithoutWatchdog();
  const JobId job = Submit("stuck_after { seconds: 5 }");
  Start(worker, job);
  AdvanceTime(2s);
  Restart();
  Connect(worker);
  AdvanceTime(3s - 1ms);
  EXPECT_EQ(Status(job), "STARTED");
  AdvanceTime(1ms);
  EXPECT_EQ(Get(job).diagnosis().cause(), v1::Diagnosis::OVERDUE);
  Report(worker, job, "kind: PROGRESS");
  EXPECT_EQ(Status(job), "STUCK");
}

TEST_F(NoWatchdog, JobStallsWithoutOutputOrProgressAndMovesWithThem) {
  Worker& worker = JoinWithoutWatchdog();
  const JobId job = Submit();
  Start(worker, job);
  AdvanceTime(4min);
  Report(worker, job, "kind: PROGRESS");
  AdvanceTime(5min - 1ms);
  EXPECT_EQ(Status(job), "STARTED");
  AdvanceTime(1ms);
  EXPECT_EQ(Get(job).diagnosis().cause(), v1::Diagnosis::STALLED);
  Send(worker, Parse<v1::WorkerMessage>("output { job_id: 1 ticket: 1 }"));
  EXPECT_EQ(Status(job), "STARTED");
  AdvanceTime(5min);
  EXPECT_EQ(Status(job), "STUCK");
}

TEST_F(NoWatchdog, TimeWhileTheWorkerIsAwayIsNoStall) {
  Worker& worker = JoinWithoutWatchdog();
  const JobId job = Submit("stall_after { seconds: 5 }");
  Start(worker, job);
  Disconnect(worker);
  AdvanceTime(20s);
  Connect(worker);
  AdvanceTime(5s - 1ms);
  EXPECT_EQ(Status(job), "STARTED");
}

TEST_F(NoWatchdog, TimeoutStopsTheAttemptAndIsRetried) {
  Worker& worker = JoinWithoutWatchdog();
  const JobId job =
      Submit("timeout { seconds: 5 } max_attempts: 2 retry_backoff {}");
  for (int attempt = 1; attempt <= 2; ++attempt) {
    Start(worker, job);
    AdvanceTime(5s - 1ms);
    EXPECT_THAT(worker.stops, IsEmpty());
    AdvanceTime(1ms);
    EXPECT_THAT(std::exchange(worker.stops, {}), ElementsAre(job));
    EndAsStopped(worker, job);
  }
  EXPECT_EQ(Status(job), "FAILED TIMED_OUT");
}

TEST_F(NoWatchdog, CancelThatIsIgnoredMakesTheJobStuck) {
  Worker& worker = JoinWithoutWatchdog();
  const JobId job = Submit();
  Start(worker, job);
  Cancel(job);
  AdvanceTime(10s);
  EXPECT_EQ(Get(job).diagnosis().cause(), v1::Diagnosis::UNSTOPPABLE);
  Succeed(worker, job);
  EXPECT_EQ(Status(job), "CANCELLED");
}

TEST_F(NoWatchdog, WatchdogThatDoesNothingGetsAMinute) {
  Worker& worker = AddWorker("remote", 1);
  const JobId job = Submit("timeout { seconds: 5 } stall_after { seconds: 1 }");
  Start(worker, job);
  AdvanceTime(65s - 1ms);
  EXPECT_THAT(worker.stops, IsEmpty());
  AdvanceTime(1ms);
  EXPECT_THAT(worker.stops, ElementsAre(job));
  // The worker's kill_grace may be this long.
  AdvanceTime(30min);
  EXPECT_EQ(Status(job), "STARTED");
}

TEST_F(NoWatchdog, TimeoutFromAReloadDoesNotReachAWatchdogsAttempt) {
  Worker& worker = AddWorker("remote", 1);
  const JobId job = Submit();
  Start(worker, job);
  catalog_.defaults.timeout = 1s;
  Restart();
  Connect(worker);
  AdvanceTime(10min);
  EXPECT_THAT(worker.stops, IsEmpty());
}

}  // namespace
}  // namespace drover
