// Workers that apply no timeout, stall rule or cancel.

#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

class Backstop : public Scene {
 protected:
  Backstop() { options_.lease = 1h; }

  Worker& JoinWithoutWatchdog() {
    return Join("remote", 1, 0, "tasks: 'noop'");
  }
};

TEST_F(Backstop, JobIsOverdueAlsoAcrossARestart) {
  Worker& worker = JoinWithoutWatchdog();
  const JobId job = Submit("stuck_after { seconds: 5 }");
  Start(worker, job);
  Pass(2s);
  Restart();
  Connect(worker);
  Pass(3s - 1ms);
  EXPECT_EQ(Status(job), "STARTED");
  Pass(1ms);
  EXPECT_EQ(Get(job).diagnosis().cause(), v1::Diagnosis::OVERDUE);
  Report(worker, job, "kind: PROGRESS");
  EXPECT_EQ(Status(job), "STUCK");
}

TEST_F(Backstop, JobStallsWithoutOutputOrProgressAndMovesWithThem) {
  Worker& worker = JoinWithoutWatchdog();
  const JobId job = Submit();
  Start(worker, job);
  Pass(4min);
  Report(worker, job, "kind: PROGRESS");
  Pass(5min - 1ms);
  EXPECT_EQ(Status(job), "STARTED");
  Pass(1ms);
  EXPECT_EQ(Get(job).diagnosis().cause(), v1::Diagnosis::STALLED);
  Send(worker, Parse<v1::WorkerMessage>("output { job_id: 1 ticket: 1 }"));
  EXPECT_EQ(Status(job), "STARTED");
  Pass(5min);
  EXPECT_EQ(Status(job), "STUCK");
}

TEST_F(Backstop, TimeWhileTheWorkerIsAwayIsNoStall) {
  Worker& worker = JoinWithoutWatchdog();
  const JobId job = Submit("stall_after { seconds: 5 }");
  Start(worker, job);
  Disconnect(worker);
  Pass(20s);
  Connect(worker);
  Pass(5s - 1ms);
  EXPECT_EQ(Status(job), "STARTED");
}

TEST_F(Backstop, TimeoutStopsTheAttemptAndIsRetried) {
  Worker& worker = JoinWithoutWatchdog();
  const JobId job =
      Submit("timeout { seconds: 5 } max_attempts: 2 retry_backoff {}");
  for (int attempt = 1; attempt <= 2; ++attempt) {
    Start(worker, job);
    Pass(5s - 1ms);
    EXPECT_THAT(worker.stops, IsEmpty());
    Pass(1ms);
    EXPECT_THAT(std::exchange(worker.stops, {}), ElementsAre(job));
    Die(worker, job);
  }
  EXPECT_EQ(Status(job), "FAILED TIMED_OUT");
}

TEST_F(Backstop, CancelThatIsIgnoredMakesTheJobStuck) {
  Worker& worker = JoinWithoutWatchdog();
  const JobId job = Submit();
  Start(worker, job);
  Cancel(job);
  Pass(10s);
  EXPECT_EQ(Get(job).diagnosis().cause(), v1::Diagnosis::UNSTOPPABLE);
  Succeed(worker, job);
  EXPECT_EQ(Status(job), "CANCELLED");
}

TEST_F(Backstop, WatchdogThatDoesNothingGetsAMinute) {
  Worker& worker = Join("remote", 1);
  const JobId job = Submit("timeout { seconds: 5 } stall_after { seconds: 1 }");
  Start(worker, job);
  Pass(65s - 1ms);
  EXPECT_THAT(worker.stops, IsEmpty());
  Pass(1ms);
  EXPECT_THAT(worker.stops, ElementsAre(job));
  // Its kill_grace may be this long.
  Pass(30min);
  EXPECT_EQ(Status(job), "STARTED");
}

TEST_F(Backstop, TimeoutFromAReloadDoesNotReachAWatchdogsAttempt) {
  Worker& worker = Join("remote", 1);
  const JobId job = Submit();
  Start(worker, job);
  catalog_.defaults.timeout = 1s;
  Restart();
  Connect(worker);
  Pass(10min);
  EXPECT_THAT(worker.stops, IsEmpty());
}

}  // namespace
}  // namespace drover
