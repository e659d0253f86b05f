// Diagnosis of real hangs.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <csignal>
#include <filesystem>

#include "server/process/diagnose/diagnosis.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/socket_diag.h"
#include "server/process/diagnose/tree.h"
#include "tests/unit/process/diagnosis_fixture.h"
#include "tests/unit/process/process_fixture.h"

namespace drover::process {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// Waits for a summary that has `phrase`, and returns that thread's report.
template <typename Subject>
ThreadReport AwaitDiagnosis(Subject& subject, const std::string& phrase) {
  return FindThread(AwaitSummary(subject, phrase), phrase);
}

class DiagnosisTest : public ::testing::Test {
 protected:
  std::string NewFifo() {
    EXPECT_EQ(mkfifo((folder_ / "fifo").c_str(), 0600), 0);
    return folder_ / "fifo";
  }

  std::shared_ptr<Launcher> launcher_ = NewLauncher();
  TemporaryFolder folder_;
  Listener listener_;
};

// Runs each hang in the main thread, in a second thread, and in a grandchild.
class HangLocationTest : public DiagnosisTest,
                         public ::testing::WithParamInterface<std::string> {
 protected:
  Job Start(std::vector<std::string> arguments) {
    if (GetParam() != "main")
      arguments.insert(arguments.begin(), "--" + GetParam());
    return {launcher_, Fixture(arguments)};
  }

  void ExpectLockHolderNamed(const std::string& mode, const std::string& path) {
    Job job = Start({mode, path});
    const std::string holder = ReadStat(ProcessFolder(getpid()))->name;
    const ThreadReport report = AwaitDiagnosis(
        job, "is waiting for a lock on " + path + ", held by " + holder +
                 " (pid " + std::to_string(getpid()) + ")");
    EXPECT_EQ(report.lock_holder, getpid());
    EXPECT_EQ(report.path, path);
  }
};

INSTANTIATE_TEST_SUITE_P(In, HangLocationTest,
                         ::testing::Values("main", "thread", "grandchild"),
                         [](const auto& place) { return place.param; });

TEST_P(HangLocationTest, FifoIsNamed) {
  const std::string fifo = NewFifo();
  Job job = Start({"read", fifo});
  const ThreadReport report = AwaitDiagnosis(
      job, "is opening " + fifo + ", a FIFO whose other end is not open");
  EXPECT_EQ(report.state, 'S');
  EXPECT_EQ(report.system_call, "openat");
  EXPECT_EQ(report.path, fifo);
  EXPECT_THAT(fifo, StartsWith(report.mount_point));
  EXPECT_NE(report.file_system, "");
  EXPECT_THAT(DiagnoseTree(job.execution(), {}).summary,
              ::testing::ContainsRegex("^fixture_job \\(pid [0-9, thread]*" +
                                       std::to_string(report.tid)));
}

TEST_P(HangLocationTest, SilentPeerIsNamedHoweverItIsAwaited) {
  for (const std::string mode : {"recv", "poll", "select", "epoll"}) {
    Job job = Start({mode, listener_.port()});
    const ThreadReport report = AwaitDiagnosis(
        job, "is waiting for " + listener_.address() + " to send");
    EXPECT_EQ(report.peer, listener_.address());
    EXPECT_THAT(report.system_call, HasSubstr(mode));
  }
}

TEST_P(HangLocationTest, FlockHolderIsNamed) {
  const Descriptor file(
      open((folder_ / "lock").c_str(), O_RDWR | O_CREAT, 0600));
  ASSERT_EQ(flock(file.get(), LOCK_EX), 0);
  ExpectLockHolderNamed("flock", folder_ / "lock");
}

TEST_P(HangLocationTest, PosixLockHolderIsNamed) {
  const Descriptor file(
      open((folder_ / "lock").c_str(), O_RDWR | O_CREAT, 0600));
  ASSERT_EQ(lockf(file.get(), F_LOCK, 0), 0);
  ExpectLockHolderNamed("posix-lock", folder_ / "lock");
}

TEST_P(HangLocationTest, DeadlockIsProved) {
  Job job = Start({"deadlock"});
  const Diagnosis diagnosis = AwaitSummary(job, "so they are in a deadlock");
  EXPECT_TRUE(diagnosis.deadlock);
  EXPECT_FALSE(diagnosis.unsure);
  EXPECT_EQ(diagnosis.chain.front().pid, diagnosis.processes.front().pid);
  EXPECT_EQ(FindThread(diagnosis, "for a mutex that thread").system_call,
            "futex");
}

TEST_P(HangLocationTest, BusyLoopIsNamed) {
  Job job = Start({"spin"});
  // Any job is busy while it starts, so wait until its last thread is there.
  const size_t threads = GetParam() == "main"     ? 1
                         : GetParam() == "thread" ? 2
                                                  : 3;
  ASSERT_TRUE(Eventually([&] {
    size_t seen = 0;
    const Diagnosis diagnosis = DiagnoseTree(job.execution(), {});
    for (const ProcessReport& process : diagnosis.processes)
      seen += process.threads.size();
    return seen == threads;
  }));
  EXPECT_EQ(AwaitDiagnosis(job, "busy or in a loop").state, 'R');
}

TEST_P(HangLocationTest, StoppedProcessIsNamed) {
  Job job = Start({"stop"});
  EXPECT_EQ(AwaitDiagnosis(job, "is stopped by a signal such as SIGSTOP").state,
            'T');
}

TEST_F(DiagnosisTest, PeerThatDoesNotAcceptIsNamed) {
  const Listener full(0);
  const Descriptor only_place = full.Connect();
  Job job(launcher_, Fixture({"recv", full.port()}));
  EXPECT_EQ(
      AwaitDiagnosis(job, "is connecting to " + full.address()).system_call,
      "connect");
}

TEST_F(DiagnosisTest, PeerThatDoesNotReadIsNamed) {
  Job job(launcher_, Fixture({"send", listener_.port()}));
  AwaitDiagnosis(job, "is waiting for " + listener_.address() + " to receive");
}

TEST_F(DiagnosisTest, CulpritInAPipelineIsNamedWithItsRelativePathResolved) {
  const std::string fifo = NewFifo();
  Command command = Shell("cat fifo | wc & sleep 1000");
  command.cwd = folder_ / "";
  Job job(launcher_, command);
  EXPECT_EQ(AwaitDiagnosis(job, "a FIFO whose other end is not open").path,
            fifo);
  const Diagnosis diagnosis = DiagnoseTree(job.execution(), {});
  EXPECT_THAT(diagnosis.summary, StartsWith("cat (pid "));
  ASSERT_GE(diagnosis.processes.size(), 2);
  EXPECT_EQ(diagnosis.processes[1].parent, diagnosis.processes[0].pid);
}

TEST_F(DiagnosisTest, LargeTreeIsCutButKeepsItsCulprit) {
  Job job(launcher_,
          Shell("for i in $(seq 50); do sleep 1000 & done; cat " + NewFifo()));
  AwaitDiagnosis(job, "a FIFO whose other end is not open");
  const Diagnosis diagnosis = DiagnoseTree(job.execution(), {});
  EXPECT_TRUE(diagnosis.truncated);
  EXPECT_EQ(diagnosis.processes.size(), kMaxDiagnosedProcesses);
}

TEST_F(DiagnosisTest, DeniedProcStillTellsWhatIsKnown) {
  const Descriptor file(
      open((folder_ / "lock").c_str(), O_RDWR | O_CREAT, 0600));
  ASSERT_EQ(flock(file.get(), LOCK_EX), 0);
  Job job(launcher_, Fixture({"--undumpable", "flock", folder_ / "lock"}));
  // Read files as another user, so that /proc denies the read even under root.
  constexpr uid_t kNobody = 65534;
  const auto usual = static_cast<uid_t>(setfsuid(kNobody));
  const ThreadReport report =
      AwaitDiagnosis(job, "(pid " + std::to_string(getpid()) +
                              ") (/proc does not show its system call)");
  setfsuid(usual);
  EXPECT_THAT(report.phrase, StartsWith("is waiting for a lock on a file"));
  EXPECT_EQ(report.name, "fixture_job");
}

TEST_F(DiagnosisTest, EndedJobHasNoTree) {
  Job job(launcher_, {.argv = {"true"}});
  job.Wait();
  EXPECT_EQ(DiagnoseTree(job.execution(), {}).summary,
            "the command has no process");
}

TEST_F(DiagnosisTest, HandlerOnAFifoIsNamedWhileAnotherComputes) {
  const std::string fifo = NewFifo();
  const HandlerThread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
    }
  });
  const HandlerThread stuck(
      [&](const auto&) { close(open(fifo.c_str(), O_RDONLY)); });
  AwaitDiagnosis(stuck,
                 "is opening " + fifo + ", a FIFO whose other end is not open");
  AwaitDiagnosis(busy, "busy or in a loop");
  close(open(fifo.c_str(), O_WRONLY));
}

TEST_F(DiagnosisTest, HandlersSilentPeerIsNamed) {
  const Descriptor client = listener_.Connect();
  const Descriptor connection = listener_.Accept();
  const HandlerThread handler([&](const auto&) {
    for (char byte = 0; recv(client.get(), &byte, 1, 0) > 0;) {
    }
  });
  AwaitDiagnosis(handler, "is waiting for " + listener_.address() + " to send");
  shutdown(connection.get(), SHUT_RDWR);
}

TEST_F(DiagnosisTest, HandlerOnAUnixSocketIsNamed) {
  const std::string path = folder_ / "socket";
  sockaddr_un address = {AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  const Descriptor server(socket(AF_UNIX, SOCK_STREAM, 0));
  const Descriptor client(socket(AF_UNIX, SOCK_STREAM, 0));
  ASSERT_EQ(bind(server.get(), generic, sizeof address), 0);
  ASSERT_EQ(listen(server.get(), 1), 0);
  ASSERT_EQ(connect(client.get(), generic, sizeof address), 0);
  const Descriptor connection(accept(server.get(), nullptr, nullptr));
  if (!UnixPeer(
          LinkedInode(ReadLink("/proc/self/fd/" + std::to_string(client.get())),
                      "socket")
              .value())) {
    GTEST_SKIP() << "this kernel has no unix_diag";
  }
  const HandlerThread handler([&](const auto&) {
    char byte = 0;
    recv(client.get(), &byte, 1, 0);
  });
  AwaitDiagnosis(handler, "is waiting for unix:" + path + " to send");
  shutdown(connection.get(), SHUT_RDWR);
}

TEST_F(DiagnosisTest, HandlerOnAMutexNamesItsOwner) {
  std::mutex mutex;
  std::unique_lock held(mutex);
  const HandlerThread handler(
      [&](const auto&) { const std::lock_guard lock(mutex); });
  const Diagnosis diagnosis = AwaitSummary(
      handler, "a mutex that thread " + std::to_string(gettid()) + " holds");
  EXPECT_FALSE(diagnosis.deadlock);
  EXPECT_EQ(diagnosis.chain.back().tid, gettid());
  held.unlock();
}

class DeadMountTest : public DiagnosisTest {
 protected:
  void SetUp() override {
    if (!mount_.skip_reason().empty()) GTEST_SKIP() << mount_.skip_reason();
    ASSERT_EQ(mount_.SendCommand("hang"), "ok");
  }

  void AwaitRequest() {
    ASSERT_TRUE(Eventually([&] { return mount_.SendCommand("held") != "0"; }));
  }

  // Expects that the hung command is diagnosed, survives SIGKILL, blocks no
  // other command, and ends when the mount answers again.
  void ExpectSurvivable(const Command& command, const std::string& doing) {
    Job job(launcher_, command);
    const std::string phrase = doing + " on a fuse mount";
    const ThreadReport report = AwaitDiagnosis(job, phrase);
    EXPECT_EQ(report.mount_point, mount_.point());
    EXPECT_EQ(report.file_system, "fuse");
    EXPECT_THAT(AwaitSummary(job, phrase, WithStacks(launcher_)).cause,
                IsCause(HangCause::Kind::kMount, mount_.point()));
    AwaitRequest();

    job.execution().Stop(0ms);
    EXPECT_TRUE(
        Eventually([&] { return AwaitDiagnosis(job, phrase).state == 'D'; }));
    EXPECT_EQ(Job(launcher_, Shell("exit 5")).Wait().exit_code, 5);
    EXPECT_FALSE(job.ended());
    EXPECT_EQ(mount_.SendCommand("held"), "1") << "looking touched the mount";

    mount_.SendCommand("resume");
    EXPECT_EQ(job.Wait().signal, SIGKILL);
    EXPECT_EQ(job.out(), "");
  }

  FuseMount mount_;
  const std::string data_ = mount_.point() + "/data";
};

TEST_F(DeadMountTest, AsInput) {
  ExpectSurvivable(Fixture({"--grandchild", "--thread", "read", data_}),
                   "is opening " + data_);
}

TEST_F(DeadMountTest, AsInputBehindALink) {
  std::filesystem::create_symlink(mount_.point(), folder_ / "link");
  ExpectSurvivable(Fixture({"read", folder_ / "link/data"}),
                   "is opening " + folder_ / "link/data");
}

TEST_F(DeadMountTest, IsTheCauseOfJobsThatQueueBehindOneLookup) {
  Job first(launcher_, Fixture({"read", data_}));
  AwaitRequest();
  Job second(launcher_, Fixture({"read", data_}));
  EXPECT_THAT(AwaitSummary(second, "on a fuse mount").cause,
              IsCause(HangCause::Kind::kMount, mount_.point()));
  mount_.SendCommand("resume");
}

TEST_F(DeadMountTest, AsProgram) {
  const std::string program = mount_.point() + "/program";
  ExpectSurvivable({.argv = {program}}, "is starting the program " + program);
}

TEST_F(DeadMountTest, AsWorkingFolder) {
  const std::string folder = mount_.point() + "/folder";
  ExpectSurvivable({.argv = {"pwd"}, .cwd = folder},
                   "is entering the folder " + folder);
}

TEST_F(DeadMountTest, JobCompletesWhenTheMountReturns) {
  const Job job(launcher_, {.argv = {mount_.point() + "/program"}});
  AwaitRequest();
  mount_.SendCommand("resume");
  job.Wait();
  EXPECT_EQ(job.out(), "ran\n");
}

TEST_F(DeadMountTest, FileOpenInTheServerHangsOnlyItsReader) {
  mount_.SendCommand("resume");
  const Descriptor file(open(data_.c_str(), O_RDONLY | O_CLOEXEC));
  mount_.SendCommand("hang");
  const HandlerThread handler([&](const auto&) {
    char byte = 0;
    EXPECT_EQ(read(file.get(), &byte, 1), 1);
  });
  AwaitDiagnosis(handler, "is reading " + data_ + " on a fuse mount");
  EXPECT_EQ(Job(launcher_, Shell("exit 5")).Wait().exit_code, 5);
  mount_.SendCommand("resume");
}

TEST_F(DeadMountTest, KilledServerThatCannotExitStillLosesItsTrees) {
  const Child server({BuiltProgram("launcher_host"), "", data_,
                      BuiltProgram("fixture_job"), "--daemon", "--print-pid",
                      "pause"});
  const pid_t daemon = std::stoi(server.ReadLine());
  AwaitRequest();
  kill(server.pid(), SIGKILL);
  EXPECT_TRUE(Eventually([&] { return HasExited(daemon); }));
  mount_.SendCommand("resume");
}

TEST_F(DeadMountTest, KilledServersHungSpawnHoldsNoLockAndNeverRuns) {
  const Child server({BuiltProgram("launcher_host"), folder_ / "lock", "",
                      mount_.point() + "/program"});
  AwaitRequest();
  const pid_t spawn = Descendants(server.pid()).back();
  kill(server.pid(), SIGKILL);
  const Descriptor lock(open((folder_ / "lock").c_str(), O_RDWR));
  EXPECT_TRUE(
      Eventually([&] { return flock(lock.get(), LOCK_EX | LOCK_NB) == 0; }));
  EXPECT_THAT(ReadProcFile(ProcessFolder(spawn) + "/status"),
              HasSubstr("ShdPnd:\t0000000000000100"));
  mount_.SendCommand("resume");
  EXPECT_TRUE(Eventually([&] { return HasExited(spawn); }));
}

TEST_F(DeadMountTest, FixtureUnmountsEvenWhenKilled) {
  kill(mount_.daemon(), SIGKILL);
  EXPECT_EQ(mount_.SendCommand("held"), "");
  EXPECT_TRUE(std::filesystem::is_empty(mount_.point()));
}

}  // namespace
}  // namespace drover::process
