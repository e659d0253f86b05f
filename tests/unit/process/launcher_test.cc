// Runs real commands through Launcher: their input and output, how they are
// stopped, and what happens when a helper, the zygote or the server dies.

#include "server/process/launch/launcher.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <fstream>
#include <latch>
#include <list>
#include <random>

#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/tree.h"
#include "tests/unit/process/process_fixture.h"

namespace drover::process {
namespace {

using namespace std::chrono_literals;
using enum CommandResult::Kind;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

MATCHER_P(ExitedWith, code, "") {
  *result_listener << "signal " << arg.signal << ", code " << arg.exit_code
                   << ", " << arg.error;
  return arg.kind == kExited && arg.exit_code == code;
}

MATCHER_P(DiedOf, signal, "") {
  *result_listener << "signal " << arg.signal << ", code " << arg.exit_code
                   << ", " << arg.error;
  return arg.kind == kSignalled && arg.signal == signal;
}

pid_t ParentOf(pid_t pid) {
  return ReadStat(ProcessFolder(pid)).value().parent;
}

class LauncherTest : public ::testing::Test {
 protected:
  CommandResult Run(Command command) {
    return Job(launcher_, std::move(command)).Wait();
  }

  std::string OutputOf(Command command) {
    const Job job(launcher_, std::move(command));
    EXPECT_THAT(job.Wait(), ExitedWith(0)) << job.err();
    return job.out();
  }

  std::string SpawnErrorOf(Command command) {
    const CommandResult result = Run(std::move(command));
    EXPECT_EQ(result.kind, kSpawnError);
    return result.error;
  }

  // Returns the pid of the helper that will run the next command.
  pid_t NextHelper() { return std::stoi(OutputOf(Shell("echo $PPID"))); }

  std::shared_ptr<Launcher> launcher_ = NewLauncher();
  TemporaryFolder folder_;
};

TEST_F(LauncherTest, ReportsExitCodeOrSignal) {
  EXPECT_THAT(Run(Shell("exit 127")), ExitedWith(127));
  EXPECT_THAT(Run(Shell("kill -USR1 $$")), DiedOf(SIGUSR1));
}

TEST_F(LauncherTest, RawBytesPassThroughIntact) {
  const std::string odd = "\xff\xfe $(x) '\n";
  ASSERT_EQ(mkdir((folder_ / odd).c_str(), 0700), 0);
  EXPECT_EQ(
      OutputOf({.argv = {"sh", "-c",
                         R"(printf '%s|%s|%s|' "$0" "$1" "$V"; pwd)", odd, ""},
                .env = {"V=" + odd},
                .cwd = folder_ / odd}),
      odd + "||" + odd + "|" + (folder_ / odd) + "\n");
}

TEST_F(LauncherTest, FullStdinIsCopiedToBothPipesWithoutDeadlock) {
  std::mt19937 random(1);
  Command command = Shell("tee /dev/stderr");
  command.stdin_bytes.resize(kMaxStdinBytes);
  for (char& byte : command.stdin_bytes) byte = static_cast<char>(random());
  const Job job(launcher_, command);
  EXPECT_THAT(job.Wait(), ExitedWith(0));
  EXPECT_TRUE(job.out() == command.stdin_bytes);
  EXPECT_TRUE(job.err() == command.stdin_bytes);
}

TEST_F(LauncherTest, LargeArgumentListAndStdinArriveTogether) {
  Command command = Shell("echo $#; cat");
  command.argv.resize(3 + 5001, std::string(100, 'a'));
  command.stdin_bytes = "input";
  EXPECT_EQ(OutputOf(command), "5000\ninput");
}

TEST_F(LauncherTest, EnvironmentIsOnlyWhatWasGiven) {
  EXPECT_THAT(
      OutputOf({.argv = {"env"}, .env = {"DROVER_PROGRESS=stale", "A=1"}}),
      ::testing::MatchesRegex("A=1\nDROVER_PROGRESS=/proc/[0-9]+/fd/[0-9]+\n"));
}

TEST_F(LauncherTest, ProgramIsFoundByTheCommandsOwnPath) {
  for (const std::string name : {"denied", "allowed"}) {
    mkdir((folder_ / name).c_str(), 0700);
    std::ofstream(folder_ / name + "/tool") << "#!/bin/sh\necho " << name;
  }
  chmod((folder_ / "allowed/tool").c_str(), 0700);
  EXPECT_EQ(OutputOf({.argv = {"tool"},
                      .env = {"PATH=/missing:denied:allowed"},
                      .cwd = folder_ / ""}),
            "allowed\n");
  EXPECT_EQ(SpawnErrorOf({.argv = {"tool"},
                          .env = {"PATH=" + folder_ / "denied:/missing"}}),
            "cannot run tool: Permission denied");
  EXPECT_EQ(SpawnErrorOf({.argv = {"sh"}, .env = {"PATH=/missing"}}),
            "cannot run sh: No such file or directory");
}

TEST_F(LauncherTest, SpawnErrorNamesItsCause) {
  EXPECT_EQ(SpawnErrorOf({.argv = {"true"}, .cwd = "/missing"}),
            "cannot run true: cannot enter the folder /missing: No such file "
            "or directory");
  EXPECT_THAT(SpawnErrorOf({}), HasSubstr("argv is empty"));
  EXPECT_THAT(SpawnErrorOf({.argv = {""}}), HasSubstr("name is empty"));
  EXPECT_THAT(SpawnErrorOf({.argv = {"echo", std::string(1, '\0')}}),
              HasSubstr("NUL"));
  EXPECT_THAT(SpawnErrorOf({.argv = {"echo", std::string(8 << 20, 'a')}}),
              HasSubstr("too long"));
  EXPECT_THAT(
      SpawnErrorOf({.argv = {"cat"},
                    .stdin_bytes = std::string(kMaxStdinBytes + 1, 'a')}),
      HasSubstr("1 MiB"));
  EXPECT_THAT(Run({.argv = {"true"}}), ExitedWith(0));
}

TEST_F(LauncherTest, CommandInheritsNoDescriptorSignalSettingOrSession) {
  const Descriptor inheritable(open((folder_ / "").c_str(), O_RDONLY));
  const auto previous = std::signal(SIGHUP, SIG_IGN);
  launcher_ = NewLauncher();
  std::signal(SIGHUP, previous);

  Job job(launcher_, Fixture({"--print-pid", "pause"}));
  const pid_t pid = job.PrintedPid();
  EXPECT_THAT(ListNumbered(ProcessFolder(pid) + "/fd"),
              ::testing::ElementsAre(0, 1, 2));
  EXPECT_EQ(ReadLink(ProcessFolder(pid) + "/fd/0"), "/dev/null");
  EXPECT_THAT(
      ReadProcFile(ProcessFolder(pid) + "/status"),
      HasSubstr("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n"));
  EXPECT_EQ(getsid(pid), pid);

  const pid_t helper = job.execution().helper_pid().value();
  EXPECT_EQ(getsid(helper), helper);
  EXPECT_EQ(ReadStat(ProcessFolder(helper))->name, "drover-helper");
  EXPECT_THAT(ReadProcFile(ProcessFolder(helper) + "/environ"),
              Not(HasSubstr("HOME=")));
  for (const int fd : ListNumbered(ProcessFolder(helper) + "/fd")) {
    const std::string link =
        ReadLink(ProcessFolder(helper) + "/fd/" + std::to_string(fd));
    if (fd <= 2 || (link.starts_with('/') && !link.starts_with("/memfd:"))) {
      EXPECT_EQ(link, "/dev/null");
    }
  }
}

TEST_F(LauncherTest, UsageCoversTheTreeAndNotTheHelper) {
  const std::string fixture = BuiltProgram("fixture_job");
  // The child is an orphan, and ends when it has used a second of CPU.
  const CommandResult busy =
      Run(Shell("(ulimit -t 1; " + fixture + " spin &) | cat"));
  EXPECT_GE(busy.cpu_time, 500ms);
  const CommandResult large = Run(Fixture({"--grandchild", "allocate", "64"}));
  EXPECT_THAT(large.peak_memory_bytes,
              AllOf(::testing::Ge(60 << 20), ::testing::Lt(80 << 20)));

  const uint64_t helper_bytes =
      1024 *
      LabelledNumber(ReadProcFile(ProcessFolder(NextHelper()) + "/status"),
                     "VmRSS:");
  const CommandResult small = Run({.argv = {"true"}});
  EXPECT_GT(small.peak_memory_bytes, 0);
  EXPECT_LT(small.peak_memory_bytes, helper_bytes * 3 / 4);
}

TEST_F(LauncherTest, JobEndsWithItsMainProcessAndLeftoversAreReaped) {
  const Job job(launcher_, Shell("setsid env -i sleep 1000 & echo $!"));
  EXPECT_THAT(job.Wait(), ExitedWith(0));
  EXPECT_FALSE(Exists(job.PrintedPid()));
}

TEST_F(LauncherTest, JobOutlivesItsPipes) {
  EXPECT_THAT(Run(Shell("exec >&- 2>&-; sleep 0.05; exit 4")), ExitedWith(4));
}

TEST_F(LauncherTest, StopReachesADaemonizedDescendant) {
  Job job(launcher_, Fixture({"--daemon", "--print-pid", "pause"}));
  const pid_t daemon = job.PrintedPid();
  job.execution().Stop(1h);
  EXPECT_THAT(job.Wait(), DiedOf(SIGTERM));
  EXPECT_FALSE(Exists(daemon));
}

TEST_F(LauncherTest, StopWakesAStoppedProcessToHearIt) {
  Job job(launcher_, Shell("trap 'exit 9' TERM; echo $$; kill -STOP $$"));
  const pid_t pid = job.PrintedPid();
  ASSERT_TRUE(
      Eventually([&] { return ReadStat(ProcessFolder(pid))->state == 'T'; }));
  job.execution().Stop(1h);
  EXPECT_THAT(job.Wait(), ExitedWith(9));
}

TEST_F(LauncherTest, DescendantKeepsItsGraceUntilALaterStopShortensIt) {
  Job job(launcher_, Fixture({"--daemon", "--ignore-term", "--print-pid",
                              "print", "1000"}));
  const pid_t daemon = job.PrintedPid();
  const pid_t helper = job.execution().helper_pid().value();
  job.execution().Stop(1h);
  ASSERT_TRUE(
      Eventually([&] { return Descendants(helper) == std::vector{daemon}; }));
  const size_t printed = job.out().size();
  ASSERT_TRUE(Eventually([&] { return job.out().size() > printed + 3; }));
  job.execution().Stop(10ms);
  EXPECT_THAT(job.Wait(), DiedOf(SIGTERM));
  EXPECT_FALSE(Exists(daemon));
}

TEST_F(LauncherTest, StopKillsATreeThatIgnoresSigtermAndKeepsForking) {
  Job job(launcher_, Shell("trap '' TERM; echo $$; for i in $(seq 300); do "
                           "setsid sleep 1000 & done; wait"));
  job.PrintedPid();
  const pid_t helper = job.execution().helper_pid().value();
  job.execution().Stop(20ms);
  EXPECT_THAT(job.Wait(), DiedOf(SIGKILL));
  EXPECT_THAT(Descendants(helper), IsEmpty());
}

TEST_F(LauncherTest, StopBeforeRunStartsNothing) {
  Execution execution;
  execution.Stop(1h);
  EXPECT_THAT(launcher_->Run({.argv = {"touch", folder_ / "ran"}}, execution),
              DiedOf(SIGTERM));
  EXPECT_NE(access((folder_ / "ran").c_str(), F_OK), 0);
}

TEST_F(LauncherTest, StopWorksWhileTheOutputCallbackBlocks) {
  Execution execution;
  std::promise<void> blocked;
  std::latch released(1);
  std::once_flag first;
  const auto on_output = [&](StandardStream, std::string_view) {
    std::call_once(first, [&] { blocked.set_value(); });
    released.wait();
  };
  auto run = std::async(std::launch::async, [&] {
    return launcher_->Run({.argv = {"yes"}}, execution, {on_output});
  });
  blocked.get_future().wait();
  execution.Stop(1h);
  EXPECT_TRUE(
      Eventually([&] { return Descendants(*execution.helper_pid()).empty(); }));
  released.count_down();
  EXPECT_THAT(run.get(), DiedOf(SIGTERM));
}

TEST_F(LauncherTest, StopAtAnyMomentNeverHitsTheHelpersNextCommand) {
  std::mt19937 random(2);
  for (int i = 0; i < 100; ++i) {
    Job stopped(launcher_, {.argv = {"true"}});
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 1500));
    stopped.execution().Stop(0ms);
    stopped.Wait();
    ASSERT_THAT(Run({.argv = {"true"}}), ExitedWith(0));
  }
}

TEST_F(LauncherTest, ScriptReportsProgress) {
  const Job job(launcher_,
                Shell(R"(echo "40% page 4 of 10" > "$DROVER_PROGRESS")"));
  job.Wait();
  ASSERT_EQ(job.reports().size(), 1);
  EXPECT_EQ(job.reports()[0].percent, 40);
  EXPECT_EQ(job.reports()[0].note, "page 4 of 10");
}

TEST_F(LauncherTest, FloodOfProgressNeverBlocksTheScriptOrReachesTheNextJob) {
  std::string last;
  const auto on_progress = [&](const ProgressReport& report) {
    EXPECT_TRUE(Eventually(
        [&] { return access((folder_ / "done").c_str(), F_OK) == 0; }));
    last = report.note;
  };
  Command command = Shell(
      R"({ seq 500000; printf unfinished; } > "$DROVER_PROGRESS"; touch done)");
  command.cwd = folder_ / "";
  Execution execution;
  EXPECT_THAT(launcher_->Run(command, execution, {.on_progress = on_progress}),
              ExitedWith(0));
  EXPECT_EQ(last, "500000");

  const Job next(launcher_, Shell(R"(echo > "$DROVER_PROGRESS")"));
  next.Wait();
  ASSERT_EQ(next.reports().size(), 1);
  EXPECT_EQ(next.reports()[0].note, "");
}

TEST_F(LauncherTest, HelpersAreReusedAndIdleOnesBounded) {
  launcher_ = NewLauncher({.max_idle_helpers = 2});
  const pid_t helper = NextHelper();
  EXPECT_EQ(NextHelper(), helper);
  const pid_t zygote = ParentOf(helper);
  {
    std::list<Job> jobs;
    for (int i = 0; i < 6; ++i) {
      jobs.emplace_back(launcher_, Fixture({"--print-pid", "pause"}))
          .PrintedPid();
    }
    EXPECT_EQ(ChildFinder().OfProcess(zygote).size(), 6);
  }
  EXPECT_TRUE(Eventually([&] { return Descendants(zygote).size() == 2; }));
  launcher_.reset();
  EXPECT_FALSE(Exists(zygote));
}

TEST_F(LauncherTest, KilledHelperFailsOnlyItsJobAndLeavesNothing) {
  Job bystander(launcher_, Fixture({"--print-pid", "pause"}));
  Job victim(launcher_, Fixture({"--daemon", "--print-pid", "pause"}));
  bystander.PrintedPid();
  const pid_t daemon = victim.PrintedPid();
  kill(victim.execution().helper_pid().value(), SIGKILL);
  EXPECT_EQ(victim.Wait().kind, kHelperLost);
  EXPECT_FALSE(Exists(daemon));
  bystander.execution().Stop(1h);
  EXPECT_THAT(bystander.Wait(), DiedOf(SIGTERM));
}

TEST_F(LauncherTest, KilledIdleHelperFailsNoJob) {
  for (int i = 0; i < 20; ++i) {
    const pid_t helper = NextHelper();
    kill(helper, SIGKILL);
    ASSERT_TRUE(Eventually([&] { return HasExited(helper); }));
  }
}

TEST_F(LauncherTest, KilledZygoteIsReplacedAndFailsNoJob) {
  Job running(launcher_, Fixture({"--print-pid", "pause"}));
  const pid_t zygote = ParentOf(ParentOf(running.PrintedPid()));
  kill(zygote, SIGKILL);
  EXPECT_NE(ParentOf(NextHelper()), zygote);
  running.execution().Stop(1h);
  EXPECT_THAT(running.Wait(), DiedOf(SIGTERM));
}

TEST_F(LauncherTest, RunningOutOfDescriptorsFailsOnlyTheJobAtHand) {
  launcher_ = NewLauncher({.shortage_wait = 100ms});
  // Run once first: sanitizers need descriptors when they first check a type.
  ASSERT_THAT(Run({.argv = {"true"}}), ExitedWith(0));
  rlimit usual = {};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none = {3, usual.rlim_max};
  Execution execution;
  setrlimit(RLIMIT_NOFILE, &none);
  // The input needs a descriptor in this process.
  const CommandResult result =
      launcher_->Run({.argv = {"true"}, .stdin_bytes = "input"}, execution);
  setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_THAT(result.error, testing::EndsWith(": Too many open files"));
  EXPECT_THAT(Run({.argv = {"true"}}), ExitedWith(0));
}

TEST_F(LauncherTest, RunningOutOfProcessesFailsOnlyTheJobAtHand) {
  if (geteuid() == 0) GTEST_SKIP() << "root is exempt from RLIMIT_NPROC";
  launcher_ = NewLauncher({.shortage_wait = 0ms});
  const pid_t helper = NextHelper();
  rlimit usual = {};
  getrlimit(RLIMIT_NPROC, &usual);
  const rlimit none = {0, usual.rlim_max};
  ASSERT_EQ(prlimit(helper, RLIMIT_NPROC, &none, nullptr), 0);
  EXPECT_EQ(SpawnErrorOf({.argv = {"true"}}),
            "cannot run true: Resource temporarily unavailable");
  prlimit(helper, RLIMIT_NPROC, &usual, nullptr);
  EXPECT_EQ(NextHelper(), helper);
}

TEST_F(LauncherTest, KilledServersTreesAreGoneBeforeItsSuccessorStarts) {
  const Child server({BuiltProgram("launcher_host"), folder_ / "lock", "",
                      BuiltProgram("fixture_job"), "--daemon", "--ignore-term",
                      "--print-pid", "pause"});
  const pid_t daemon = std::stoi(server.ReadLine());
  const std::vector<pid_t> everything = Descendants(server.pid());
  kill(server.pid(), SIGKILL);
  NewLauncher({.lock_file = folder_ / "lock", .lock_wait = 1min});
  EXPECT_TRUE(HasExited(daemon));
  EXPECT_TRUE(
      Eventually([&] { return std::ranges::all_of(everything, HasExited); }));
}

TEST_F(LauncherTest, WaitForEarlierHelpersIsBounded) {
  const auto earlier = NewLauncher({.lock_file = folder_ / "lock"});
  const auto start = std::chrono::steady_clock::now();
  launcher_ = NewLauncher({.lock_file = folder_ / "lock", .lock_wait = 200ms});
  EXPECT_GE(std::chrono::steady_clock::now() - start, 200ms);
  EXPECT_THAT(Run({.argv = {"true"}}), ExitedWith(0));
}

TEST_F(LauncherTest, UnusableLockFileIsNamed) {
  EXPECT_THAT(
      Launcher::Create({.lock_file = "/dev/null/lock"}).status().ToString(),
      HasSubstr("/dev/null/lock"));
}

}  // namespace
}  // namespace drover::process
