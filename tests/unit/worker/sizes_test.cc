// Tests of how a worker runs jobs that have a size or that lend their CPUs, and
// of a master's request to restart.

#include <future>

#include "absl/strings/str_join.h"
#include "tests/unit/worker/worker_fixture.h"

namespace drover {
namespace {

class SizesTest : public WorkerTest {
 protected:
  static constexpr int64_t kMemory = 1000;

  SizesTest() {
    options_.config.memory_bytes = kMemory;
    options_.config.gpus = {"a", "b", "c"};
    options_.handlers["gpus"] = [](JobContext& job) {
      return absl::StrJoin(job.gpus(), ",");
    };
  }

  static v1::Assignment Sized(v1::Assignment assignment, const Size& size) {
    *assignment.mutable_size() = ToProto(size);
    assignment.set_beyond_slots(size.millicpus > 0 &&
                                size.millicpus < kMillicpusPerSlot);
    return assignment;
  }

  std::shared_ptr<FakeMaster> AddOtherMaster() {
    auto other = std::make_shared<FakeMaster>();
    worker_->AddMaster("other", other);
    other->Await([](const Received& seen) { return !seen.hellos.empty(); });
    return other;
  }

  void Lend(int64_t id, bool lending) {
    v1::MasterMessage message;
    message.add_lendings()->set_job_id(id);
    message.mutable_lendings(0)->set_ticket(1);
    message.mutable_lendings(0)->set_lending(lending);
    master_->Send(std::move(message));
  }

  v1::Finding AskToRestart() {
    v1::MasterMessage message;
    message.add_inspections()->set_id(++inspections_);
    message.mutable_inspections(0)->set_restart(true);
    master_->Send(std::move(message));
    const auto answered = [&](const Received& seen) {
      return seen.findings.contains(inspections_);
    };
    return master_->Await(answered).findings[inspections_];
  }

  // Returns the environment of the assignment's command, on the GPUs given.
  std::vector<std::string> EnvironmentOf(
      const v1::Assignment& assignment,
      const std::vector<std::string>& gpus = {}) {
    const auto registry = worker::TaskRegistry::Create(
        std::make_shared<Handlers>(), options_.config, /*has_launcher=*/true);
    return registry.value()
        ->CommandFor(assignment, {.gpus = gpus, .instance = "me"})
        .value()
        .env;
  }
};

TEST_F(SizesTest, FractionsRunTogetherAndLeaveNoSlotForAWholeJob) {
  Start();
  for (int id = 1; id <= 10; ++id)
    Assign({Sized(Task(id, "hang"), {.millicpus = 100})});
  for (int id = 1; id <= 10; ++id) Await(id, v1::Report::STARTED);
  EXPECT_EQ(worker_->Status().reserved().millicpus(), 1000);
  Assign({Task(11, "noop")});
  Await(11, v1::Report::RETURNED);
}

TEST_F(SizesTest, LargeJobTakesItsSlotsFromQueuedJobsAndOtherMasters) {
  options_.slots = 4;
  Start();
  const auto other = AddOtherMaster();
  Assign({Sized(Task(1, "hang"), {.millicpus = 3000}), Task(2, "hang"),
          Task(3, "hang")});
  Await(3, v1::Report::RETURNED);
  Await(1, v1::Report::STARTED);
  other->Await([](const Received& seen) { return seen.credit.running() < 2; });
  Release();
  other->Await([](const Received& seen) { return seen.credit.running() == 4; });
}

TEST_F(SizesTest, StuckJobGivesUpItsCpusAndKeepsTheRest) {
  options_.slots = 2;
  Start();
  const auto other = AddOtherMaster();
  v1::Assignment job = Sized(
      Task(1, "hang"), {.millicpus = 2000, .memory_bytes = 600, .gpus = 1});
  job.set_stuck_after_ms(1);
  Assign({job});
  Await(1, v1::Report::STUCK);
  other->Await([](const Received& seen) {
    return seen.credit.running() == 2 && seen.credit.gpus_elsewhere() == 1 &&
           seen.credit.memory_bytes_elsewhere() == 600;
  });
  EXPECT_EQ(FromProto(worker_->Status().reserved()),
            (Size{.memory_bytes = 600, .gpus = 1}));
  Assign({Sized(Task(2, "noop"), {.memory_bytes = 401}),
          Sized(Task(3, "noop"), {.gpus = 3})});
  Await(2, v1::Report::RETURNED);
  Await(3, v1::Report::RETURNED);
  const Size rest{.millicpus = 2000, .memory_bytes = 400, .gpus = 2};
  EXPECT_EQ(RunToEnd(Sized(Task(4, "gpus"), rest)).payload(), "b,c");
  Release();
  Await(1, v1::Report::ENDED);
  EXPECT_EQ(RunToEnd(Sized(Task(5, "gpus"), {.gpus = 3})).payload(), "a,b,c");
}

TEST_F(SizesTest, RoomThatOneMasterWantsIsKeptFromAnother) {
  options_.slots = 4;
  Start();
  v1::MasterMessage message;
  message.set_backlog(true);
  *message.mutable_wanted() =
      ToProto(Size{.millicpus = 3000, .memory_bytes = 700});
  AddOtherMaster()->Send(std::move(message));
  master_->Await([](const Received& seen) {
    return seen.credit.running() == 0 &&
           seen.credit.memory_bytes_elsewhere() == 700;
  });
}

TEST_F(SizesTest, LendingEndsAStallUntilTheLoanOrTheChannelEnds) {
  Start();
  v1::Assignment job = Task(1, "hang");
  job.set_stall_after_ms(50);
  Assign({job});
  const auto await_count = [&](v1::Report::Kind kind, int count) {
    master_->Await([&](Received& seen) {
      return std::ranges::count(seen.jobs[1].reports, kind,
                                &v1::Report::kind) == count;
    });
  };
  await_count(v1::Report::STUCK, 1);
  Lend(1, true);
  await_count(v1::Report::MOVING, 1);
  Lend(1, false);
  await_count(v1::Report::STUCK, 2);
  Lend(1, true);
  await_count(v1::Report::MOVING, 2);
  master_->Disconnect();
  await_count(v1::Report::STUCK, 3);
}

TEST_F(SizesTest, BorrowerRunsWhileTheLenderKeepsTheOnlySlot) {
  Start();
  Assign({Task(1, "hang")});
  Await(1, v1::Report::STARTED);
  Lend(1, true);
  v1::Assignment borrower = Task(2, "noop");
  borrower.set_beyond_slots(true);
  EXPECT_FALSE(RunToEnd(borrower).has_failure());
  EXPECT_EQ(worker_->Status().slots(0).job_id(), 1);
}

TEST_F(SizesTest, JobSentAheadAsALoanEndsDoesNotStartInTheLendersCpus) {
  options_.slots = 2;
  Start();
  // The lender has borrowed its CPU, so the pool's second thread is free.
  v1::Assignment lender = Task(2, "hang");
  lender.set_beyond_slots(true);
  Assign({Task(1, "hang")});
  Await(1, v1::Report::STARTED);
  Assign({lender});
  Await(2, v1::Report::STARTED);
  Lend(2, true);

  v1::MasterMessage message;
  *message.add_assignments() = Task(3, "noop");
  message.add_lendings()->set_job_id(2);
  message.mutable_lendings(0)->set_ticket(1);
  // The rest of this message keeps the dispatcher busy, which gives the job
  // time to start if a thread may take it.
  for (int id = 100; id < 20'000; ++id) message.add_recalls()->set_job_id(id);
  master_->Send(std::move(message));
  const Received seen =
      master_->Await([](Received& now) { return now.jobs[3].ended(); });
  EXPECT_EQ(seen.jobs.at(3).reports.front().kind(), v1::Report::RETURNED);
}

TEST(Lending, LenderNeitherStallsNorYieldsItsSlot) {
  worker::StuckRule rule({.stall_after = std::chrono::seconds(1)});
  const auto decision = rule.Evaluate({.running_for = std::chrono::hours(1),
                                       .silent_for = std::chrono::hours(1),
                                       .blocker = worker::Blocker::kOtherJobs});
  EXPECT_FALSE(decision.stuck_state.stuck());
  EXPECT_FALSE(decision.yields_slot);
}

TEST(Lending, AttemptInADeadlockStallsHoweverBusyItIs) {
  for (const bool deadlocked : {false, true}) {
    worker::StuckRule rule({.stall_after = std::chrono::seconds(1)});
    worker::StuckRule::Observation seen{
        .deadlocked = deadlocked,
        .reading =
            process::Reading{.made_progress = true, .awaited_work = true}};
    while (seen.running_for < std::chrono::seconds(2)) {
      rule.Evaluate(seen);
      seen.running_for += std::chrono::milliseconds(20);
    }
    EXPECT_EQ(rule.Evaluate(seen).stuck_state.stuck(), deadlocked);
  }
}

TEST_F(SizesTest, CommandLearnsOnlyWhatItHasAskedFor) {
  using ::testing::Contains;
  using ::testing::IsSupersetOf;
  using ::testing::Not;
  using ::testing::StartsWith;
  v1::Assignment job = NewAssignment(7);
  job.mutable_command()->add_argv("true");
  EXPECT_THAT(EnvironmentOf(job),
              IsSupersetOf({"DROVER_CPUS=1", "DROVER_CALLER=me:7:1"}));
  EXPECT_THAT(EnvironmentOf(job), Not(Contains(StartsWith("OMP_"))));
  EXPECT_THAT(EnvironmentOf(job), Not(Contains(StartsWith("CUDA_"))));
  EXPECT_THAT(EnvironmentOf(Sized(job, {.millicpus = 1500})),
              IsSupersetOf({"DROVER_CPUS=1.5", "OMP_NUM_THREADS=2",
                            "CUDA_VISIBLE_DEVICES="}));
  const auto with_gpus = EnvironmentOf(Sized(job, {.gpus = 2}), {"a", "c"});
  EXPECT_THAT(with_gpus, Contains("CUDA_VISIBLE_DEVICES=a,c"));
  EXPECT_THAT(with_gpus, Not(Contains(StartsWith("OMP_"))));
}

TEST_F(SizesTest, ShareOverridesACopiedShellButNotAChosenValue) {
  using ::testing::Contains;
  v1::Assignment job = Sized(NewAssignment(7), {.millicpus = 4000});
  v1::Command& command = *job.mutable_command();
  command.add_argv("true");
  command.mutable_env()->insert({"OMP_NUM_THREADS", "64"});
  EXPECT_THAT(EnvironmentOf(job), Contains("OMP_NUM_THREADS=64"));
  command.set_replace_env(true);
  EXPECT_THAT(EnvironmentOf(job), Contains("OMP_NUM_THREADS=4"));
  command.add_raw_env("OMP_NUM_THREADS=2");
  EXPECT_THAT(EnvironmentOf(job), Contains("OMP_NUM_THREADS=2"));
}

TEST_F(SizesTest, JobsRunWhileARestartIsCheckedAndARefusalIsPassedOn) {
  std::promise<absl::Status> outcome;
  options_.restart = [future = outcome.get_future().share()] {
    return future.get();
  };
  Start();
  v1::MasterMessage message;
  message.add_inspections()->set_id(100);
  message.mutable_inspections(0)->set_restart(true);
  master_->Send(std::move(message));
  EXPECT_FALSE(RunToEnd(Task(1, "noop")).has_failure());
  EXPECT_THAT(AskToRestart().refusal(), ::testing::HasSubstr("already"));
  outcome.set_value(absl::FailedPreconditionError("bad file"));
  worker_.reset();
  EXPECT_EQ(master_->received().findings[100].refusal(), "bad file");
}

TEST_F(SizesTest, RestartIsAnsweredWithTheWorkersDescription) {
  options_.restart = [] { return absl::OkStatus(); };
  Start();
  const v1::Worker described = AskToRestart().worker();
  EXPECT_NE(described.version(), "");
  EXPECT_EQ(FromProto(described.capacity()),
            (Size{.millicpus = 1000, .memory_bytes = kMemory, .gpus = 3}));
}

}  // namespace
}  // namespace drover
