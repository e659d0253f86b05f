// Sampling of real hangs and of quiet, healthy work.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/fsuid.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "server/process/progress/meter.h"
#include "tests/unit/process/process_fixture.h"

namespace drover::process {
namespace {

using namespace std::chrono_literals;
using Probe = std::function<bool()>;

constexpr auto kWindow = 400ms;
constexpr int kSamplesPerWindow = 10;

// Waits for a whole window without progress.
bool Stalls(const Probe& made_progress) {
  int quiet = 0;
  return Eventually([&] {
    std::this_thread::sleep_for(kWindow / kSamplesPerWindow);
    quiet = made_progress() ? 0 : quiet + 1;
    return quiet == kSamplesPerWindow;
  });
}

// Waits for two windows within which no window goes without progress.
bool KeepsMoving(const Probe& made_progress) {
  int quiet = 0;
  int samples = 0;
  return Eventually([&] {
    std::this_thread::sleep_for(kWindow / kSamplesPerWindow);
    quiet = made_progress() ? 0 : quiet + 1;
    samples = quiet < kSamplesPerWindow ? samples + 1 : 0;
    return samples == 2 * kSamplesPerWindow;
  });
}

std::shared_ptr<Meter> MeterFor(Job& job) {
  EXPECT_TRUE(
      Eventually([&] { return job.execution().helper_pid().has_value(); }));
  return std::make_shared<Meter>(job.execution(), kWindow);
}

Probe ProbeFor(Job& job) {
  return [&job, meter = MeterFor(job)] {
    EXPECT_FALSE(job.ended()) << job.err();
    return meter->Sample().made_progress;
  };
}

Probe ProbeFor(const HandlerThread& thread) {
  return [meter = std::make_shared<Meter>(thread.tid(), kWindow)] {
    return meter->Sample().made_progress;
  };
}

// Samples the job until it has stalled for a window, and returns the reasons.
Reading ReasonsOf(Job& job) {
  const std::shared_ptr<Meter> meter = MeterFor(job);
  Reading reasons;
  EXPECT_TRUE(Stalls([&] {
    const Reading reading = meter->Sample({}, /*look_for_reasons=*/true);
    reasons.awaited_work |= reading.awaited_work;
    reasons.sleep = reading.sleep;
    return reading.made_progress;
  }));
  return reasons;
}

// Sends a byte every 20 ms.
HandlerThread SendSlowly(const Descriptor& connection) {
  return HandlerThread([&connection](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      send(connection.get(), "x", 1, MSG_NOSIGNAL);
      std::this_thread::sleep_for(20ms);
    }
  });
}

class HangTest : public ::testing::Test {
 protected:
  std::string NewFifo() {
    EXPECT_EQ(mkfifo((folder_ / "fifo").c_str(), 0600), 0);
    return folder_ / "fifo";
  }

  std::shared_ptr<Launcher> launcher_ = NewLauncher();
  TemporaryFolder folder_;
  Listener listener_;
};

TEST_F(HangTest, WakingOnATimerIsNoProgress) {
  for (const char* mode : {"timer", "timerfd"}) {
    Job job(launcher_, Fixture({"--thread", mode}));
    EXPECT_TRUE(Stalls(ProbeFor(job))) << mode;
  }
}

TEST_F(HangTest, ShellLoopThatOnlySleepsIsNoProgress) {
  Job job(launcher_, Shell("while :; do sleep 0.2; done"));
  EXPECT_TRUE(Stalls(ProbeFor(job)));
}

TEST_F(HangTest, QuietWorkIsProgress) {
  for (const char* mode : {"bursts", "slow-write", "slow-read"}) {
    Job job(launcher_, Fixture({"--daemon", mode, "1000"}));
    EXPECT_TRUE(KeepsMoving(ProbeFor(job))) << mode;
  }
}

TEST_F(HangTest, WorkOfChildrenThatCameAndWentIsProgress) {
  for (const std::string& work :
       {"head -c 9000 /dev/zero > " + folder_ / "file",
        "(head -c 9000 /dev/zero > " + folder_ / "file &)",
        BuiltProgram("fixture_job") + " compute 0.3"}) {
    Job job(launcher_, Shell("while :; do " + work + "; sleep 0.05; done"));
    EXPECT_TRUE(KeepsMoving(ProbeFor(job))) << work;
  }
}

TEST_F(HangTest, StarvedComputationIsProgress) {
  const std::string pinned =
      "taskset -c " + std::to_string(sched_getcpu()) + " ";
  const std::string spin = BuiltProgram("fixture_job") + " --print-pid spin";
  const Job rival(launcher_, Shell("exec " + pinned + spin));
  Job starved(launcher_, Shell("exec " + pinned + "nice -n 19 " + spin));
  starved.PrintedPid();
  EXPECT_TRUE(KeepsMoving(ProbeFor(starved)));
}

TEST_F(HangTest, SlowDownloadIsProgressUntilThePeerFallsSilent) {
  Job job(launcher_, Fixture({"recv", listener_.port()}));
  const Descriptor connection = listener_.Accept();
  const Probe sample = ProbeFor(job);
  EXPECT_TRUE(Stalls(sample));
  {
    const HandlerThread peer = SendSlowly(connection);
    EXPECT_TRUE(KeepsMoving(sample));
  }
  EXPECT_TRUE(Stalls(sample));
}

TEST_F(HangTest, DataThatIsNeverReadIsNoProgress) {
  Job job(launcher_, Fixture({"--print-pid", "recv", listener_.port()}));
  const Descriptor connection = listener_.Accept();
  kill(job.PrintedPid(), SIGSTOP);
  const HandlerThread peer = SendSlowly(connection);
  EXPECT_TRUE(Stalls(ProbeFor(job)));
}

TEST_F(HangTest, HandlerOnAFifoStallsWhileAnotherComputes) {
  const std::string fifo = NewFifo();
  const HandlerThread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
    }
  });
  const HandlerThread stuck(
      [&](const auto&) { close(open(fifo.c_str(), O_RDONLY)); });
  EXPECT_TRUE(Stalls(ProbeFor(stuck)));
  EXPECT_TRUE(KeepsMoving(ProbeFor(busy)));
  close(open(fifo.c_str(), O_WRONLY));
}

TEST_F(HangTest, HandlersDownloadIsProgressUntilThePeerFallsSilent) {
  const Descriptor client = listener_.Connect();
  const Descriptor connection = listener_.Accept();
  const HandlerThread handler([&](const auto&) {
    for (char byte = 0; recv(client.get(), &byte, 1, 0) > 0;) {
    }
  });
  const Probe sample = ProbeFor(handler);
  {
    const HandlerThread peer = SendSlowly(connection);
    EXPECT_TRUE(KeepsMoving(sample));
  }
  EXPECT_TRUE(Stalls(sample));
  shutdown(connection.get(), SHUT_RDWR);
}

TEST_F(HangTest, BlockedJobStalls) {
  for (const Command& command :
       {Fixture({"--grandchild", "--thread", "read", NewFifo()}),
        Fixture({"send", listener_.port()})}) {
    Job job(launcher_, command);
    EXPECT_TRUE(Stalls(ProbeFor(job)));
  }
}

TEST_F(HangTest, JobOnADeadMountStalls) {
  const FuseMount mount;
  if (!mount.skip_reason().empty()) GTEST_SKIP() << mount.skip_reason();
  ASSERT_EQ(mount.SendCommand("hang"), "ok");
  Job job(launcher_, Fixture({"read", mount.point() + "/data"}));
  EXPECT_TRUE(Stalls(ProbeFor(job)));
  EXPECT_EQ(mount.SendCommand("held"), "1") << "looking touched the mount";
  mount.SendCommand("resume");
}

TEST_F(HangTest, BusyLoopCountsAsProgress) {
  Job job(launcher_, Fixture({"--grandchild", "--thread", "spin"}));
  EXPECT_TRUE(KeepsMoving(ProbeFor(job)));
}

TEST_F(HangTest, ReadingTheSameFileAgainIsNoProgress) {
  Job job(launcher_,
          Shell("while read -r line </etc/passwd; do sleep 0.1; done"));
  EXPECT_TRUE(Stalls(ProbeFor(job)));
}

TEST_F(HangTest, HiddenProcessMovesIfItRunsAtAll) {
  Job waking(launcher_, Fixture({"--undumpable", "--print-pid", "timer"}));
  Job paused(launcher_, Fixture({"--undumpable", "--print-pid", "pause"}));
  waking.PrintedPid();
  paused.PrintedPid();
  // Read files as another user, so that /proc denies the read even under root.
  constexpr uid_t kNobody = 65534;
  const auto usual = static_cast<uid_t>(setfsuid(kNobody));
  EXPECT_TRUE(KeepsMoving(ProbeFor(waking)));
  EXPECT_TRUE(Stalls(ProbeFor(paused)));
  setfsuid(usual);
}

TEST_F(HangTest, SleepIsKnownOnlyIfNothingElseIsAwaited) {
  Job piped(launcher_, Shell("sleep 1000 | cat"));
  Job beside(launcher_, Shell("sleep 1000 & " + BuiltProgram("fixture_job") +
                              " recv " + listener_.port()));
  Sleep sleep;
  EXPECT_TRUE(Eventually([&] {
    sleep = ReasonsOf(piped).sleep.value_or(Sleep());
    return sleep.length == 1000s;
  }));
  EXPECT_LT(sleep.left, 1000s);
  const Descriptor connection = listener_.Accept();
  EXPECT_FALSE(ReasonsOf(beside).sleep.has_value());
}

TEST_F(HangTest, LockHoldersWorkIsSeenAndItsRestIsNot) {
  for (const std::string mode : {"slow-write 1000", "pause"}) {
    const std::string lock = folder_ / mode.substr(0, 4);
    const Job holder(launcher_, Shell(absl::StrCat("flock ", lock, " ",
                                                   BuiltProgram("fixture_job"),
                                                   " --print-pid ", mode)));
    holder.PrintedPid();
    Job waiter(launcher_, Fixture({"flock", lock}));
    EXPECT_TRUE(Eventually([&] {
      return ReasonsOf(waiter).awaited_work == (mode != "pause");
    })) << mode;
  }
}

TEST_F(HangTest, EndedJobMakesNoProgress) {
  Job job(launcher_, {.argv = {"true"}});
  job.Wait();
  EXPECT_FALSE(Meter(job.execution(), kWindow).Sample().made_progress);
}

}  // namespace
}  // namespace drover::process
