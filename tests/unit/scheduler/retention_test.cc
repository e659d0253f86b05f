// Tests which old jobs are removed, and which are retained.

#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using testing::ElementsAre;

class Retention : public SchedulerTest {
 protected:
  void Age(int days) {
    now_ += std::chrono::days(days);
    Sweep();
  }
};

TEST_F(Retention, JobIsKeptForAWeekFromWhenItLastFinished) {
  const JobId job = Submit("", 3);
  Call(input::Cancel{CallId(1), {job, job + 1}});
  Age(6);
  EXPECT_EQ(Status(job), "CANCELLED");
  Reschedule({job + 1});
  Cancel(job + 1);
  Age(1);
  EXPECT_EQ(Status(job), "gone");
  EXPECT_EQ(Status(job + 1), "CANCELLED");
  Age(6);
  EXPECT_EQ(Status(job + 1), "gone");
  Restart();
  EXPECT_THAT(Active(AddWorker("local", 1)), ElementsAre(job + 2));
}

TEST_F(Retention, CancelledJobStaysWhileItsProcessDoes) {
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit();
  Hang(worker, job);
  Reschedule({job});
  Cancel(job);
  Age(8);
  EXPECT_EQ(Status(job), "CANCELLED");
  EndAsStopped(worker, job);
  Sweep();
  EXPECT_EQ(Status(job), "gone");
}

TEST_F(Retention, DependenciesStayWhileAJobMayYetBeRescheduled) {
  Worker& worker = AddWorker("local", 2);
  const JobId first = Submit("", 2);
  const JobId join = Submit(DependsOn({first, first + 1}));
  Succeed(worker, first);
  Age(8);
  Fail(worker, first + 1);
  Age(6);
  EXPECT_EQ(Status(first), "COMPLETED");
  EXPECT_THAT(Reschedule({first + 1}).affected, ElementsAre(first + 1, join));
  Succeed(worker, first + 1);
  Succeed(worker, join);
  Sweep();
  EXPECT_EQ(Status(first), "gone");
  EXPECT_THAT(Reschedule({join}).affected, ElementsAre(join));
}

TEST_F(Retention, ChainThatKeepsFailingDoesNotKeepItsWholePast) {
  JobId last = Submit();
  Cancel(last);
  for (int week = 0; week < 3; ++week) {
    last = Submit(DependsOn({last}));
    Age(6);
  }
  EXPECT_EQ(Status(last - 2), "gone");
  const absl::Status refusal = Reschedule({last - 1}).status;
  EXPECT_EQ(refusal.message(),
            "job 3 cannot run: job 2, on which it depends, is no longer kept");
}

TEST_F(Retention, SavedStateKeepsItsJobsThroughARestart) {
  input::Submit submit = MakeSubmit({"", ""});
  submit.saved_states = {
      {.key = "file", .value = "", .first_index = 1, .index_count = 1}};
  const JobId job = Call(submit).accepted.jobs.first;
  Call(input::Cancel{CallId(1), {job, job + 1}});
  Restart();
  Age(8);
  EXPECT_EQ(Status(job), "gone");
  EXPECT_EQ(Status(job + 1), "CANCELLED");
  Call(input::WriteSavedStates{CallId(1), {{.key = "file", .value = "done"}}});
  Sweep();
  EXPECT_EQ(Status(job + 1), "gone");
}

TEST_F(Retention, DependantAndSweepThatCrossAgreeInEitherOrder) {
  const JobId job = Submit("", 2);
  Call(input::Cancel{CallId(1), {job, job + 1}});
  now_ += std::chrono::days(8);
  const std::optional<input::Sweep> sweep = PlanSweep();
  const input::Submit too_late = MakeSubmit({DependsOn({job + 1})});
  Submit(DependsOn({job}));
  ASSERT_TRUE(Call(sweep.value_or(input::Sweep())).status.ok());
  EXPECT_EQ(Status(job), "CANCELLED");
  EXPECT_TRUE(absl::IsNotFound(Call(too_late).status));
}

}  // namespace
}  // namespace drover
