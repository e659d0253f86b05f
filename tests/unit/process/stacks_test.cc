// Stacks of real programs, and that taking them does no harm.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <iterator>
#include <mutex>
#include <string>

#include "server/process/diagnose/procfs.h"
#include "server/process/stacks/tool.h"
#include "tests/unit/process/diagnosis_fixture.h"

namespace drover::process {
namespace {

using ::testing::Contains;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::Not;

class StacksTest : public ::testing::Test {
 protected:
  Command Java(const std::string& options) {
    return Script(folder_,
                  *FindTool("java") + " -XX:TieredStopAtLevel=1 " + options,
                  "Job.java", R"(public class Job {
  static void transfer(Object a, Object b, java.util.concurrent.Phaser both) {
    synchronized (a) {
      both.arriveAndAwaitAdvance();
      synchronized (b) {}
    }
  }
  public static void main(String[] arguments) {
    var both = new java.util.concurrent.Phaser(2);
    Object a = new Object(), b = new Object();
    new Thread(() -> transfer(a, b, both)).start();
    new Thread(() -> transfer(b, a, both)).start();
    System.out.println(ProcessHandle.current().pid());
  }
})");
  }

  std::shared_ptr<Launcher> launcher_ = NewLauncher();
  const DiagnosisAids aids_ = WithStacks(launcher_);
  TemporaryFolder folder_;
};

TEST_F(StacksTest, NativeDeadlockNamesTheUsersLine) {
  Job job(launcher_, Fixture({"--grandchild", "deadlock"}));
  EXPECT_EQ(AwaitSummary(job, "in a deadlock").cause.kind,
            HangCause::Kind::kNone);
  const Diagnosis diagnosis = AwaitSummary(job, "(job.cc:", aids_);
  EXPECT_EQ(diagnosis.cause.kind, HangCause::Kind::kStackFrame);
  EXPECT_THAT(FindThread(diagnosis, "mutex").stack,
              Contains(Field(&StackFrame::function, "main")));
}

TEST_F(StacksTest, SleepIsNotInterrupted) {
  Job job(launcher_, Shell("echo $$; exec sleep 1000"));
  const pid_t pid = job.PrintedPid();
  AwaitSummary(job, "is sleeping");
  const auto count_sleeps = [pid] {
    return LabelledNumber(ReadProcFile(ProcessFolder(pid) + "/status"),
                          "voluntary_ctxt_switches:");
  };
  const uint64_t sleeps = count_sleeps();
  EXPECT_THAT(
      FindThread(AwaitSummary(job, "is sleeping", aids_), "sleeping").stack,
      Contains(Field(&StackFrame::function, HasSubstr("nanosleep"))));
  EXPECT_EQ(count_sleeps(), sleeps);
}

TEST_F(StacksTest, DamagedProgramCostsOnlyItsOwnFrames) {
  // The kernel ignores section headers, so the program still runs.
  std::filesystem::copy_file(BuiltProgram("fixture_job"), folder_ / "job");
  {
    std::fstream file(folder_ / "job", std::ios::in | std::ios::out);
    file.seekp(-2048, std::ios::end) << std::string(2048, '\xfe');
  }
  Job job(launcher_, {.argv = {folder_ / "job", "deadlock"}});
  EXPECT_FALSE(FindThread(AwaitSummary(job, "in a deadlock", aids_), "mutex")
                   .stack.empty());
}

[[gnu::noinline]] void WaitInNamedFunction(std::mutex& mutex) {
  const std::lock_guard lock(mutex);
}

TEST_F(StacksTest, HandlersFunctionIsNamed) {
  std::mutex mutex;
  std::unique_lock held(mutex);
  const HandlerThread handler([&](const auto&) { WaitInNamedFunction(mutex); });
  AwaitSummary(handler, "in drover::process::WaitInNamedFunction", aids_);
  held.unlock();
}

TEST_F(StacksTest, PythonThreadThatWaitsForALockIsChosen) {
  if (!FindTool("py-spy")) GTEST_SKIP() << "py-spy is not in PATH";
  Job job(launcher_,
          Script(folder_, "python3", "job.py", R"(import queue, threading
lock = threading.Lock()
def transfer():
    with lock, lock: pass
def idle(): queue.Queue().get()
threads = [threading.Thread(target=f) for f in (idle, transfer, idle)]
for thread in threads: thread.start()
for thread in threads: thread.join())"));
  const Diagnosis diagnosis =
      AwaitSummary(job, "in transfer (job.py:4)", aids_);
  EXPECT_THAT(diagnosis.cause,
              IsCause(HangCause::Kind::kStackFrame, "transfer (job.py:4)"));
  EXPECT_FALSE(diagnosis.deadlock) << "no cycle can be proved";
}

TEST_F(StacksTest, JavaDeadlockIsProvedAndLeavesNoTrace) {
  if (!FindTool("jcmd") || !FindTool("java"))
    GTEST_SKIP() << "no JDK is in PATH";
  Job job(launcher_, Java(""));
  // Looks while the JVM starts must not kill it, nor two at once confuse it.
  const auto look = [&] { return AwaitSummary(job, "(Job.java:5)", aids_); };
  std::future<Diagnosis> other = std::async(std::launch::async, look);
  EXPECT_THAT(look().cause, IsCause(HangCause::Kind::kStackFrame,
                                    "Job.transfer (Job.java:5)"));
  other.wait();
  EXPECT_TRUE(AwaitSummary(job, "in a deadlock", aids_).deadlock);
  EXPECT_EQ(job.out(), std::to_string(job.PrintedPid()) + "\n");
  EXPECT_EQ(
      std::distance(std::filesystem::directory_iterator(folder_ / ""), {}), 1);
  job.execution().Stop(
      std::chrono::minutes(1));  // So that it removes its socket.
  job.Wait();
}

TEST_F(StacksTest, JvmThatForbidsAttachingGetsNoSignal) {
  if (!FindTool("jcmd") || !FindTool("java"))
    GTEST_SKIP() << "no JDK is in PATH";
  Job job(launcher_, Java("-XX:+DisableAttachMechanism"));
  const pid_t pid = job.PrintedPid();
  EXPECT_THAT(DiagnoseTree(job.execution(), aids_).summary,
              Not(HasSubstr("Job.java")));
  job.execution().Stop(std::chrono::minutes(1));
  EXPECT_EQ(job.Wait().exit_code, 128 + SIGTERM);
  EXPECT_EQ(job.out(), std::to_string(pid) + "\n");
}

}  // namespace
}  // namespace drover::process
