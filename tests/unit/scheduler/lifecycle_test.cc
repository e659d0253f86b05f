// Tests the life of one job: attempts, retries, hangs, stops and lost workers.

#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using std::chrono_literals::operator""h;
using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using Running = SchedulerTest;

TEST_F(Running, NumberAndWorkerAreInTheCommitThatSendsTheJob) {
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit("timeout { seconds: 9 }");
  EXPECT_EQ(master_.Load(job).last.attempt(), 1);
  EXPECT_EQ(master_.Load(job).last.hold(), record::Change::SENT);
  EXPECT_EQ(worker.held.at(job).timeout, 9s);
  EXPECT_EQ(worker.held.at(job).stall_after, 300s);
  Succeed(worker, job);
  EXPECT_EQ(Status(job), "COMPLETED");
  EXPECT_EQ(Get(job).attempts(0).worker(), "local");
  EXPECT_EQ(wake_, std::nullopt);
}

TEST_F(Running, ReportFromAnEarlierAttemptOrAnotherWorkerChangesNothing) {
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit("max_attempts: 2 retry_backoff {}");
  Worker& other = AddWorker("other", 0);
  Fail(worker, job);
  Start(worker, job);
  Report(worker, job, "kind: ENDED ticket: 1");
  Report(other, job, "kind: ENDED ticket: 2");
  EXPECT_EQ(Status(job), "STARTED");
}

TEST_F(Running, TimeoutIsRetriedThoughTheJobWasStuckFirst) {
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit("max_attempts: 3 retry_backoff {}");
  Hang(worker, job);
  Report(worker, job, "kind: ENDED result { failure { reason: TIMED_OUT } }");
  EXPECT_EQ(worker.held.at(job).attempt, 2);
  Hang(worker, job);
  Fail(worker, job);
  EXPECT_EQ(Status(job), "FAILED EXIT_CODE");
  EXPECT_THAT(Get(job).failure().message(),
              testing::EndsWith("a stuck job is never retried"));
}

TEST_F(Running, JobWhoseInputIsSpentNeverRunsAgain) {
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit("max_attempts: 3 retry_backoff {}");
  Report(worker, job,
         "kind: ENDED result { failure { reason: EXIT_CODE } "
         "input_use: REPLAYABLE }");
  EXPECT_TRUE(worker.held.at(job).input_in_doubt);
  Report(worker, job,
         "kind: ENDED result { failure { reason: EXIT_CODE } "
         "input_use: SPENT }");
  EXPECT_EQ(Status(job), "FAILED EXIT_CODE");
  EXPECT_THAT(Get(job).failure().message(),
              testing::EndsWith("cannot be replayed"));
  Restart();
  EXPECT_TRUE(absl::IsFailedPrecondition(Reschedule({job}).status));
}

TEST_F(Running, RequestIdThatWasCheckedBeforeARebuildMustBeCheckedAgain) {
  input::Submit submit = MakeSubmit({""});
  submit.request_checked_in = master_.Read().head().epoch;
  EXPECT_TRUE(Call(submit).status.ok());
  Restart();
  EXPECT_TRUE(absl::IsUnavailable(Call(submit).status));
}

TEST_F(Running, OldestWaitIsThatOfTheJobThatHasBeenDueLongest) {
  const auto oldest = [this] {
    return master_.scheduler().ReadGauges(sim::At(now_).wall).oldest_waiting;
  };
  const JobId delayed = Submit("delay { seconds: 3 }");
  const JobId first = Submit();
  AdvanceTime(5s);
  Submit("queue: 'other'");
  EXPECT_EQ(oldest(), 5s);
  Cancel(first);
  EXPECT_EQ(oldest(), 2s);
  Cancel(delayed);
  EXPECT_EQ(oldest(), 0s);
}

TEST_F(Running, ProgressIsShownWhileItRuns) {
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit();
  Report(worker, job, "kind: PROGRESS progress { note: 'page 3' }");
  EXPECT_EQ(Get(job).progress().note(), "page 3");
  Succeed(worker, job);
  EXPECT_FALSE(Get(job).has_progress());
}

TEST_F(Running, FailureIsFinalUnlessRetriesAreAskedFor) {
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit();
  Fail(worker, job);
  EXPECT_EQ(Status(job), "FAILED EXIT_CODE");
}

TEST_F(Running, RetriesBackOffExponentiallyAndRunOut) {
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit("max_attempts: 4 retry_backoff { seconds: 4 }");
  for (const Duration pause : {4s, 8s, 16s}) {
    Fail(worker, job);
    AdvanceTime(pause * 3 / 4 - 1ms);
    EXPECT_EQ(Status(job), "ACCEPTED TIME");
    AdvanceTime(pause / 4 + 1ms);
    ASSERT_THAT(Active(worker), ElementsAre(job));
  }
  Fail(worker, job);
  EXPECT_EQ(Status(job), "FAILED EXIT_CODE");
  EXPECT_EQ(Get(job).attempts_size(), 4);
}

using Stuck = SchedulerTest;

TEST_F(Stuck, ReplacedSlotTakesTheNextJobAndTheLateResultCounts) {
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit("", 2);
  Hang(worker, job);
  EXPECT_EQ(Status(job), "STUCK");
  EXPECT_THAT(Active(worker), ElementsAre(job + 1));
  EXPECT_THAT(worker.stops, IsEmpty());
  Succeed(worker, job);
  EXPECT_EQ(Status(job), "COMPLETED");
}

TEST_F(Stuck, StuckJobIsNeverRetriedAndKeepsItsReport) {
  Worker& worker = AddWorker("local", 2);
  const JobId job = Submit("max_attempts: 5", 2);
  Hang(worker, job);
  Hang(worker, job + 1);
  Fail(worker, job);
  Restart();
  EXPECT_EQ(Status(job), "FAILED EXIT_CODE");
  EXPECT_EQ(Status(job + 1), "FAILED WORKER_LOST");
  EXPECT_EQ(Get(job + 1).diagnosis().summary(), "it hangs");
}

TEST_F(Stuck, JobThatMovesAgainIsOrdinary) {
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit("max_attempts: 2");
  Hang(worker, job);
  Report(worker, job, "kind: MOVING");
  EXPECT_EQ(Status(job), "STARTED");
  Fail(worker, job);
  EXPECT_EQ(Status(job), "ACCEPTED TIME");
}

TEST_F(Stuck, IsRecordedBeforeTheKill) {
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit("on_stuck: KILL max_attempts: 5");
  Hang(worker, job);
  EXPECT_THAT(worker.stops, ElementsAre(job));
  Report(worker, job, "kind: MOVING");
  EXPECT_EQ(Status(job), "STUCK");
  EndAsStopped(worker, job);
  EXPECT_EQ(Status(job), "FAILED KILLED_STUCK");
}

TEST_F(Stuck, TaskIsScheduledOnceAnAttemptWithTheReport) {
  catalog_.defaults.on_stuck_task = "page";
  Reconfigure();
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit();
  Hang(worker, job);
  const v1::Task task = Get(job + 1).spec().task();
  EXPECT_EQ(task.name(), "page");
  EXPECT_THAT(task.args(), ElementsAre("1", "it hangs"));
  EXPECT_EQ(task.payload(), R"({"summary":"it hangs"})");
  Report(worker, job, "kind: MOVING");
  Hang(worker, job);
  Hang(worker, job + 1);
  EXPECT_EQ(master_.Read().head().last_job, job + 1);
}

using Stopping = SchedulerTest;

TEST_F(Stopping, WaitingJobIsCancelledAtOnce) {
  const JobId job = Submit("delay { seconds: 5 }");
  EXPECT_THAT(Cancel(job).affected, ElementsAre(job));
  EXPECT_EQ(Status(job), "CANCELLED");
  EXPECT_THAT(Cancel(job).affected, IsEmpty());
  EXPECT_EQ(wake_, std::nullopt);
}

TEST_F(Stopping, WhatWillNotDieIsStuckAndKeepsItsResource) {
  catalog_.resources["db"].limit = 1;
  Reconfigure();
  Worker& worker = AddWorker("local", 2);
  const JobId job = Submit("resources: 'db'", 2);
  Start(worker, job);
  Cancel(job);
  EXPECT_THAT(worker.stops, ElementsAre(job));
  Hang(worker, job);
  EXPECT_EQ(Status(job), "STUCK");
  EXPECT_EQ(Status(job + 1), "ACCEPTED RESOURCE");
  EndAsStopped(worker, job);
  EXPECT_EQ(Status(job), "CANCELLED");
  EXPECT_THAT(Active(worker), ElementsAre(job + 1));
}

TEST_F(Stopping, WorkerThatWasAwayIsToldOnItsReturn) {
  Worker& worker = AddWorker("remote", 1);
  const JobId job = Submit();
  Disconnect(worker);
  Cancel(job);
  Restart();
  Connect(worker);
  EXPECT_THAT(worker.stops, ElementsAre(job));
  Report(worker, job, "kind: RETURNED");
  EXPECT_EQ(Status(job), "CANCELLED");
}

TEST_F(Stopping, RescheduledRunWaitsForTheStuckAttemptToDie) {
  Worker& worker = AddWorker("local", 2);
  const JobId job = Submit();
  Hang(worker, job);
  Reschedule({job});
  EXPECT_THAT(worker.stops, ElementsAre(job));
  EXPECT_EQ(Status(job), "ACCEPTED EARLIER_ATTEMPT");
  Succeed(worker, job);
  EXPECT_EQ(Status(job), "ACCEPTED SLOT");
  EXPECT_EQ(worker.held.at(job).attempt, 2);
}

TEST_F(Stopping, RescheduleOfAListIsAllOrNothing) {
  const JobId job = Submit("", 2);
  Cancel(job);
  EXPECT_TRUE(absl::IsFailedPrecondition(Reschedule({job, job + 1}).status));
  EXPECT_EQ(Status(job), "CANCELLED");
  EXPECT_THAT(Reschedule({job, job + 1}, /*all_or_nothing=*/false).affected,
              ElementsAre(job));
}

TEST_F(Stopping, RescheduleFromAStaleReadIsAborted) {
  const JobId job = Submit();
  const auto stale = master_.MakeReschedule(CallId(1), Jobs{job}, false);
  Cancel(job);
  EXPECT_TRUE(absl::IsAborted(Call(stale).status));
}

using Interruption = SchedulerTest;

TEST_F(Interruption, JobRunsAgainThreeTimes) {
  const JobId job = Submit();
  for (int run = 0; run < 4; ++run) {
    EXPECT_EQ(Get(job).state(), v1::Job::ACCEPTED);
    Start(AddWorker("local", 1), job);
    Restart();
  }
  EXPECT_EQ(Status(job), "FAILED WORKER_LOST");
}

TEST_F(Interruption, DrainsDoNotCount) {
  const JobId job = Submit();
  for (int run = 0; run < 6; ++run) {
    Worker& worker = AddWorker("local", 1);
    Start(worker, job);
    Send(worker, Parse<v1::WorkerMessage>("goodbye: true"));
  }
  EXPECT_EQ(Status(job), "ACCEPTED WORKER");
}

TEST_F(Interruption, LossBeforeTheStartDoesNotCount) {
  const JobId job = Submit();
  for (const bool starts : {true, false, true, true}) {
    Worker& worker = AddWorker("local", 1);
    if (starts) Start(worker, job);
    Restart();
  }
  EXPECT_EQ(Status(job), "ACCEPTED WORKER");
}

TEST_F(Interruption, JobThatKillsItsWorkerBeforeAnyReportFailsInTheEnd) {
  const JobId job = Submit();
  for (int run = 0; run < 5; ++run) {
    AddWorker("local", 1);
    Restart();
  }
  EXPECT_EQ(Status(job), "FAILED WORKER_LOST");
}

TEST_F(Interruption, AtMostOnceJobThatMayHaveRunIsNotRunAgain) {
  AddWorker("local", 1, /*ahead=*/5);
  const JobId job = Submit("at_most_once: true", 2);
  Restart();
  EXPECT_EQ(Status(job), "FAILED WORKER_LOST");
  EXPECT_EQ(Status(job + 1), "ACCEPTED WORKER");
}

TEST_F(Interruption, AttemptKilledForItsWorkersLeaseIsNotTheJobsFailure) {
  Worker& worker = AddWorker("remote", 1);
  const JobId job = Submit();
  Report(worker, job, "kind: ENDED result { failure { reason: WORKER_LOST } }");
  ASSERT_THAT(Active(worker), ElementsAre(job));
  EXPECT_EQ(worker.held.at(job).attempt, 2);
}

using Leases = SchedulerTest;

TEST_F(Leases, LongJobOnALiveWorkerIsLeftAlone) {
  Worker& worker = AddWorker("remote", 1);
  const JobId job = Submit();
  Start(worker, job);
  while (now_ < 10h) {
    AdvanceTime(59s);
    Send(worker);
  }
  EXPECT_EQ(Status(job), "STARTED");
}

TEST_F(Leases, SilentWorkerLosesItsJobsAndIsToldToStopThem) {
  Worker& silent = AddWorker("remote", 1);
  const JobId job = Submit();
  Start(silent, job);
  Worker& other = AddWorker("local", 1);
  AdvanceTime(60s - 1ms);
  EXPECT_THAT(Active(other), IsEmpty());
  AdvanceTime(1ms);
  EXPECT_THAT(Active(other), ElementsAre(job));
  EXPECT_TRUE(silent.closed);
  Connect(silent);
  EXPECT_THAT(silent.stops, ElementsAre(job));
}

TEST_F(Leases, RestartedMasterWaitsAFullLease) {
  Worker& worker = AddWorker("remote", 1);
  const JobId job = Submit();
  Start(worker, job);
  AdvanceTime(50s);
  Restart();
  AdvanceTime(59s);
  Connect(worker);
  Succeed(worker, job);
  EXPECT_EQ(Status(job), "COMPLETED");
  EXPECT_EQ(Get(job).attempts_size(), 1);
}

TEST_F(Leases, AssignmentThatNeverArrivedIsSentAgainAsTheSameAttempt) {
  Worker& worker = AddWorker("remote", 1);
  const JobId job = Submit("at_most_once: true");
  worker.held.clear();
  Connect(worker);
  EXPECT_EQ(worker.held.at(job).attempt, 1);
  EXPECT_EQ(worker.held.at(job).ticket.number, 2);
}

using Periodic = SchedulerTest;

TEST_F(Periodic, NextRunFollowsTheEndOfAnyRunUntilCancelled) {
  Worker& worker = AddWorker("local", 4);
  const JobId job = Submit("repeat_after { seconds: 10 }");
  const auto expect_a_period = [&] {
    AdvanceTime(10s - 1ms);
    EXPECT_EQ(Status(job), "ACCEPTED TIME");
    AdvanceTime(1ms);
  };
  Succeed(worker, job);
  expect_a_period();
  Fail(worker, job);
  expect_a_period();
  Hang(worker, job);
  AdvanceTime(1h);
  EXPECT_EQ(worker.held.at(job).attempt, 3);
  Fail(worker, job);
  expect_a_period();
  Cancel(job);
  Succeed(worker, job);
  EXPECT_EQ(Status(job), "CANCELLED");
}

using Waiting = SchedulerTest;

TEST_F(Waiting, JobSaysWhatForAndItsTimeSurvivesARestart) {
  const JobId job =
      Submit("delay { seconds: 30 } worker_labels { key: 'gpu' value: 'yes' }");
  AdvanceTime(20s);
  Restart();
  EXPECT_EQ(Get(job).waiting_detail(), "its time, 2027-01-15T08:00:30Z");
  AdvanceTime(10s);
  AddWorker("local", 1);
  EXPECT_EQ(Get(job).waiting_detail(),
            "a worker that has the task noop and is labelled gpu=yes");
  AddWorker("no slots", 0, 0,
            "tasks: 'noop' labels { key: 'gpu' value: 'yes' }");
  EXPECT_EQ(Status(job), "ACCEPTED WORKER");
  AddWorker("gpu", 1, 0, "tasks: 'noop' labels { key: 'gpu' value: 'yes' }");
  EXPECT_EQ(Status(job), "ACCEPTED SLOT");
}

TEST_F(Waiting, BatchPastTheLimitIsRefusedWhole) {
  options_.max_unfinished_jobs = 3;
  Restart();
  const JobId job = Submit("", 2);
  const absl::Status refusal = TrySubmit("", 2).status;
  EXPECT_TRUE(absl::IsResourceExhausted(refusal));
  EXPECT_THAT(refusal.ToString(), HasSubstr("the limit is 3"));
  Cancel(job);
  EXPECT_EQ(Submit("", 2), job + 2);
  EXPECT_TRUE(absl::IsResourceExhausted(Reschedule({job}).status));
}

TEST_F(Waiting, HelloThatALaterOneOvertookIsRefusedEvenAfterARestart) {
  const auto greet = [this](uint64_t connection) {
    auto message = Parse<v1::WorkerMessage>(
        "hello { name: 'far' instance: 'far' } offer { tasks: 'noop' } "
        "credit { running: 1 }");
    message.mutable_hello()->set_connection(connection);
    const ChannelId channel(connection);
    return Run({input::FromWorker{channel, false, message}})
        .worker_updates.at(channel);
  };
  greet(1);
  greet(3);
  const JobId job = Submit("at_most_once: true");
  for (const bool restarted : {false, true}) {
    if (restarted) Restart();
    EXPECT_TRUE(absl::IsAborted(greet(2).close.value_or(absl::OkStatus())));
    EXPECT_EQ(master_.Load(job).last.ticket(), 1);
    EXPECT_EQ(master_.Load(job).last.hold(), record::Change::SENT);
  }
  EXPECT_TRUE(greet(4).welcome);
}

TEST_F(Waiting, StuckJobCanBeRescheduledAtTheLimit) {
  options_.max_unfinished_jobs = 1;
  Restart();
  const JobId job = Submit();
  Hang(AddWorker("local", 1), job);
  EXPECT_THAT(Reschedule({job}).affected, ElementsAre(job));
}

using LimitedReschedule = SchedulerTest;

TEST_F(LimitedReschedule, ConfinesTheJobsAndTheirDependantsForGood) {
  Worker& worker = AddWorker("remote", 2);
  const JobId failed = Submit();
  const JobId stuck = Submit();
  const JobId dependant = Submit(DependsOn({failed}));
  Fail(worker, failed);
  Hang(worker, stuck);
  input::Reschedule limited =
      master_.MakeReschedule(CallId(1), Jobs{failed, stuck}, true);
  limited.confine = true;
  sim::Must(Call(std::move(limited)).status);
  Restart();
  Connect(worker);
  EndAsStopped(worker, stuck);
  for (const JobId job : {failed, stuck, dependant}) {
    EXPECT_TRUE(worker.held.at(job).confined);
    Succeed(worker, job);
    EXPECT_TRUE(Get(job).spec().confined());
  }
  sim::Must(Reschedule({failed}).status);
  EXPECT_TRUE(worker.held.at(failed).confined);
}

}  // namespace
}  // namespace drover
