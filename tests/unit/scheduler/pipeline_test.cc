// Tests dependencies between jobs, and unique keys.

#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using std::chrono_literals::operator""s;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using Pipeline = SchedulerTest;

TEST_F(Pipeline, JobWaitsForAllOfItsDependenciesThroughARestart) {
  const JobId join = Call(MakeSubmit({"depends_on_index: [2, 1, 1]", "", ""}))
                         .accepted.jobs.first;
  EXPECT_THAT(Get(join).spec().depends_on(), ElementsAre(2, 3));
  EXPECT_EQ(Get(join).waiting_detail(), "job 2 and 1 more to complete");
  Succeed(AddWorker("local", 4), join + 1);
  Restart();
  Worker& worker = AddWorker("local", 4);
  EXPECT_EQ(Status(join), "ACCEPTED DEPENDENCY");
  EXPECT_EQ(Get(join).waiting_detail(), "job 3 to complete");
  EXPECT_THAT(Active(worker), ElementsAre(join + 2));
  Succeed(worker, join + 2);
  EXPECT_THAT(Active(worker), ElementsAre(join));
}

TEST_F(Pipeline, RetryDoesNotFailTheDependants) {
  Worker& worker = AddWorker("local", 1);
  const JobId first = Submit("max_attempts: 2");
  const JobId second = Submit(DependsOn({first}));
  Fail(worker, first);
  EXPECT_EQ(Status(second), "ACCEPTED DEPENDENCY");
  AdvanceTime(1s);
  Succeed(worker, first);
  EXPECT_THAT(Active(worker), ElementsAre(second));
}

TEST_F(Pipeline, FailureReachesEveryDependantAndReschedulingRunsThemAgain) {
  const JobId root = Submit();
  const JobId middle = Submit(DependsOn({root}));
  const JobId cancelled = Submit(DependsOn({root}));
  Cancel(cancelled);
  Report(AddWorker("local", 1), root,
         "kind: ENDED result { failure { reason: EXIT_CODE message: 'status 3' "
         "} }");
  const JobId late = Submit(DependsOn({middle}));
  for (const JobId job : {middle, late}) {
    EXPECT_EQ(Status(job), "FAILED DEPENDENCY_FAILED");
    EXPECT_EQ(Get(job).failure().cause_job_id(), root.value());
    EXPECT_EQ(Get(job).failure().message(),
              "job 1, on which it depends, failed (EXIT_CODE): status 3");
  }

  Restart();
  Worker& worker = AddWorker("local", 4);
  EXPECT_THAT(Reschedule({root}).affected, ElementsAre(root, middle, late));
  for (const JobId job : {root, middle, late}) {
    ASSERT_THAT(Active(worker), ElementsAre(job));
    Succeed(worker, job);
  }
  EXPECT_EQ(Status(cancelled), "CANCELLED");
}

TEST_F(Pipeline, JobWithTwoFailedDependenciesNeedsBothRescheduled) {
  Worker& worker = AddWorker("local", 2);
  const JobId first = Submit("", 2);
  const JobId join = Submit(DependsOn({first, first + 1}));
  Fail(worker, first);
  Fail(worker, first + 1);
  const absl::Status refusal = Reschedule({join}).status;
  EXPECT_TRUE(absl::IsFailedPrecondition(refusal));
  EXPECT_THAT(refusal.ToString(), HasSubstr("on which it depends, failed"));

  EXPECT_THAT(Reschedule({first}).affected, ElementsAre(first));
  EXPECT_EQ(Get(join).failure().cause_job_id(), (first + 1).value());
  EXPECT_THAT(Reschedule({first + 1}).affected, ElementsAre(first + 1, join));
}

TEST_F(Pipeline, CancellingFailsDependantsUnlessTheyAreCancelledToo) {
  const JobId root = Submit();
  const JobId listed = Submit(DependsOn({root}), 2);
  Call(input::Cancel{CallId(1), {root, listed}});
  EXPECT_EQ(Status(listed), "CANCELLED");
  EXPECT_EQ(Get(listed + 1).failure().message(),
            "job 1, on which it depends, was cancelled");
}

TEST_F(Pipeline, CompletedDependencyThatIsRescheduledIsAwaitedAgain) {
  Worker& worker = AddWorker("local", 4);
  const JobId first = Submit("", 2);
  const JobId join = Submit(DependsOn({first, first + 1}));
  Succeed(worker, first);
  Reschedule({first});
  Succeed(worker, first + 1);
  EXPECT_EQ(Status(join), "ACCEPTED DEPENDENCY");
  Succeed(worker, first);
  EXPECT_THAT(Active(worker), ElementsAre(join));
}

TEST_F(Pipeline, FailureOfADependencyLeavesEarlierAttemptsAsTheyWere) {
  Worker& worker = AddWorker("local", 1);
  const JobId first = Submit();
  const JobId second = Submit(DependsOn({first}));
  Succeed(worker, first);
  Succeed(worker, second);
  Reschedule({first, second});
  Fail(worker, first);
  EXPECT_EQ(Status(second), "FAILED DEPENDENCY_FAILED");
  EXPECT_FALSE(Get(second).attempts(0).result().has_failure());
}

TEST_F(Pipeline, RescheduledJobKeepsToItsDelay) {
  Worker& worker = AddWorker("local", 1);
  const JobId first = Submit();
  const JobId second = Submit("delay { seconds: 30 }" + DependsOn({first}));
  Fail(worker, first);
  Reschedule({first});
  Succeed(worker, first);
  AdvanceTime(29s);
  EXPECT_EQ(Status(second), "ACCEPTED TIME");
  AdvanceTime(1s);
  EXPECT_THAT(Active(worker), ElementsAre(second));
}

TEST_F(Pipeline, UnknownDependencyRefusesTheBatch) {
  for (const int64_t id : {-1, 0, 1, 2}) {
    const absl::Status refusal =
        Call(MakeSubmit({"", DependsOn({JobId(id)})})).status;
    EXPECT_TRUE(absl::IsNotFound(refusal)) << id;
    EXPECT_THAT(refusal.ToString(), HasSubstr("jobs[1].depends_on"));
  }
  EXPECT_EQ(Submit(), JobId(1));
}

TEST_F(Pipeline, DependencyThatEndsAfterItWasLookedUpCountsAsItEnded) {
  Worker& worker = AddWorker("local", 2);
  const JobId first = Submit("", 2);
  const input::Submit stale =
      MakeSubmit({DependsOn({first}), DependsOn({first + 1})});
  Succeed(worker, first);
  Fail(worker, first + 1);
  const JobId job = Call(stale).accepted.jobs.first;
  EXPECT_THAT(Active(worker), ElementsAre(job));
  EXPECT_EQ(Status(job + 1), "FAILED DEPENDENCY_FAILED");
}

TEST_F(Pipeline, LookupFromBeforeARestartIsAborted) {
  const JobId first = Submit();
  const input::Submit stale = MakeSubmit({DependsOn({first})});
  Cancel(first);
  Restart();
  EXPECT_TRUE(absl::IsAborted(Call(stale).status));
}

TEST_F(Pipeline, RescheduleThatWouldMissADependantIsAborted) {
  const JobId first = Submit();
  Cancel(first);
  const auto stale = master_.MakeReschedule(CallId(1), Jobs{first}, true);
  Submit(DependsOn({first}));
  EXPECT_TRUE(absl::IsAborted(Call(stale).status));
}

TEST_F(Pipeline, FanInRerunsAFewTimesWhenItsInputsAreRescheduledSingly) {
  Jobs inputs;
  for (JobId job = Submit("", 50); job <= JobId(50); ++job)
    inputs.push_back(job);
  const JobId join = Submit(DependsOn(inputs));
  Call(input::Cancel{CallId(1), inputs});
  for (const JobId job : inputs) Reschedule({job});
  EXPECT_EQ(Status(join), "ACCEPTED DEPENDENCY");
  EXPECT_EQ(sim::Must(master_.Read().HistoryOf(join)).back().revision(), 5);
}

using UniqueKey = SchedulerTest;

TEST_F(UniqueKey, DuplicateGetsTheHoldersIdAndItsDependantsWaitForTheHolder) {
  const JobId holder = Submit("unique_key: 'a'");
  Restart();
  const Acceptance accepted =
      Call(MakeSubmit({"unique_key: 'b'", "unique_key: 'a'", "unique_key: 'b'",
                       "depends_on_index: [1, 2, 4]", "priority: 7"}))
          .accepted;
  EXPECT_THAT(accepted.Ids(), ElementsAre(holder + 1, holder, holder + 1,
                                          holder + 2, holder + 3));
  EXPECT_THAT(accepted.duplicates.places(), ElementsAre(1, 2));
  EXPECT_THAT(Get(holder + 2).spec().depends_on(), ElementsAre(1, 2, 4));
  EXPECT_EQ(Get(holder + 2).waiting_detail(), "job 1 and 2 more to complete");
  EXPECT_EQ(Get(holder + 3).spec().priority(), 7);
}

TEST_F(UniqueKey, IsHeldUntilTheProcessIsReallyGone) {
  const auto submit = [&] {
    return TrySubmit("unique_key: 'a'", 1).accepted.Ids().at(0);
  };
  Worker& worker = AddWorker("local", 1);
  const JobId job = submit();
  Hang(worker, job);
  Reschedule({job});
  Cancel(job);
  ASSERT_EQ(Status(job), "CANCELLED");
  EXPECT_EQ(submit(), job);
  EndAsStopped(worker, job);
  EXPECT_EQ(submit(), job + 1);
}

TEST_F(UniqueKey, JobIsNotRescheduledWhileAnotherHasItsKey) {
  const JobId old = Submit("unique_key: 'a'");
  Cancel(old);
  const JobId holder = Submit("unique_key: 'a'");
  EXPECT_THAT(Reschedule({old}).status.ToString(),
              HasSubstr("job 2 has its unique_key"));
  EXPECT_THAT(Reschedule({old}, /*all_or_nothing=*/false).affected, IsEmpty());
  Cancel(holder);
  EXPECT_THAT(Reschedule({old, holder}, /*all_or_nothing=*/false).affected,
              ElementsAre(old));
}

}  // namespace
}  // namespace drover
