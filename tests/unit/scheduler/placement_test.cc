// Tests which job runs next and where: order, routers, credit and resources.

#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using std::chrono_literals::operator""h;
using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

class Order : public SchedulerTest {
 protected:
  std::vector<int64_t> RunAllOnOneSlot() {
    std::vector<int64_t> order;
    for (Worker& worker = AddWorker("local", 1); !worker.held.empty();) {
      order.push_back(Active(worker).front().value());
      Succeed(worker, JobId(order.back()));
    }
    return order;
  }
};

TEST_F(Order, HigherPriorityGoesFirstAndThenTheLowerId) {
  for (const char* spec : {"priority: -1", "", "priority: 5", "max_attempts: 2",
                           "", "priority: 5"}) {
    Submit(spec);
  }
  EXPECT_THAT(RunAllOnOneSlot(), ElementsAre(3, 6, 2, 4, 5, 1));
}

TEST_F(Order, QueuesTakeTurnsWhateverTheirPriorities) {
  Submit("queue: 'flood' priority: 100", 5);
  Submit("queue: 'small'", 2);
  EXPECT_THAT(RunAllOnOneSlot(), ElementsAre(1, 6, 2, 7, 3, 4, 5));
}

TEST_F(Order, JobThatNoWorkerCanRunHoldsUpNoOther) {
  Submit("task { name: 'rare' } priority: 9");
  Submit();
  EXPECT_THAT(RunAllOnOneSlot(), ElementsAre(2));
  EXPECT_THAT(Active(AddWorker("rare", 1, 0, "tasks: 'rare'")),
              ElementsAre(JobId(1)));
}

TEST_F(Order, JobThatNeedsAFreeSlotIsNotOvertakenByWorkSentAhead) {
  Worker& worker = AddWorker("local", 1, /*ahead=*/2);
  const JobId running = Submit();
  const JobId careful = Submit("at_most_once: true");
  Submit("", 10);
  EXPECT_THAT(Active(worker), ElementsAre(running));
  Succeed(worker, running);
  EXPECT_THAT(Active(worker), ElementsAre(careful, careful + 1, careful + 2));
}

using Routing = SchedulerTest;

TEST_F(Routing, LeastLoadedGoesByShareOfSlots) {
  Worker& small = AddWorker("small", 2, /*ahead=*/10);
  Worker& large = AddWorker("large", 6, /*ahead=*/10);
  Submit("", 4);
  EXPECT_THAT(small.held, SizeIs(1));
  Submit("", 12);
  EXPECT_THAT(small.held, SizeIs(4));
  EXPECT_THAT(large.held, SizeIs(12));
}

TEST_F(Routing, RoundRobinTakesEachInTurnAndSkipsTheFull) {
  options_.router = "round-robin";
  Restart();
  Worker& a = AddWorker("a", 9);
  Worker& b = AddWorker("b", 1, /*ahead=*/9);
  Worker& c = AddWorker("c", 9);
  Submit("", 5);
  EXPECT_THAT(Active(a), ElementsAre(JobId(1), JobId(4)));
  EXPECT_THAT(Active(b), ElementsAre(JobId(2)));
  EXPECT_THAT(Active(c), ElementsAre(JobId(3), JobId(5)));
}

TEST_F(Routing, SingleUsesTheStandbyOnlyWhenTheFirstIsAway) {
  options_.router = "single";
  Restart();
  Worker& first = AddWorker("first", 1);
  Worker& standby = AddWorker("standby", 1);
  const JobId job = Submit("", 2);
  EXPECT_THAT(Active(standby), IsEmpty());
  Disconnect(first);
  EXPECT_THAT(Active(standby), ElementsAre(job + 1));
}

TEST_F(Routing, UnknownRouterIsRefused) {
  EXPECT_TRUE(absl::IsInvalidArgument(MakeRouter("random").status()));
}

TEST_F(Routing, DrainingWorkerGetsNothing) {
  Worker& worker = AddWorker("local", 2);
  Send(worker, Parse<v1::WorkerMessage>("credit { draining: true }"));
  Submit();
  EXPECT_THAT(worker.held, IsEmpty());
}

TEST_F(Routing, QueueBehindASlowJobIsRecalledForAnIdleWorker) {
  Worker& slow = AddWorker("local", 1, /*ahead=*/1);
  const JobId job = Submit("", 2);
  Start(slow, job);
  AdvanceTime(1s);
  EXPECT_THAT(slow.recalls, IsEmpty());
  Worker& idle = AddWorker("idle", 1);
  EXPECT_THAT(slow.recalls, ElementsAre(job + 1));
  EXPECT_THAT(idle.held, IsEmpty());
  Report(slow, job + 1, "kind: RETURNED");
  EXPECT_EQ(idle.held.at(job + 1).attempt, 1);
}

class Quarantine : public SchedulerTest {
 protected:
  JobId SubmitOnNfs(int count) { return Submit("resources: 'nfs'", count); }
  v1::Resource Nfs() {
    return master_.scheduler().DescribeResource("nfs").value();
  }

  // The workers' names, with "" for everywhere.
  std::vector<std::string> Scopes() {
    std::vector<std::string> scopes;
    const v1::Resource resource = Nfs();
    for (const auto& quarantine : resource.quarantines())
      scopes.push_back(quarantine.worker());
    return scopes;
  }

  void HangNext(Worker& worker) { Hang(worker, Active(worker).at(0)); }

  // Leaves nfs quarantined on `bad` alone, and returns a worker where it works.
  Worker& QuarantineOn(Worker& bad) {
    SubmitOnNfs(3);
    HangNext(bad);
    HangNext(bad);
    Worker& good = AddWorker("good", 1);
    AdvanceTime(5s);
    Succeed(good, Active(good).at(0));
    return good;
  }

  void SetUp() override {
    options_.lease = 1000h;
    SchedulerTest::SetUp();
  }
};

TEST_F(Quarantine, LimitHoldsBackOnlyThatResourcesJobs) {
  catalog_.resources["nfs"].limit = 1;
  Reconfigure();
  Worker& worker = AddWorker("local", 4, /*ahead=*/10);
  const JobId job = SubmitOnNfs(3);
  const JobId other = Submit();
  EXPECT_THAT(Active(worker), ElementsAre(job, other));
  EXPECT_EQ(Get(job + 1).waiting_detail(),
            "the resource nfs, which is at its limit of 1");
  catalog_.resources["nfs"].limit = 2;
  Reconfigure();
  EXPECT_THAT(Active(worker), ElementsAre(job, job + 1, other));
  EXPECT_EQ(Nfs().waiting(), 1);
}

TEST_F(Quarantine, TakesTwoHangsWithNoSuccessInBetween) {
  Worker& worker = AddWorker("local", 1);
  const JobId job = SubmitOnNfs(6);
  Hang(worker, job);
  Succeed(worker, job + 1);
  Hang(worker, job + 2);
  Fail(worker, job + 3);
  EXPECT_FALSE(Nfs().quarantined());
  Hang(worker, job + 4);
  EXPECT_EQ(Get(job + 5).waiting_detail(),
            "the resource nfs, which is quarantined since job 5 got stuck");
  const JobId other = Submit();
  EXPECT_THAT(Active(worker), ElementsAre(other));
}

TEST_F(Quarantine, ProbesComeSinglyAfterGrowingPausesUntilThreeAreStuck) {
  Worker& worker = AddWorker("local", 1);
  SubmitOnNfs(20);
  HangNext(worker);
  HangNext(worker);
  worker.slots = 4;
  Send(worker);
  for (const Duration pause : {5s, 10s, 20s}) {
    AdvanceTime(pause - 1ms);
    EXPECT_THAT(Active(worker), IsEmpty());
    AdvanceTime(1ms);
    ASSERT_THAT(Active(worker), SizeIs(1));
    HangNext(worker);
  }
  AdvanceTime(100h);
  EXPECT_THAT(Active(worker), IsEmpty());
}

TEST_F(Quarantine, StuckProbesStillCountAfterARestart) {
  Worker& worker = AddWorker("remote", 1);
  SubmitOnNfs(20);
  for (int hangs = 0; hangs < 5; ++hangs) {
    HangNext(worker);
    AdvanceTime(1h);
  }
  Restart();
  Connect(worker);
  AdvanceTime(1h);
  EXPECT_THAT(Active(worker), IsEmpty());
  EXPECT_EQ(Nfs().quarantines(0).stuck_probes(), 3);
}

TEST_F(Quarantine, StuckProbesOfAnEarlierOneDoNotCount) {
  Worker& worker = AddWorker("remote", 1);
  SubmitOnNfs(20);
  for (int hangs = 0; hangs < 5; ++hangs) {
    HangNext(worker);
    AdvanceTime(1h);
  }
  Call(input::Release{CallId(1), "nfs"});
  HangNext(worker);
  HangNext(worker);
  Restart();
  Connect(worker);
  AdvanceTime(5s);
  EXPECT_THAT(Active(worker), SizeIs(1));
}

TEST_F(Quarantine, IsLiftedByMovementLateSuccessOrRelease) {
  Worker& worker = AddWorker("local", 1);
  SubmitOnNfs(20);
  const auto quarantine = [&] {
    while (!Nfs().quarantined()) HangNext(worker);
  };
  quarantine();
  Succeed(worker, worker.limbo.front());
  EXPECT_FALSE(Nfs().quarantined());
  quarantine();
  Call(input::Release{CallId(1), "nfs"});
  EXPECT_FALSE(Nfs().quarantined());
  quarantine();
  Report(worker, worker.limbo.front(), "kind: MOVING");
  EXPECT_FALSE(Nfs().quarantined());
}

TEST_F(Quarantine, ProbeTaskGoesInsteadOfAJobEvenPastTheLimit) {
  catalog_.resources["nfs"] = {.limit = 2, .probe_task = "probe"};
  Reconfigure();
  Worker& worker = AddWorker("local", 1);
  const JobId probe = SubmitOnNfs(3) + 3;
  HangNext(worker);
  HangNext(worker);
  AdvanceTime(5s);
  ASSERT_THAT(Active(worker), ElementsAre(probe));
  EXPECT_THAT(Get(probe).spec().task().args(), ElementsAre("nfs"));
  Fail(worker, probe);
  AdvanceTime(10s);
  Succeed(worker, probe + 1);
  EXPECT_FALSE(Nfs().quarantined());
}

TEST_F(Quarantine, JobProbesWhereNoWorkerHasTheProbeTask) {
  catalog_.resources["nfs"].probe_task = "probe";
  Reconfigure();
  Worker& worker = AddWorker("local", 1, 0, "tasks: 'noop'");
  const JobId job = SubmitOnNfs(3);
  HangNext(worker);
  HangNext(worker);
  AdvanceTime(5s);
  EXPECT_THAT(Active(worker), ElementsAre(job + 2));
  EXPECT_EQ(master_.Read().head().last_job, job + 2);
}

TEST_F(Quarantine, MountDeadOnOneMachineIsAvoidedThere) {
  Worker& bad = AddWorker("bad", 1);
  Worker& good = QuarantineOn(bad);
  EXPECT_THAT(Scopes(), ElementsAre("bad"));
  SubmitOnNfs(2);
  const JobId other = Submit();
  EXPECT_THAT(Active(good), SizeIs(1));
  EXPECT_THAT(Active(bad), ElementsAre(other));
}

TEST_F(Quarantine, ProbesStuckOnOneMachineDoNotShutOutTheOthers) {
  Worker& bad = AddWorker("bad", 1);
  Worker& good = QuarantineOn(bad);
  SubmitOnNfs(20);
  for (int probes = 0; probes < 3; ++probes) {
    AdvanceTime(1h);
    HangNext(bad);
    EXPECT_THAT(Scopes(), ElementsAre("bad"));
  }
  HangNext(good);
  HangNext(good);
  EXPECT_THAT(Scopes(), Contains(""));
  AdvanceTime(5s);
  EXPECT_THAT(Active(good), SizeIs(1));
}

TEST_F(Quarantine, OnOneWorkerSurvivesARestartAndEndsALeaseAfterItLeaves) {
  Worker& good = QuarantineOn(AddWorker("local", 1));
  SubmitOnNfs(1);
  Restart();
  Worker& bad = AddWorker("local", 1);
  Connect(good);
  EXPECT_THAT(Scopes(), ElementsAre("local"));
  Send(bad, Parse<v1::WorkerMessage>("goodbye: true"));
  AdvanceTime(options_.lease);
  EXPECT_THAT(Scopes(), IsEmpty());
}

TEST_F(Quarantine, DeadResourceCostsAFewThreadsAndRecoversByItself) {
  Worker& worker = AddWorker("local", 4, /*ahead=*/16);
  for (int i = 0; i < 500; ++i) {
    SubmitOnNfs(1);
    Submit();
  }
  const auto is_healthy = [](JobId job) { return job.value() % 2 == 0; };
  int completed = 0;
  while (now_ < 2h) {
    AdvanceTime(1s);
    for (const JobId job : Active(worker)) {
      completed += is_healthy(job) ? 1 : 0;
      is_healthy(job) ? Succeed(worker, job) : Hang(worker, job);
    }
  }
  EXPECT_EQ(completed, 500);
  EXPECT_LE(worker.limbo.size(), 8);

  for (; !worker.held.empty(); ++completed)
    Succeed(worker, worker.held.begin()->first);
  EXPECT_EQ(completed, 1000);
}

}  // namespace
}  // namespace drover
