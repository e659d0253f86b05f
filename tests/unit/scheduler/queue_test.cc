// Tests the pausing of queues, and the limits of queues and of clients.

#include "tests/unit/scheduler/scheduler_fixture.h"

namespace drover {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

using Queues = SchedulerTest;

TEST_F(Queues, PauseHoldsOnlyItsQueueAndOutlastsItsJobsAndARestart) {
  SetPaused("q", true);
  Restart();
  EXPECT_TRUE(master_.scheduler().DescribeQueues("", 9, {}).at(0).paused());
  Worker& worker = AddWorker("local", 4);
  const JobId held = Submit("queue: 'q'");
  const JobId other = Submit();
  EXPECT_EQ(Status(held), "ACCEPTED PAUSED_QUEUE");
  EXPECT_THAT(Active(worker), ElementsAre(other));
  SetPaused("q", false);
  EXPECT_THAT(Active(worker), ElementsAre(held, other));
}

TEST_F(Queues, PauseTakesBackWhatWasSentAhead) {
  Worker& worker = AddWorker("local", 1, /*ahead=*/2);
  const JobId job = Submit("queue: 'q'", 2);
  Submit();
  Start(worker, job);
  SetPaused("q", true);
  EXPECT_THAT(worker.recalls, ElementsAre(job + 1));
  EXPECT_THAT(worker.stops, IsEmpty());
  Report(worker, job + 1, "kind: RETURNED");
  EXPECT_THAT(Active(worker), ElementsAre(job, job + 2));
}

TEST_F(Queues, WorkerThatWasAwayDuringThePauseIsAskedOnItsReturn) {
  Worker& worker = AddWorker("far", 1, /*ahead=*/1);
  const JobId job = Submit("", 2);
  Start(worker, job);
  Disconnect(worker);
  SetPaused("default", true);
  Connect(worker);
  EXPECT_THAT(worker.recalls, ElementsAre(job + 1));
}

TEST_F(Queues, NumberOfPausedQueuesIsLimited) {
  std::vector<Input> pauses;
  for (size_t i = 0; i <= kMaxPausedQueues; ++i)
    pauses.emplace_back(input::Pause{CallId(i + 1), std::to_string(i)});
  const std::vector<Reply> replies = Run(std::move(pauses)).replies;
  EXPECT_TRUE(replies.at(kMaxPausedQueues - 1).status.ok());
  EXPECT_TRUE(absl::IsResourceExhausted(replies.at(kMaxPausedQueues).status));
}

TEST_F(Queues, LimitCountsEveryAttemptThroughARestartAndCanBeRaised) {
  catalog_.queue_limits["q"] = 2;
  Reconfigure();
  Worker& worker = AddWorker("far", 8, /*ahead=*/8);
  const JobId job = Submit("queue: 'q'", 5);
  Hang(worker, job);
  Restart();
  Connect(worker);
  EXPECT_THAT(Active(worker), ElementsAre(job + 1));
  EXPECT_EQ(Status(job + 2), "ACCEPTED QUEUE_LIMIT");
  Succeed(worker, job + 1);
  EXPECT_THAT(Active(worker), ElementsAre(job + 2));
  catalog_.queue_limits["q"] = 3;
  Reconfigure();
  EXPECT_THAT(Active(worker), ElementsAre(job + 2, job + 3));
}

TEST_F(Queues, AlarmForAStuckJobGetsPastTheLimitThatTheJobFills) {
  catalog_.queue_limits["default"] = 1;
  catalog_.tasks["page"];
  Reconfigure();
  Worker& worker = AddWorker("local", 1);
  const JobId job = Submit("on_stuck_task: 'page'");
  Hang(worker, job);
  EXPECT_THAT(Active(worker), ElementsAre(job + 1));
}

class ClientLimit : public SchedulerTest {
 protected:
  // Submits `count` jobs of the client with this letter, and returns the first.
  JobId SubmitAttached(char client, int32_t max_running, int count) {
    v1::ScheduleRequest request;
    v1::JobSpec& defaults = *request.mutable_defaults();
    defaults.mutable_task()->set_name("noop");
    defaults.mutable_attachment()->set_name(std::string(16, client));
    defaults.mutable_attachment()->set_max_running(max_running);
    for (int i = 0; i < count; ++i) request.add_jobs();
    const Reply reply = Call(master_.MakeSubmit(
        CallId(1),
        ParseSchedule(request.SerializeAsString(), catalog_).value()));
    sim::Must(reply.status);
    return reply.accepted.jobs.first;
  }
};

TEST_F(ClientLimit, HoldsOnlyThatClientsJobsAcrossItsBatches) {
  Worker& worker = AddWorker("local", 8, /*ahead=*/8);
  const JobId job = SubmitAttached('a', 2, 1);
  SubmitAttached('a', 2, 3);
  const JobId other = SubmitAttached('b', 1, 1);
  EXPECT_THAT(Active(worker), ElementsAre(job, job + 1, other));
  EXPECT_EQ(Status(job + 2), "ACCEPTED CLIENT_LIMIT");
  EXPECT_THAT(Get(job + 2).waiting_detail(), testing::HasSubstr("at most 2"));
  Succeed(worker, job);
  EXPECT_THAT(Active(worker), ElementsAre(job + 1, job + 2, other));
}

TEST_F(ClientLimit, CountsAJobOnlyWhileItIsNotStuckThroughARestart) {
  Worker& worker = AddWorker("far", 8);
  const JobId job = SubmitAttached('a', 1, 4);
  Hang(worker, job);
  EXPECT_THAT(Active(worker), ElementsAre(job + 1));
  Restart();
  Connect(worker);
  EXPECT_EQ(Status(job + 2), "ACCEPTED CLIENT_LIMIT");
  Succeed(worker, job + 1);
  EXPECT_THAT(Active(worker), ElementsAre(job + 2));
  Report(worker, job, "kind: MOVING");
  Succeed(worker, job + 2);
  EXPECT_EQ(Status(job + 3), "ACCEPTED CLIENT_LIMIT");
  Succeed(worker, job);
  EXPECT_THAT(Active(worker), ElementsAre(job + 3));
}

}  // namespace
}  // namespace drover
