// Tests of a worker running real commands.

#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "tests/unit/worker/worker_fixture.h"

namespace drover {
namespace {

using namespace std::chrono_literals;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using v1::Report;

class CommandTest : public WorkerTest {
 protected:
  void SetUp() override {
    auto launcher = process::Launcher::Create();
    ASSERT_TRUE(launcher.ok()) << launcher.status();
    options_.launcher = *launcher;
    options_.diagnosis_wait = 1min;
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  static v1::Assignment Shell(int64_t id, const std::string& script) {
    v1::Assignment assignment = NewAssignment(id);
    for (const char* word : {"sh", "-c", script.c_str()}) {
      assignment.mutable_command()->add_argv(word);
    }
    return assignment;
  }

  std::string Out(int64_t id) { return master_->received().jobs[id].out; }

  // Runs a script that prints its pid, and returns the pid.
  pid_t StartForPid(const v1::Assignment& assignment) {
    Assign({assignment});
    const int64_t id = assignment.job_id();
    master_->Await(
        [&](Received& received) { return !received.jobs[id].out.empty(); });
    return std::stoi(Out(id));
  }

  static void AwaitGone(pid_t pid) {
    while (kill(pid, 0) == 0) std::this_thread::sleep_for(2ms);
  }

  std::string folder_ = ::testing::TempDir() + "drover-worker-XXXXXX";
};

TEST_F(CommandTest, SeesItsEnvironmentInputAndRawArguments) {
  options_.config.base_env["BASE"] = "base";
  Start();
  v1::Assignment job = NewAssignment(7);
  v1::Command& command = *job.mutable_command();
  for (const char* word :
       {"sh", "-c",
        "echo $DROVER_JOB_ID $DROVER_ATTEMPT $DROVER_SLOT $BASE $A $B $0;"
        "pwd; cat >&2; exit 3",
        "\xfe"}) {
    command.add_raw_argv(word);
  }
  command.mutable_env()->insert({{"A", "a"}, {"B", "b"}});
  command.add_raw_env("B=\xff");
  command.set_raw_cwd("/");
  command.set_stdin("input");
  const v1::Result result = RunToEnd(job);
  EXPECT_EQ(Out(7), "7 2 0 base a \xff \xfe\n/\n");
  EXPECT_EQ(master_->received().jobs[7].err, "input");
  EXPECT_EQ(result.failure().reason(), v1::Failure::EXIT_CODE);
  EXPECT_EQ(result.exit_code(), 3);
  EXPECT_EQ(result.stderr_bytes(), 5);
  EXPECT_GT(result.peak_memory_bytes(), 0);

  v1::Assignment clean = Shell(8, "echo [$BASE]");
  clean.mutable_command()->set_replace_env(true);
  EXPECT_FALSE(RunToEnd(clean).has_failure());
  EXPECT_EQ(Out(8), "[]\n");
}

TEST_F(CommandTest, MissingProgramIsASpawnErrorThatNamesIt) {
  Start();
  v1::Assignment job = NewAssignment(1);
  job.mutable_command()->add_raw_argv("no-such-\xff");
  const v1::Failure failure = RunToEnd(job).failure();
  EXPECT_EQ(failure.reason(), v1::Failure::SPAWN_ERROR);
  EXPECT_THAT(failure.message(), HasSubstr("no-such-\\x"));
}

TEST_F(CommandTest, NamedTasksTakeArgumentsAsDataAndFollowAReload) {
  Start();
  WorkerConfig config = options_.config;
  config.allow_commands = false;
  config.tasks["say"] = {.command = {"echo", "{1}"}};
  config.tasks["copy"] = {.command = {"cat"}};
  ASSERT_TRUE(worker_->Reconfigure(config).ok());
  const Received received = master_->Await(
      [](const Received& h) { return !h.offer.runs_commands(); });
  EXPECT_THAT(received.offer.tasks(), Contains("say"));

  RunToEnd(Task(1, "say", {"-n; $HOME"}));
  EXPECT_EQ(Out(1), "./-n; $HOME\n");
  v1::Assignment copy = Task(2, "copy");
  copy.mutable_task()->set_payload("payload");
  RunToEnd(copy);
  EXPECT_EQ(Out(2), "payload");
  EXPECT_EQ(RunToEnd(Task(3, "say")).failure().reason(),
            v1::Failure::SPAWN_ERROR);
  Assign({Shell(4, "true")});  // As if sent before the new offer arrived.
  Await(4, Report::RETURNED);

  config.tasks["noop"] = {.command = {"true"}};
  EXPECT_FALSE(worker_->Reconfigure(config).ok());
  EXPECT_THAT(worker_->Status().tasks(), Contains("say"));
}

TEST_F(CommandTest, CommandsAreRefusedWhenNotAllowed) {
  options_.config.allow_commands = false;
  Start();
  EXPECT_THAT(RunToEnd(Shell(1, "echo ran")).failure().message(),
              HasSubstr("allow_commands"));
  EXPECT_EQ(Out(1), "");
}

TEST_F(CommandTest, AllOutputArrivesInOrderWithinTheCredit) {
  options_.slots = 2;
  Start();
  Assign({Shell(1, "seq 300000"), Shell(2, "seq 300000 >&2")});
  Received received =
      master_->Await([](const Received& h) { return h.jobs_ended == 2; });
  std::string expected;
  for (int i = 1; i <= 300'000; ++i) expected += std::to_string(i) + "\n";
  EXPECT_TRUE(received.jobs[1].out == expected);
  EXPECT_TRUE(received.jobs[2].err == expected);
}

TEST_F(CommandTest, BackPressureIsNoStallAndDoesNotBlockAStop) {
  Start();
  master_->SetAcknowledging(false);
  v1::Assignment job = Shell(1, "echo $$; exec yes");
  job.set_stall_after_ms(1000);
  const pid_t pid = StartForPid(job);
  AwaitRunningFor(2);
  Stop(1);
  AwaitGone(pid);
  EXPECT_EQ(ReportKinds(1), "STARTED");
  master_->SetAcknowledging(true);
  const Report ended = Await(1, Report::ENDED);
  EXPECT_TRUE(ended.stopped());
  EXPECT_EQ(ended.result().stdout_bytes(), std::ssize(Out(1)));
}

TEST_F(CommandTest, StallIsDiagnosedAndEndsWhenTheCommandMoves) {
  const std::string fifo = folder_ + "/fifo";
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  Start();
  v1::Assignment job = Shell(42, "echo before; cat " + fifo + "; sleep 600");
  job.set_stall_after_ms(1000);
  Assign({job});
  const v1::Diagnosis diagnosis = Await(42, Report::STUCK).diagnosis();
  EXPECT_EQ(diagnosis.cause(), v1::Diagnosis::STALLED);
  EXPECT_THAT(diagnosis.summary(), StartsWith("job 42 has made no progress"));
  EXPECT_THAT(diagnosis.summary(), HasSubstr(": cat (pid "));
  EXPECT_EQ(diagnosis.last_stdout(), "before\n");
  EXPECT_EQ(diagnosis.processes_size(), 2);
  EXPECT_EQ(Inspect(42).diagnosis().processes_size(), 2);
  EXPECT_FALSE(Inspect(43).has_diagnosis());
  std::ofstream(fifo) << "after";
  Await(42, Report::MOVING);
}

TEST_F(CommandTest, StuckCommandThatIsKilledDoesNotCountAsMoving) {
  Start();
  v1::Assignment job =
      Shell(1, "trap 'echo dying; sleep 0.2; exit 1' TERM; sleep 600 & wait");
  job.set_stall_after_ms(1000);
  Assign({job});
  Await(1, Report::STUCK);
  Stop(1);
  Await(1, Report::ENDED);
  // Its stacks are left out if they take too long.
  EXPECT_THAT(ReportKinds(1), ::testing::AnyOf("STARTED STUCK DIAGNOSED ENDED",
                                               "STARTED STUCK ENDED"));
}

TEST_F(CommandTest, TimeoutKillsACommandThatIgnoresSigterm) {
  options_.kill_grace = 20ms;
  Start();
  v1::Assignment job = Shell(1, "trap '' TERM; sleep 600");
  job.set_timeout_ms(200);
  const v1::Result result = RunToEnd(job);
  EXPECT_EQ(result.failure().reason(), v1::Failure::TIMED_OUT);
  EXPECT_NE(result.signal(), 0);
}

TEST_F(CommandTest, ScriptReportsProgress) {
  Start();
  Assign({Shell(1, "echo '50% half' > $DROVER_PROGRESS; sleep 600")});
  const v1::Progress progress = Await(1, Report::PROGRESS).progress();
  EXPECT_EQ(progress.fraction(), 0.5);
  EXPECT_EQ(progress.note(), "half");
}

TEST_F(CommandTest, DrainKillsWhatOutlastsItsGrace) {
  Start();
  const pid_t pid = StartForPid(Shell(1, "echo $$; exec sleep 600"));
  EXPECT_TRUE(worker_->Drain(10ms));
  EXPECT_NE(kill(pid, 0), 0);
  EXPECT_EQ(ReportKinds(1), "STARTED");
}

TEST_F(CommandTest, DestructorKillsCommands) {
  Start();
  master_->SetAcknowledging(false);
  const pid_t pid = StartForPid(Shell(1, "trap '' TERM; echo $$; exec yes"));
  worker_.reset();
  AwaitGone(pid);
}

TEST_F(CommandTest, JobThatNamesASuspectIsReturnedUnlessItIsAllowedFor) {
  Start();
  const std::string fifo = folder_ + "/fifo";
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  v1::Assignment hung = Shell(1, "cat " + fifo);
  hung.set_stall_after_ms(200);
  Assign({hung});
  const std::string suspect = Await(1, Report::STUCK).suspect();
  EXPECT_EQ(suspect, "file:" + fifo);

  v1::MasterMessage message;
  message.mutable_suspects()->add_names(suspect);
  master_->Send(message);
  v1::Assignment probe = Shell(3, "test -p " + fifo);
  probe.add_resources(suspect);
  Assign({Shell(2, "test -p " + fifo), probe, Shell(4, "true")});
  EXPECT_EQ(Await(2, Report::RETURNED).suspect(), suspect);
  EXPECT_EQ(ReportKinds(2), "RETURNED");
  EXPECT_EQ(Await(3, Report::ENDED).result().exit_code(), 0);
  EXPECT_EQ(Await(4, Report::ENDED).result().exit_code(), 0);
}

TEST_F(CommandTest, StuckLimitAppliesToARunningAttempt) {
  Start();
  StartForPid(Shell(1, "echo $$; exec sleep 1000"));
  v1::MasterMessage message;
  v1::StuckLimit& limit = *message.add_stuck_limits();
  limit.set_job_id(1);
  limit.set_ticket(1);
  limit.set_stuck_after_ms(1);
  master_->Send(message);
  EXPECT_EQ(Await(1, Report::STUCK).diagnosis().cause(),
            v1::Diagnosis::OVERDUE);
}

}  // namespace
}  // namespace drover
