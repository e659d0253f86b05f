// Tests the learning of run times, and what follows from them.

#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using std::chrono_literals::operator""h;
using std::chrono_literals::operator""s;

class Learning : public SchedulerTest {
 protected:
  void SetUp() override {
    options_.lease = 1000h;
    SchedulerTest::SetUp();
  }

  void RunJobs(Worker& worker, int count, int seconds) {
    for (int i = 0; i < count; ++i) {
      Report(worker, Submit(),
             "kind: ENDED result { run_time { seconds: " +
                 std::to_string(seconds) + " } }");
    }
  }

  Duration UsualRunTime(JobId job) {
    return FromProto(Get(job).estimate().usual_run_time());
  }
  v1::Queue DefaultQueue() {
    return master_.scheduler().DescribeQueue("default", sim::At(now_).wall);
  }
};

TEST_F(Learning, TakesFiveSuccessesOfTheKind) {
  Worker& worker = AddWorker("remote", 1);
  const JobId job = Submit("delay { seconds: 3600 }");
  const JobId other = Submit("delay { seconds: 3600 } task { name: 'page' }");
  RunJobs(worker, 4, 10);
  Fail(worker, Submit());
  EXPECT_FALSE(Get(job).has_estimate());
  RunJobs(worker, 1, 10);
  EXPECT_EQ(Get(job).estimate().kind(), "task:noop");
  EXPECT_FALSE(Get(other).has_estimate());
  Restart();
  EXPECT_EQ(UsualRunTime(job), 10s);
}

TEST_F(Learning, FollowsRecentRunsAndStoresThemWithinASecond) {
  Worker& worker = AddWorker("remote", 1);
  const JobId job = Submit("delay { seconds: 3600 }");
  RunJobs(worker, 100, 10);
  RunJobs(worker, 40, 2);
  EXPECT_EQ(UsualRunTime(job), 2s);
  AdvanceTime(1s);
  Restart();
  EXPECT_EQ(UsualRunTime(job), 2s);
}

TEST_F(Learning, OverdueJobIsShownAndKeepsItsState) {
  Worker& worker = AddWorker("remote", 1);
  RunJobs(worker, 5, 10);
  const JobId job = Submit();
  Start(worker, job);
  AdvanceTime(4s);
  EXPECT_EQ(FromProto(Get(job).estimate().time_left()), 6s);
  AdvanceTime(30s);
  EXPECT_FALSE(Get(job).estimate().overdue());
  EXPECT_FALSE(Get(job).estimate().has_time_left());
  AdvanceTime(1s);
  EXPECT_TRUE(Get(job).estimate().overdue());
  EXPECT_EQ(Status(job), "STARTED");
  EXPECT_EQ(DefaultQueue().overdue(), 1);
  EXPECT_FALSE(DefaultQueue().has_time_left());
  EXPECT_EQ(master_.scheduler().ReadGauges(sim::At(now_).wall).overdue, 1);
}

TEST_F(Learning, QueuesTimeLeftNeedsEveryKind) {
  Worker& worker = AddWorker("remote", 2);
  RunJobs(worker, 5, 10);
  const JobId job = Submit("", 10);
  Start(worker, job);
  Start(worker, job + 1);
  AdvanceTime(5s);
  EXPECT_EQ(FromProto(DefaultQueue().time_left()), 45s);
  Submit("task { name: 'page' }");
  EXPECT_FALSE(DefaultQueue().has_time_left());
}

TEST_F(Learning, StuckWhenOverdueReachesAnAttemptThatStartedEarlier) {
  Worker& worker = AddWorker("remote", 2);
  const JobId early = Submit("stuck_when_overdue: true");
  EXPECT_EQ(worker.held.at(early).stuck_after, 0s);
  RunJobs(worker, 5, 10);
  EXPECT_EQ(worker.held.at(early).stuck_after, 35s);
  const JobId late = Submit("stuck_when_overdue: true");
  EXPECT_EQ(worker.held.at(late).stuck_after, 35s);
}

TEST_F(Learning, MasterAppliesStuckWhenOverdueForAWorkerWithNoWatchdog) {
  Worker& worker = AddWorker("remote", 2, 0, "tasks: 'noop'");
  const JobId job = Submit("stuck_when_overdue: true");
  Start(worker, job);
  RunJobs(worker, 5, 10);
  AdvanceTime(34s);
  EXPECT_EQ(Status(job), "STARTED");
  AdvanceTime(1s);
  EXPECT_EQ(Status(job), "STUCK");
}

TEST_F(Learning, EitherStuckOptionOverridesBothOfALowerLevel) {
  catalog_.defaults.stuck_after = 1h;
  catalog_.queues["auto"].stuck_when_overdue = true;
  Reconfigure();
  Worker& worker = AddWorker("remote", 9);
  RunJobs(worker, 5, 10);
  const auto limit_of = [&](const std::string& spec) {
    const JobId job = Submit(spec);
    return worker.held.at(job).stuck_after;
  };
  EXPECT_EQ(limit_of("queue: 'auto'"), 35s);
  EXPECT_EQ(limit_of("queue: 'auto' stuck_after { seconds: 7 }"), 7s);
  EXPECT_EQ(limit_of("stuck_when_overdue: true task { name: 'page' }"), 0s);
}

}  // namespace
}  // namespace drover
