// Tests how jobs of several sizes are fitted to workers.

#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

using Sizes = SchedulerTest;

TEST_F(Sizes, JobTakesAsManySlotsAsItHasCpus) {
  Worker& worker = AddSizedWorker("local", 4);
  const JobId large = Submit("cpus: 3");
  const JobId small = Submit("", 3);
  EXPECT_THAT(Active(worker), ElementsAre(large, small));
  EXPECT_EQ(worker.held.at(large).size, Size{.millicpus = 3000});
  EXPECT_EQ(Get(small + 1).waiting_detail(), "a free slot");
  Succeed(worker, large);
  EXPECT_THAT(Active(worker), SizeIs(3));
}

TEST_F(Sizes, TenTenthsShareASlotUnlessTheWorkerCannotShareOne) {
  const JobId first = Submit("cpus: 0.1", 12);
  Worker& worker = AddSizedWorker("local", 1);
  EXPECT_THAT(Active(worker), SizeIs(10));
  EXPECT_TRUE(worker.held.at(first).beyond_slots);
  Worker& plain = AddWorker("plain", 1);
  ASSERT_THAT(Active(plain), ElementsAre(first + 10));
  EXPECT_FALSE(plain.held.at(first + 10).beyond_slots);
}

TEST_F(Sizes, SizedJobIsNeitherSentAheadNorOvertakenByWorkThatIs) {
  Worker& worker = AddSizedWorker("local", 2, "", /*ahead=*/4);
  const JobId running = Submit();
  const JobId large = Submit("cpus: 2");
  Submit("", 10);
  EXPECT_THAT(Active(worker), ElementsAre(running));
  EXPECT_EQ(Status(large), "ACCEPTED SLOT");
  EXPECT_EQ(Get(large).waiting_detail(),
            "2 CPUs on one worker; local has 1 CPU free, of 2 CPUs");
  EXPECT_EQ(Status(large + 1), "ACCEPTED LARGER_JOB");
  EXPECT_THAT(Get(large + 1).waiting_detail(),
              HasSubstr("job 2 to start, which needs 2 CPUs"));
  Succeed(worker, running);
  EXPECT_THAT(Active(worker), SizeIs(5));
  EXPECT_TRUE(worker.held.contains(large));
}

TEST_F(Sizes, SmallJobsOfAnyQueueOrPriorityDoNotStarveALargeOne) {
  for (const char* small : {"queue: 'other'", "priority: 9", "cpus: 0.5"}) {
    Worker& worker = AddSizedWorker(small, 4);
    const JobId running = Submit(small);
    const JobId large = Submit("cpus: 4");
    const JobId next = Submit(small);
    Succeed(worker, running);
    ASSERT_THAT(Active(worker), ElementsAre(large)) << small;
    Succeed(worker, large);
    Succeed(worker, next);
    Disconnect(worker);
  }
}

TEST_F(Sizes, FractionsDoNotStarveAJobOfOneSlot) {
  Worker& worker = AddSizedWorker("local", 1);
  const JobId running = Submit("cpus: 0.1");
  const JobId plain = Submit();
  Submit("cpus: 0.1 priority: 1");
  Succeed(worker, running);
  EXPECT_THAT(Active(worker), ElementsAre(plain));
}

TEST_F(Sizes, PriorityDecidesBetweenJobsThatNeedTheSame) {
  Worker& worker = AddSizedWorker("local", 4, "gpus: 1");
  const JobId running = Submit("gpus: 1");
  Submit("gpus: 1");
  const JobId urgent = Submit("gpus: 1 priority: 1", 2);
  Succeed(worker, running);
  ASSERT_THAT(Active(worker), ElementsAre(urgent));
  Succeed(worker, urgent);
  EXPECT_THAT(Active(worker), ElementsAre(urgent + 1));
}

TEST_F(Sizes, JobThatWaitsForAGpuHoldsUpOnlyThoseThatWantOne) {
  Worker& worker = AddSizedWorker("local", 4, "gpus: 2 memory_bytes: 100");
  const JobId running = Submit("gpus: 1");
  const JobId large = Submit("gpus: 2 cpus: 4 memory_bytes: 100");
  const JobId one_gpu = Submit("gpus: 1");
  const JobId no_gpu = Submit("memory_bytes: 10");
  EXPECT_THAT(Active(worker), ElementsAre(running, no_gpu));
  EXPECT_EQ(Status(large), "ACCEPTED GPU");
  EXPECT_EQ(Status(one_gpu), "ACCEPTED LARGER_JOB");

  Succeed(worker, running);
  EXPECT_EQ(Status(large), "ACCEPTED MEMORY");
  Submit("memory_bytes: 10");
  const JobId plain = Submit();
  EXPECT_THAT(Active(worker), ElementsAre(no_gpu, plain));

  Succeed(worker, no_gpu);
  Submit();
  Succeed(worker, plain);
  EXPECT_THAT(Active(worker), ElementsAre(large));
}

TEST_F(Sizes, NoRoomIsKeptOnAWorkerThatIsTooSmall) {
  Worker& large = AddSizedWorker("large", 4);
  Submit();
  Submit("cpus: 4");
  Worker& small = AddSizedWorker("small", 2);
  Submit("", 3);
  EXPECT_THAT(Active(large), SizeIs(1));
  EXPECT_THAT(Active(small), SizeIs(2));
  EXPECT_EQ(large.wanted, Size{.millicpus = 4000});
  EXPECT_EQ(small.wanted, Size());
}

TEST_F(Sizes, StuckJobGivesUpItsCpusAndKeepsTheRest) {
  Worker& worker = AddSizedWorker("local", 3, "gpus: 1 memory_bytes: 100");
  const JobId stuck = Submit("cpus: 3 gpus: 1 memory_bytes: 60");
  const JobId gpu = Submit("gpus: 1");
  const JobId memory = Submit("cpus: 3 memory_bytes: 50");
  const JobId fits = Submit("cpus: 3 memory_bytes: 40");
  Hang(worker, stuck);
  EXPECT_THAT(Active(worker), ElementsAre(fits));
  EXPECT_EQ(Status(gpu), "ACCEPTED GPU");
  EXPECT_THAT(Get(memory).waiting_detail(),
              HasSubstr("stuck jobs keep 60 B of its memory"));

  Report(worker, stuck, "kind: MOVING");
  Succeed(worker, fits);
  EXPECT_EQ(Status(Submit()), "ACCEPTED SLOT");
}

TEST_F(Sizes, OnStuckTaskIsConfinedLikeItsJobAndWaitsForNoLargerJob) {
  catalog_.tasks["page"];
  Reconfigure();
  Worker& worker = AddSizedWorker("local", 2);
  input::Submit submit = MakeSubmit({"on_stuck_task: 'page'", "", "cpus: 2"});
  auto confined = std::make_shared<Submission>(*submit.submission);
  confined->job_classes.front().confined = true;
  submit.submission = confined;
  const JobId first = Call(std::move(submit)).accepted.jobs.first;
  Hang(worker, first);
  ASSERT_THAT(Active(worker), ElementsAre(first + 1, first + 3));
  EXPECT_TRUE(worker.held.at(first + 3).confined);
  EXPECT_FALSE(worker.held.at(first + 1).confined);
}

TEST_F(Sizes, AttemptKeepsItsSizeThroughAReloadAndARestart) {
  catalog_.queues["big"].millicpus = 3000;
  Reconfigure();
  Worker& worker = AddSizedWorker("remote", 4);
  const JobId large = Submit("queue: 'big'");
  Start(worker, large);
  catalog_.queues.clear();
  Restart();
  Connect(worker);
  Submit("", 4);
  EXPECT_THAT(Active(worker), SizeIs(2));
  EXPECT_EQ(Get(large).size().millicpus(), 3000);
  Succeed(worker, large);
  EXPECT_THAT(Active(worker), SizeIs(4));
}

TEST_F(Sizes, JobThatNoWorkerCouldFitIsReportedAndRunsWhenOneCan) {
  EXPECT_THAT(TrySubmit("cpus: 3", 1).warnings, IsEmpty());
  Worker& worker = AddSizedWorker("local", 2, "memory_bytes: 1024");
  EXPECT_THAT(TrySubmit("cpus: 2 delay { seconds: 9 }", 1).warnings, IsEmpty());
  const Reply reply = TrySubmit("memory_bytes: 2048", 2);
  EXPECT_THAT(reply.warnings,
              ElementsAre(AllOf(HasSubstr("1 CPU and 2 KiB of memory"),
                                HasSubstr("only 2 CPUs and 1 KiB"))));
  EXPECT_EQ(Status(reply.accepted.jobs.first), "ACCEPTED WORKER");
  worker.slots = 3;
  Send(worker);
  EXPECT_THAT(Active(worker), ElementsAre(JobId(1)));
}

TEST_F(Sizes, ConfinedJobGoesOnlyWhereItRunsNoProgramOrCanBeConfined) {
  Worker& worker =
      AddSizedWorker("local", 2, "refuses_confined: true handlers: 'noop'");
  input::Submit submit = MakeSubmit({"", "task { name: 'page' }"});
  auto confined = std::make_shared<Submission>(*submit.submission);
  for (JobClass& job_class : confined->job_classes) job_class.confined = true;
  submit.submission = confined;
  EXPECT_THAT(Call(std::move(submit)).warnings,
              ElementsAre(HasSubstr("allow_unconfined")));
  EXPECT_THAT(Active(worker), ElementsAre(JobId(1)));
  EXPECT_THAT(Get(JobId(2)).waiting_detail(), HasSubstr("allow_unconfined"));
  EXPECT_THAT(Active(AddSizedWorker("other", 1)), ElementsAre(JobId(2)));
}

}  // namespace
}  // namespace drover
