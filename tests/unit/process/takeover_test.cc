// Kills servers under running commands, and has others take those over.

#include "server/process/launch/takeover.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "server/process/diagnose/tree.h"
#include "server/process/protocol.h"
#include "tests/unit/process/process_fixture.h"

namespace drover::process {
namespace {

class TakeoverTest : public ::testing::Test {
 protected:
  // Has `host` start a command and kills the host. The command has printed its
  // pid. After OpenGate it prints "late" and exits with 7.
  void StartAndCrash(const std::string& host, const std::string& seconds) {
    const Child server({BuiltProgram(host), lock_file_, seconds, "sh", "-c",
                        R"(echo $$; until [ -e "$0" ]; do sleep 0.01; done
                           echo late; exit 7)",
                        folder_ / "gate"});
    version_ = std::stoi(server.ReadLine());
    command_ = std::stoi(server.ReadLine());
    processes_ = Descendants(server.pid());
    kill(server.pid(), SIGKILL);
  }

  void OpenGate() const { const std::ofstream gate(folder_ / "gate"); }

  bool EverythingExits() const {
    return Eventually(
        [&] { return std::ranges::all_of(processes_, HasExited); });
  }

  void ExpectWholeRun(const Child& server) const {
    EXPECT_EQ(server.ReadLine(), "the note");
    EXPECT_EQ(server.ReadLine(), std::to_string(command_));
    OpenGate();
    EXPECT_EQ(server.ReadLine(), "late");
    EXPECT_EQ(server.ReadLine(), "7");
    EXPECT_TRUE(EverythingExits());
  }

  TemporaryFolder folder_;
  const std::string lock_file_ = folder_ / "helpers/lock";
  int version_ = 0;
  pid_t command_ = 0;
  std::vector<pid_t> processes_;
};

TEST_F(TakeoverTest, ServerOfALaterVersionTakesOver) {
  StartAndCrash("keeping_host", "600");
  const Child server({BuiltProgram("keeping_host_later"), lock_file_});
  EXPECT_GT(std::stoi(server.ReadLine()), version_);
  ExpectWholeRun(server);
}

TEST_F(TakeoverTest, ServerOfAnEarlierVersionFindsTheTreeGone) {
  StartAndCrash("keeping_host_later", "600");
  EXPECT_THAT(NewLauncher({.lock_file = lock_file_,
                           .lock_wait = std::chrono::minutes(1)})
                  ->TakeOver(),
              ::testing::IsEmpty());
  EXPECT_TRUE(HasExited(command_));
  EXPECT_TRUE(EverythingExits());
}

TEST_F(TakeoverTest, HelperIgnoresWhatALaterVersionAddsToTheProtocol) {
  StartAndCrash("keeping_host", "600");
  const auto kept = NewLauncher({.lock_file = lock_file_})->TakeOver();
  ASSERT_EQ(kept.size(), 1);
  Helper& helper = *kept[0].helper;
  const Descriptor unknown = MemoryFile("unknown", "");
  Send(helper.socket(), {.type = static_cast<Message::Type>(1000)},
       {{static_cast<Passed>(20), unknown.get()}});
  Send(helper.socket(), {.type = Message::Type::kStop}, {}, "later fields");
  Execution execution;
  EXPECT_EQ(Launcher::Resume(helper, {}, execution, {}).signal, SIGKILL);
  helper.StopKeeping();
}

TEST_F(TakeoverTest, ResultIsKeptThroughAServerThatFailsToStart) {
  StartAndCrash("keeping_host", "600");
  OpenGate();
  ASSERT_TRUE(Eventually([&] { return HasExited(command_); }));
  EXPECT_EQ(NewLauncher({.lock_file = lock_file_})->TakeOver().size(), 1);
  const Child server({BuiltProgram("keeping_host"), lock_file_});
  server.ReadLine();
  ExpectWholeRun(server);
}

TEST_F(TakeoverTest, NothingIsLeftIfNobodyReturns) {
  StartAndCrash("keeping_host", "1");
  EXPECT_TRUE(EverythingExits());
  EXPECT_EQ(
      std::distance(std::filesystem::directory_iterator(folder_ / "helpers"),
                    std::filesystem::directory_iterator()),
      1);
}

TEST_F(TakeoverTest, OnlyOneWhoHasOpenedTheLockFileMayTakeOver) {
  StartAndCrash("keeping_host", "600");
  ASSERT_TRUE(AwaitEarlierHelpers(lock_file_, std::chrono::minutes(1)).ok());
  sockaddr_un address = {.sun_family = AF_UNIX};
  for (const auto& entry :
       std::filesystem::directory_iterator(folder_ / "helpers")) {
    if (entry.is_socket())
      entry.path().native().copy(address.sun_path, sizeof address.sun_path - 1);
  }
  const Descriptor waiting(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ASSERT_EQ(connect(waiting.get(), reinterpret_cast<sockaddr*>(&address),
                    sizeof address),
            0);
  const Descriptor only_named(open(lock_file_.c_str(), O_PATH | O_CLOEXEC));
  const Descriptor other = MemoryFile("lock", "");
  for (const int proof : {only_named.get(), other.get(), -1}) {
    auto [ours, theirs] = NewSocketPair();
    Send(waiting.get(), {.type = Message::Type::kTakeOver},
         {{Passed::kSocket, theirs.get()}, {Passed::kLock, proof}});
    theirs = Descriptor();
    EXPECT_EQ(Receive(ours.get()).error, EPIPE);
  }
  const Child server({BuiltProgram("keeping_host"), lock_file_});
  server.ReadLine();
  ExpectWholeRun(server);
}

}  // namespace
}  // namespace drover::process
