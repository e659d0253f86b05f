// Tests jobs that wait for other jobs, and lend them their CPUs.

#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/sim/world.h"
#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

class Lenders : public SchedulerTest {
 protected:
  void Await(Worker& worker, JobId lender, const Jobs& jobs) {
    Run({input::Await{worker.instance, worker.held.at(lender).ticket, jobs}});
  }
};

TEST_F(Lenders, SlotGoesToTheAwaitedJobsAndToNoOlderOne) {
  Worker& worker = AddSizedWorker("local", 1);
  const JobId outer = Submit("", 3);
  Start(worker, outer);
  const JobId inner = Submit("", 2);
  Await(worker, outer, {inner, inner + 1});
  ASSERT_THAT(Active(worker), ElementsAre(outer, inner));
  EXPECT_TRUE(worker.held.at(inner).beyond_slots);
  EXPECT_TRUE(worker.lending.at(outer));
  EXPECT_THAT(Get(outer).awaited_job_ids(), ElementsAre(4, 5));

  Succeed(worker, inner);
  ASSERT_THAT(Active(worker), ElementsAre(outer, inner + 1));
  Succeed(worker, inner + 1);
  EXPECT_THAT(Active(worker), ElementsAre(outer));
  EXPECT_FALSE(worker.lending.at(outer));
  EXPECT_EQ(Get(outer).awaited_job_count(), 0);
}

TEST_F(Lenders, SlotStaysEmptyWhileTheAwaitedJobCannotRun) {
  Worker& worker = AddSizedWorker("local", 1);
  const JobId top = Submit("", 2);
  const JobId middle = Submit("", 2);
  Await(worker, top, {middle, middle + 1});
  const JobId leaf = Submit("delay { seconds: 5 }");
  Await(worker, middle, {leaf});
  EXPECT_THAT(Active(worker), ElementsAre(top, middle));
  AdvanceTime(std::chrono::seconds(5));
  EXPECT_THAT(Active(worker), ElementsAre(top, middle, leaf));
}

TEST_F(Lenders, DependenciesOfTheAwaitedJobBorrowToo) {
  Worker& worker = AddSizedWorker("local", 1);
  const JobId outer = Submit("", 2);
  const JobId first = Submit();
  const JobId last = Submit(DependsOn({Submit(DependsOn({first}))}));
  Await(worker, outer, {last});
  for (JobId next = first; next <= last; ++next) {
    ASSERT_THAT(Active(worker), ElementsAre(outer, next));
    Succeed(worker, next);
  }
}

TEST_F(Lenders, JobLargerThanItsLenderGetsTheCpusOfSeveral) {
  Worker& worker = AddSizedWorker("local", 3);
  const JobId outer = Submit("", 9);
  const JobId inner = Submit("cpus: 3", 2);
  Await(worker, outer, {inner});
  Await(worker, outer + 1, {inner + 1});
  Succeed(worker, outer + 2);
  ASSERT_THAT(Active(worker), ElementsAre(outer, outer + 1, inner));
  Succeed(worker, inner);
  Succeed(worker, outer);
  EXPECT_THAT(Active(worker), ElementsAre(outer + 1, inner + 1));
}

TEST_F(Lenders, PlaceInTheQueuesLimitIsLentToo) {
  catalog_.queue_limits["default"] = 1;
  Reconfigure();
  Worker& worker = AddSizedWorker("local", 4);
  const JobId outer = Submit("cpus: 2", 2);
  const JobId inner = Submit("", 2);
  Await(worker, outer, {inner, inner + 1});
  EXPECT_THAT(Active(worker), ElementsAre(outer, inner));
}

TEST_F(Lenders, PlaceInAResourcesLimitGoesToOneAwaitedJobAtATime) {
  catalog_.resources["db"].limit = 1;
  Reconfigure();
  Worker& worker = AddSizedWorker("local", 4);
  const JobId outer = Submit("cpus: 2 resources: 'db'", 2);
  const JobId inner = Submit("resources: 'db'", 2);
  Await(worker, outer, {inner, inner + 1});
  ASSERT_THAT(Active(worker), ElementsAre(outer, inner));
  Succeed(worker, inner);
  ASSERT_THAT(Active(worker), ElementsAre(outer, inner + 1));
  Succeed(worker, inner + 1);
  EXPECT_THAT(Active(worker), ElementsAre(outer));
}

TEST_F(Lenders, WaitForMemoryThatOnlyLendersKeepIsNotExcused) {
  Worker& worker = AddSizedWorker("local", 4, "memory_bytes: 2048");
  const JobId outer = Submit("memory_bytes: 1024", 3);
  const JobId inner = Submit("memory_bytes: 1024", 2);
  Await(worker, outer, {inner});
  EXPECT_TRUE(worker.lending.at(outer));

  // The second still waits for something that can end, and so may the first.
  const JobId small = Submit("delay { seconds: 5 }");
  Await(worker, outer + 1, {inner + 1, small});
  EXPECT_TRUE(worker.lending.at(outer));
  AdvanceTime(std::chrono::seconds(5));
  EXPECT_TRUE(worker.lending.at(outer));
  Succeed(worker, small);
  EXPECT_FALSE(worker.lending.at(outer));
  EXPECT_FALSE(worker.lending.at(outer + 1));

  Report(worker, outer, "kind: STUCK diagnosis { cause: STALLED }");
  EXPECT_EQ(Get(outer).diagnosis().summary(),
            "job 1 is in a deadlock: it waits for job 4, which needs 1 KiB of "
            "memory; local has 2 KiB of memory, and 2 KiB of memory stays with "
            "the waiting jobs 1, 2");
  Fail(worker, outer + 1);
  EXPECT_THAT(Active(worker), ElementsAre(inner));
  EXPECT_TRUE(worker.lending.at(outer));
}

TEST_F(Lenders, OnlyTheInnermostIsInTheDeadlockAndALargerWorkerEndsIt) {
  Worker& worker = AddSizedWorker("local", 1, "gpus: 1");
  const JobId top = Submit("gpus: 1");
  const JobId middle = Submit();
  Await(worker, top, {middle});
  const JobId leaf = Submit("gpus: 1");
  Await(worker, middle, {leaf});
  EXPECT_EQ(worker.lending,
            (std::map<JobId, bool>{{top, true}, {middle, false}}));
  EXPECT_THAT(master_.scheduler().DescribeDeadlock(middle),
              HasSubstr("1 GPU stays with the waiting job 1"));
  EXPECT_THAT(Active(AddSizedWorker("other", 1, "gpus: 1")), ElementsAre(leaf));
  EXPECT_TRUE(worker.lending.at(middle));
}

TEST_F(Lenders, WaitForADependantOfItsOwnIsNotExcused) {
  Worker& worker = AddSizedWorker("local", 1);
  const JobId outer = Submit();
  Await(worker, outer, {Submit(DependsOn({outer}))});
  EXPECT_FALSE(worker.lending.at(outer));
  EXPECT_THAT(master_.scheduler().DescribeDeadlock(outer),
              HasSubstr("job 2, which depends on it"));
}

TEST_F(Lenders, MastersWatchdogCountsAStallOnlyWhileTheWaitIsNotExcused) {
  using std::chrono::minutes;
  options_.lease = std::chrono::hours(9);
  Restart();
  Worker& worker = AddWorker("remote", 2, 0, "tasks: 'noop' gpus: 1");
  const JobId outer = Submit("gpus: 1");
  Start(worker, outer);
  const JobId later = Submit("delay { seconds: 36000 }");
  Await(worker, outer, {later});
  AdvanceTime(minutes(60));
  Await(worker, outer, {Submit("gpus: 1")});
  AdvanceTime(minutes(4));
  Report(worker, outer, "kind: PROGRESS");
  EXPECT_EQ(Status(outer), "STARTED");
  AdvanceTime(minutes(1));
  EXPECT_THAT(Get(outer).diagnosis().summary(), HasSubstr("deadlock"));

  Await(worker, outer, {later});
  AdvanceTime(minutes(60));
  Await(worker, outer, {});
  AdvanceTime(minutes(4));
  EXPECT_EQ(Status(outer), "STARTED");
  AdvanceTime(minutes(1));
  EXPECT_EQ(Status(outer), "STUCK");
}

TEST_F(Lenders, JobsSentAheadAreRecalledAndNoMoreAreSent) {
  Worker& worker = AddSizedWorker("local", 1, "", /*ahead=*/1);
  const JobId outer = Submit("", 3);
  const JobId inner = Submit();
  Await(worker, outer, {inner});
  ASSERT_THAT(worker.recalls, ElementsAre(outer + 1));
  Report(worker, outer + 1, "kind: RETURNED");
  EXPECT_THAT(Active(worker), ElementsAre(outer, inner));
}

TEST_F(Lenders, WaitingForTheSameOrAnEarlierJobMakesNoRoom) {
  Worker& worker = AddSizedWorker("local", 2);
  const JobId first = Submit("", 5);
  Start(worker, first);
  Start(worker, first + 1);
  Await(worker, first + 1, {first});
  EXPECT_THAT(Active(worker), SizeIs(2));
  const JobId shared = Submit();
  Await(worker, first, {shared});
  Await(worker, first + 1, {shared});
  EXPECT_THAT(Active(worker), ElementsAre(first, first + 1, shared));
}

TEST_F(Lenders, WaitThatCanNeverEndOrHasAWrongTicketLendsNothing) {
  Worker& worker = AddSizedWorker("local", 2);
  const JobId a = Submit("", 3);
  Await(worker, a, {a + 1});
  Await(worker, a + 1, {a});
  Run({input::Await{worker.instance, {a + 1, 9}, {a + 2}}});
  Run({input::Await{"other", worker.held.at(a + 1).ticket, {a + 2}}});
  EXPECT_EQ(worker.lending, (std::map<JobId, bool>{{a, true}, {a + 1, false}}));
  EXPECT_THAT(master_.scheduler().DescribeDeadlock(a + 1),
              HasSubstr("job 1, which waits for it"));
  Await(worker, a, {});
  EXPECT_EQ(worker.lending, (std::map<JobId, bool>{{a, false}, {a + 1, true}}));
}

TEST_F(Lenders, LenderThatGoesOnKeepsOthersOutUntilThereIsRoom) {
  Worker& worker = AddSizedWorker("local", 1);
  const JobId outer = Submit("", 2);
  const JobId inner = Submit();
  Await(worker, outer, {inner});
  Await(worker, outer, {});
  Succeed(worker, outer);
  EXPECT_THAT(Active(worker), ElementsAre(inner));
}

// Runs random trees of jobs, each of which waits for its children, on workers
// that are too few for them. The master restarts now and then.
class Nesting : public Lenders {
 protected:
  static constexpr int kDepth = 3;
  static constexpr int kSlots = 2;

  void RunTrees(uint64_t seed) {
    sim::Random random(seed);
    catalog_.queue_limits["default"] = random.Between(0, 3);
    Reconfigure();
    Spawn(JobId(), random);
    while (!depths_.empty()) {
      if (random.Percent(3)) RestartAndRepeatWaits();
      std::vector<std::pair<Worker*, JobId>> runnable;
      for (Worker* worker : pool_) CheckAndList(*worker, runnable);
      ASSERT_FALSE(runnable.empty()) << "deadlock";
      const auto [worker, job] = random.Pick(runnable);
      if (children_.contains(job) || depths_.at(job) == kDepth) {
        Succeed(*worker, job);
        depths_.erase(job);
      } else {
        Start(*worker, job);
        Await(*worker, job, Spawn(job, random));
      }
    }
  }

  std::vector<Worker*> pool_;

 private:
  const Jobs& Spawn(JobId parent, sim::Random& random) {
    static constexpr std::array kSpecs = {"", "", "cpus: 2", "cpus: 0.5",
                                          "worker_labels { key: 'b' }"};
    const int count = random.Between(1, 3);
    const JobId first = Submit(random.Pick(kSpecs), count);
    const int depth = parent ? depths_.at(parent) + 1 : 1;
    for (JobId job = first; job < first + count; ++job) {
      depths_[job] = depth;
      children_[parent].push_back(job);
    }
    return children_[parent];
  }

  bool IsWaiting(JobId job) const {
    return children_.contains(job) &&
           std::ranges::any_of(children_.at(job), [this](JobId child) {
             return depths_.contains(child);
           });
  }

  // Lists the jobs that can go on. Those that have yet to start must fit.
  void CheckAndList(Worker& worker,
                    std::vector<std::pair<Worker*, JobId>>& runnable) const {
    int64_t millicpus = 0;
    for (const auto& [job, dispatch] : worker.held) {
      if (IsWaiting(job)) continue;
      runnable.emplace_back(&worker, job);
      if (!children_.contains(job)) millicpus += dispatch.size.millicpus;
    }
    EXPECT_LE(millicpus, kSlots * kMillicpusPerSlot);
  }

  void RestartAndRepeatWaits() {
    Restart();
    for (Worker* worker : pool_) {
      for (const JobId job : Active(*worker)) {
        if (IsWaiting(job)) Await(*worker, job, children_.at(job));
      }
      Connect(*worker);
    }
  }

  // The depth of each unfinished job, and the children of each that has any.
  std::map<JobId, int> depths_;
  std::map<JobId, Jobs> children_;
};

TEST_F(Nesting, NeverDeadlocks) {
  pool_ = {&AddSizedWorker("a", kSlots),
           &AddSizedWorker("b", kSlots, "labels { key: 'b' }")};
  for (uint64_t seed = 1; seed <= 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    RunTrees(seed);
  }
}

}  // namespace
}  // namespace drover
