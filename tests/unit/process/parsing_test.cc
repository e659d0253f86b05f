// The parts that need no process: parsers and the rules of progress.

#include <gtest/gtest.h>

#include <random>
#include <string>

#include "server/process/diagnose/command_line.h"
#include "server/process/diagnose/file_locks.h"
#include "server/process/diagnose/mounts.h"
#include "server/process/diagnose/peers.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/shell_loop.h"
#include "server/process/diagnose/summary.h"
#include "server/process/launch/progress_line.h"

namespace drover::process {
namespace {

using namespace std::chrono_literals;

constexpr char kStat[] =
    "7 (a) b\n(c) S 5 7 7 0 -1 0 10 20 0 0 1 2 3 4 20 0 1 0 99 0 0";
constexpr char kMountInfo[] =
    "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "2 1 0:5 / /mnt/my\\040scans rw shared:1 - autofs systemd rw\n"
    "3 2 0:6 / /mnt/my\\040scans rw - nfs4 nas:/scans rw\n";
constexpr char kLocks[] =
    "1: FLOCK  ADVISORY  WRITE 10 08:01:100 0 EOF\n"
    "1: -> FLOCK  ADVISORY  WRITE 30 08:01:100 0 EOF\n"
    "2: POSIX  ADVISORY  WRITE 20 08:01:200 0 EOF\n"
    "2: -> POSIX  ADVISORY  WRITE 40 08:01:200 0 EOF\n"
    "2:  -> POSIX  ADVISORY  WRITE 30 08:01:200 0 EOF\n";

TEST(ProgressLineTest, PercentageAndNoteAreBothOptional) {
  EXPECT_EQ(ParseProgressLine(" 12.5%\r").percent, 12.5);
  EXPECT_EQ(ParseProgressLine("100% done ").note, "done");
  for (const char* line : {"", "4 of 10", "101%", "-1%", "nan%", "%"}) {
    EXPECT_FALSE(ParseProgressLine(line).percent) << line;
    EXPECT_EQ(ParseProgressLine(line).note, line);
  }
}

TEST(ProgressLineTest, LongLineIsCutWhereverItsWritesWereSplit) {
  const std::string stream =
      "first\n" + std::string(300, 'a') + "b\nunfinished";
  for (size_t split = 0; split <= stream.size(); ++split) {
    LatestLine latest;
    latest.Append(stream.substr(0, split));
    latest.Append(stream.substr(split));
    EXPECT_EQ(latest.line(), std::string(kMaxProgressLineBytes, 'a'));
  }
}

TEST(ProcTest, ProcessNameMayHoldAnything) {
  const TaskStat stat = ParseStat(kStat).value();
  EXPECT_EQ(stat.name, "a) b\n(c");
  EXPECT_EQ(stat.parent, 5);
  EXPECT_EQ(stat.reaped_cpu_ticks, 7);
  EXPECT_EQ(stat.start_ticks, 99);
}

TEST(ProcTest, PathBelongsToTheTopmostDeepestMount) {
  const MountTable mounts(kMountInfo);
  EXPECT_EQ(mounts.FindByPath("/mnt/my scans/a.tif")->type, "nfs4");
  EXPECT_EQ(mounts.FindByPath("/home/..//mnt/my scans")->type, "nfs4");
  EXPECT_EQ(mounts.FindByPath("/mnt/my scans2")->type, "ext4");
}

TEST(ProcTest, LocksAreListedWithTheirWaiters) {
  const std::vector<FileLock> locks = ParseFileLocks(kLocks);
  ASSERT_EQ(locks.size(), 2);
  EXPECT_EQ(locks[0].taker, 10);
  EXPECT_EQ(locks[0].device, "8:1");
  EXPECT_EQ(locks[1].inode, 200);
  EXPECT_EQ(locks[1].waiters, (std::vector<pid_t>{40, 30}));
}

TEST(CommandLineTest, SecretsAreMasked) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"psql", "postgres://app:p@ss@db/shop"},
       "psql postgres://app:***@db/shop"},
      {{"git", "https://ghp_0123456789abcdefghij@host/x"},
       "git https://***@host/x"},
      {{"curl", "http://h/?a=1&api_key=x&b=2"},
       "curl http://h/?a=1&api_key=***&b=2"},
      {{"curl", "-H", "Authorization: Bearer x"},
       "curl -H 'Authorization: ***'"},
      {{"curl", "-u", "ann:x y"}, "curl -u ann:***"},
      {{"curl", "-d", R"({"token": "x"})"}, R"(curl -d '{"token": "***"}')"},
      {{"a", "--password", "x y", "--token=x y"},
       "a --password *** --token=***"},
      {{"sh", "-c", "PGPASSWORD='x y' a --secret x -u b:x c"},
       "sh -c 'PGPASSWORD='***' a --secret *** -u b:*** c'"},
      {{"a", "--token-file", "/t", "ssh://git@host:22/x", "--max-tokens=9"},
       "a --token-file /t ssh://git@host:22/x --max-tokens=9"}};
  for (const auto& [arguments, line] : cases)
    EXPECT_EQ(FormatCommandLine(arguments), line);
  EXPECT_EQ(FormatCommandLine({"a", std::string(9999, 'x')}).size(),
            kMaxCommandLineBytes);
}

TEST(PromptTest, OnlyAnUnfinishedQuestionIsOne) {
  EXPECT_EQ(FindPrompt("a\nreplace a.txt? [y]es: "), "replace a.txt? [y]es:");
  for (const char* output :
       {"", "sure?\n", "loading... ", "\r40% [==> ]", "50"})
    EXPECT_EQ(FindPrompt(output), "") << output;
}

TEST(RepeatedOutputTest, IsQuotedFromTheStreamThatRepeats) {
  EXPECT_EQ(DescribeRepeatedOutput("try 9\ntry 10\n", "warning\n"),
            "it keeps printing \"try 10\"");
  EXPECT_EQ(DescribeRepeatedOutput("", "\r0:01\r0:02"),
            "its output only redraws a progress meter");
  EXPECT_EQ(DescribeRepeatedOutput("a\nb\n", ""), "");
}

constexpr std::string_view kScript =
    "# Don't sleep 1 while idle.\n"
    "until test -e \"$1\"; do sleep 1; done\n"
    "while [ ! -s 'b c' ]\n"
    "do\n"
    "  echo done; /bin/sleep $DELAY\n"
    "done\n";

TEST(ShellLoopTest, IsFoundByItsCommandAndByHowFarTheShellHasRead) {
  const auto find = [](size_t read_to, const char* seconds) {
    return FindLoopInScript(kScript, read_to, {"sleep", seconds}, {"a"})
        .value();
  };
  const ShellLoop second = find(kScript.size(), "7");
  EXPECT_EQ(second.text,
            "while [ ! -s 'b c' ]; do echo done; /bin/sleep $DELAY; done");
  EXPECT_EQ(second.line, 3);
  EXPECT_EQ(second.file, "b c");
  EXPECT_FALSE(second.unsure);
  EXPECT_EQ(find(kScript.find("while ["), "1").file, "a");
  EXPECT_TRUE(find(kScript.size(), "1").unsure);
  EXPECT_FALSE(FindLoopInScript("for i in 1; do a; done; sleep 1", 99,
                                {"sleep", "1"}, {}));
}

TEST(ShellLoopTest, DamagedScriptGivesBoundedAnswers) {
  std::mt19937 random(5);
  for (int i = 0; i < 2000; ++i) {
    std::string text(kScript);
    for (int edit = 0; edit < 4; ++edit)
      text[random() % text.size()] = " \n'\"#;:=@"[random() % 9];
    text.resize(random() % (text.size() + 1));
    const auto loop = FindLoopInScript(text, SIZE_MAX, {"sleep", "1"}, {});
    EXPECT_LE(loop.value_or(ShellLoop()).file.size(), text.size());
  }
}

TEST(ProcTest, DamagedTextGivesBoundedAnswers) {
  std::mt19937 random(3);
  for (int i = 0; i < 3000; ++i) {
    std::string text = std::array{kStat, kMountInfo, kLocks}[i % 3];
    for (int edit = 0; edit < 4; ++edit) {
      text[random() % text.size()] = " \n()\\-:0\xff"[random() % 9];
    }
    text.resize(random() % (text.size() + 1));
    EXPECT_LE(ParseStat(text).value_or(TaskStat()).name.size(), text.size());
    EXPECT_EQ(MountTable(text).FindById(777), nullptr);
    EXPECT_LE(ParseFileLocks(text).size(), 5);
    EXPECT_EQ(FormatAddress(text), "");
  }
}

}  // namespace
}  // namespace drover::process
