// Who waits for whom in real hangs, and the cause that is named.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "tests/unit/process/diagnosis_fixture.h"

namespace drover::process {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
using Cause = HangCause::Kind;

class ChainTest : public ::testing::Test {
 protected:
  Job StartShell(const std::string& script) {
    Command command = Shell(script);
    command.cwd = folder_ / "";
    return {launcher_, command};
  }

  Job StartPython(const std::string& name, const std::string& program) {
    return {launcher_, Script(folder_, "python3", name, program)};
  }

  std::shared_ptr<Launcher> launcher_ = NewLauncher();
  TemporaryFolder folder_;
};

TEST_F(ChainTest, LeadsFromTheMainProcessToTheLocksRealHolder) {
  // The flock that takes the lock exits, and the shell that inherits it stays.
  Job holder = StartShell("exec 3>lock; flock 3; echo $$; exec sleep 1000");
  const pid_t pid = holder.PrintedPid();
  Job job = StartShell("flock lock true; echo --token secret");
  const Diagnosis diagnosis =
      AwaitSummary(job, "held by sleep (pid " + std::to_string(pid) +
                            "), which is sleeping");
  EXPECT_THAT(diagnosis.cause, IsCause(Cause::kLock, folder_ / "lock"));
  ASSERT_EQ(diagnosis.chain.size(), 3);
  EXPECT_THAT(diagnosis.chain[0].command_line, HasSubstr("echo --token ***"));
  EXPECT_EQ(diagnosis.chain[1].command_line, "flock lock true");
  EXPECT_FALSE(diagnosis.chain[1].outside_job);
  EXPECT_EQ(diagnosis.chain[2].command_line, "sleep 1000");
  EXPECT_TRUE(diagnosis.chain[2].outside_job);
  EXPECT_FALSE(diagnosis.deadlock || diagnosis.unsure);

  Job poller = StartShell("exec 3>lock; until flock -n 3; do sleep 9; done");
  const Diagnosis polling = AwaitSummary(poller, "between tries for a lock");
  EXPECT_THAT(polling.cause, IsCause(Cause::kLock, folder_ / "lock"));
  EXPECT_EQ(polling.chain.back().pid, pid);
  EXPECT_TRUE(polling.unsure);
  EXPECT_THAT(polling.summary, HasSubstr("best guess"));
}

TEST_F(ChainTest, LockThatTheParentHoldsIsADeadlock) {
  Job job = StartShell("exec flock lock flock lock true");
  EXPECT_EQ(AwaitSummary(job, "in a deadlock").chain.size(), 2);
}

TEST_F(ChainTest, FullPipeIsADeadlockOnlyIfItsReaderWaitsForTheWriter) {
  Job slow = StartShell("yes | sleep 1000");
  const Diagnosis diagnosis = AwaitSummary(slow, "which is sleeping");
  EXPECT_THAT(diagnosis.summary, HasSubstr("full pipe whose reader is sleep"));
  EXPECT_FALSE(diagnosis.deadlock);

  Job job = StartPython("job.py", R"(import subprocess
subprocess.Popen(["yes"], stdout=subprocess.PIPE).wait())");
  EXPECT_TRUE(AwaitSummary(job, "in a deadlock").deadlock);
}

TEST_F(ChainTest, ProcessesThatTakeTurnsAreNeverInADeadlock) {
  Job job = StartPython("job.py", R"(import os
a, b = os.pipe(), os.pipe()
if os.fork():
    a, b = b, a
    os.write(b[1], b"x")
    print(os.getpid(), flush=True)
while True: os.write(b[1], os.read(a[0], 1)))");
  job.PrintedPid();
  for (int i = 0; i < 30; ++i)
    EXPECT_FALSE(DiagnoseTree(job.execution(), {}).deadlock);
}

TEST_F(ChainTest, PromptIsQuoted) {
  Job job = StartShell("sleep 1000 | { printf 'Go on? '; read answer; }");
  EXPECT_THAT(AwaitSummary(job, "the prompt \"Go on?\"").summary,
              HasSubstr("whose writer is sleep"));
}

TEST_F(ChainTest, PollingLoopIsNamedWithItsFileAndLine) {
  for (const char* shell : {"bash", "sh"}) {
    Job job(launcher_,
            Script(folder_, shell, "job.sh",
                   "echo\nuntil [ -e ready ]; do sleep 9; done\nsleep 1\n"));
    const Diagnosis diagnosis = AwaitSummary(job, "is polling for");
    EXPECT_THAT(diagnosis.summary, HasSubstr("job.sh:2"));
    EXPECT_THAT(diagnosis.cause, IsCause(Cause::kFile, folder_ / "ready"));
    EXPECT_EQ(diagnosis.chain.back().command_line, "sleep 9");
  }
}

TEST_F(ChainTest, UnansweredConnectionIsToldFromIdleOnes) {
  const Listener silent;
  Job job = StartPython("job.py", R"(import select, socket
server = socket.create_server(("127.0.0.1", 0))
def answered():
    client = socket.create_connection(server.getsockname())
    end = server.accept()[0]
    end.send(b"x"), client.recv(1)
    return client, end
before = answered()
request = socket.create_connection(("127.0.0.1", )" +
                                      silent.port() + R"())
request.send(b"x")
after = answered()
select.select([before[0], request, after[0]], [], []))");
  const Diagnosis diagnosis = AwaitSummary(job, silent.address() + " to send");
  EXPECT_THAT(diagnosis.cause, IsCause(Cause::kPeer, silent.address()));
  EXPECT_FALSE(diagnosis.unsure);
}

TEST_F(ChainTest, ServerThatNeverAcceptsIsFoundBehindItsUnixSocket) {
  Job server = StartPython("server.py", R"(import os, signal, socket
s = socket.socket(socket.AF_UNIX); s.bind("api.sock"); s.listen()
print(os.getpid(), flush=True)
os.kill(os.getpid(), signal.SIGSTOP))");
  const pid_t pid = server.PrintedPid();
  Job job = StartPython("job.py", R"(import socket
s = socket.socket(socket.AF_UNIX); s.connect("api.sock"); s.recv(1))");
  const Diagnosis diagnosis = AwaitSummary(job, "which is stopped");
  EXPECT_THAT(diagnosis.cause,
              IsCause(Cause::kPeer, "unix:" + folder_ / "api.sock"));
  EXPECT_EQ(diagnosis.chain.back().pid, pid);
}

TEST_F(ChainTest, EventLoopIsBlamedAndNotItsIdleHelper) {
  const std::string start = R"(import asyncio, threading
threading.Thread(target=threading.Event().wait).start()
asyncio.run()";
  Job timers = StartPython("timers.py", start + "asyncio.sleep(1000))");
  Job nothing = StartPython("nothing.py", start + "asyncio.Event().wait())");
  const Diagnosis diagnosis = AwaitSummary(timers, "only timers");
  EXPECT_EQ(diagnosis.chain.back().tid, diagnosis.chain.back().pid);
  AwaitSummary(nothing, "nothing can wake it");
}

TEST_F(ChainTest, ChildOfAHandlerIsFollowed) {
  auto holder = std::make_unique<Job>(
      launcher_,
      Shell("exec flock " + folder_ / "lock" + " sh -c 'echo $$; sleep 1000'"));
  holder->PrintedPid();
  const HandlerThread handler([&](const auto&) {
    const Child child(
        {"/bin/sh", "-c", "exec flock " + folder_ / "lock" + " true"});
  });
  const Diagnosis diagnosis = AwaitSummary(handler, "is waiting for a lock");
  EXPECT_THAT(diagnosis.summary, StartsWith("flock (pid "));
  EXPECT_EQ(diagnosis.chain.front().tid, handler.tid());
  holder.reset();
}

}  // namespace
}  // namespace drover::process
