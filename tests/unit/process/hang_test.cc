// Sampling of real hangs and of quiet, healthy work.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>

#include "server/process/progress/meter.h"
#include "tests/unit/process/process_fixture.h"

namespace drover::process {
namespace {

using namespace std::chrono_literals;
using Sampler = std::function<bool()>;

// Whether `count` samples in a row eventually all return `answer`.
bool EventuallyRepeats(const Sampler& sample, bool answer, int count,
                       std::chrono::milliseconds interval) {
  int run = 0;
  return Eventually([&] {
    std::this_thread::sleep_for(interval);
    run = sample() == answer ? run + 1 : 0;
    return run == count;
  });
}

bool Stalls(const Sampler& sample) {
  return EventuallyRepeats(sample, false, 10, 40ms);
}
bool KeepsMoving(const Sampler& sample) {
  return EventuallyRepeats(sample, true, 5, 150ms);
}

Sampler SamplerFor(Job& job) {
  EXPECT_TRUE(
      Eventually([&] { return job.execution().helper_pid().has_value(); }));
  return [&job, meter = std::make_shared<TreeMeter>()] {
    EXPECT_FALSE(job.ended()) << job.err();
    return meter->MadeProgress(job.execution());
  };
}

Sampler SamplerFor(const HandlerThread& thread) {
  return [meter = std::make_shared<ThreadMeter>(thread.tid())] {
    return meter->MadeProgress();
  };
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
    EXPECT_TRUE(Stalls(SamplerFor(job))) << mode;
  }
}

TEST_F(HangTest, ShellLoopThatOnlySleepsIsNoProgress) {
  Job job(launcher_, Shell("while :; do sleep 0.2; done"));
  EXPECT_TRUE(Stalls(SamplerFor(job)));
  EXPECT_TRUE(EventuallyRepeats(SamplerFor(job), false, 2, 700ms));
}

TEST_F(HangTest, QuietWorkIsProgress) {
  for (const char* mode : {"bursts", "slow-write", "slow-read"}) {
    Job job(launcher_, Fixture({"--daemon", mode, "1000"}));
    EXPECT_TRUE(KeepsMoving(SamplerFor(job))) << mode;
  }
}

TEST_F(HangTest, WorkOfChildrenThatCameAndWentIsProgress) {
  for (const std::string& work :
       {"head -c 1 /dev/zero > " + folder_ / "file",
        "(head -c 1 /dev/zero > " + folder_ / "file &)",
        BuiltProgram("fixture_job") + " compute 0.05"}) {
    Job job(launcher_, Shell("while :; do " + work + "; sleep 0.05; done"));
    EXPECT_TRUE(KeepsMoving(SamplerFor(job))) << work;
  }
}

TEST_F(HangTest, StarvedComputationIsProgress) {
  const std::string pinned =
      "taskset -c " + std::to_string(sched_getcpu()) + " ";
  const std::string spin = BuiltProgram("fixture_job") + " --print-pid spin";
  const Job rival(launcher_, Shell("exec " + pinned + spin));
  Job starved(launcher_, Shell("exec " + pinned + "nice -n 19 " + spin));
  starved.PrintedPid();
  EXPECT_TRUE(EventuallyRepeats(SamplerFor(starved), true, 20, 20ms));
}

TEST_F(HangTest, SlowDownloadIsProgressUntilThePeerFallsSilent) {
  Job job(launcher_, Fixture({"recv", listener_.port()}));
  const Descriptor connection = listener_.Accept();
  const Sampler sample = SamplerFor(job);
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
  EXPECT_TRUE(Stalls(SamplerFor(job)));
}

TEST_F(HangTest, HandlerOnAFifoStallsWhileAnotherComputes) {
  const std::string fifo = NewFifo();
  const HandlerThread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
    }
  });
  const HandlerThread stuck(
      [&](const auto&) { close(open(fifo.c_str(), O_RDONLY)); });
  EXPECT_TRUE(Stalls(SamplerFor(stuck)));
  EXPECT_TRUE(KeepsMoving(SamplerFor(busy)));
  close(open(fifo.c_str(), O_WRONLY));
}

TEST_F(HangTest, HandlersDownloadIsProgressUntilThePeerFallsSilent) {
  const Descriptor client = listener_.Connect();
  const Descriptor connection = listener_.Accept();
  const HandlerThread handler([&](const auto&) {
    for (char byte = 0; recv(client.get(), &byte, 1, 0) > 0;) {
    }
  });
  const Sampler sample = SamplerFor(handler);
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
    EXPECT_TRUE(Stalls(SamplerFor(job)));
  }
}

TEST_F(HangTest, JobOnADeadMountStalls) {
  const FuseMount mount;
  if (!mount.skip_reason().empty()) GTEST_SKIP() << mount.skip_reason();
  ASSERT_EQ(mount.SendCommand("hang"), "ok");
  Job job(launcher_, Fixture({"read", mount.point() + "/data"}));
  EXPECT_TRUE(Stalls(SamplerFor(job)));
  EXPECT_EQ(mount.SendCommand("held"), "1") << "looking touched the mount";
  mount.SendCommand("resume");
}

TEST_F(HangTest, BusyLoopCountsAsProgress) {
  Job job(launcher_, Fixture({"--grandchild", "--thread", "spin"}));
  EXPECT_TRUE(KeepsMoving(SamplerFor(job)));
}

TEST_F(HangTest, EndedJobMakesNoProgress) {
  Job job(launcher_, {.argv = {"true"}});
  job.Wait();
  EXPECT_FALSE(TreeMeter().MadeProgress(job.execution()));
}

}  // namespace
}  // namespace drover::process
