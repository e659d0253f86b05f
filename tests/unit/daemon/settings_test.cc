// Reading the configuration file, and the defaults that come from the machine.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "server/config/config_file.h"
#include "server/config/host.h"

namespace drover {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
namespace fs = std::filesystem;

class SettingsTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  fs::path Write(const fs::path& name, const std::string& text) {
    fs::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name) << text;
    return folder_ / name;
  }

  std::string ErrorIn(const std::string& text) {
    Settings settings;
    return std::string(
        ReadConfigFile(Write("drover.toml", text), settings).message());
  }

  const fs::path folder_ = fs::temp_directory_path() /
                           ("drover-settings-" + std::to_string(getpid()));
};

TEST_F(SettingsTest, FileSavedOnWindowsReadsLikeAnyOther) {
  Settings settings;
  const fs::path file =
      Write("drover.toml",
            "\xEF\xBB\xBFslots = 3\r\n\r\ndata_dir = 'state'\r\n[tasks.ocr]\r\n"
            "command = ['ocr', '{1}']\r\nstall_after = '1m30s'\r\n"
            "on_stuck = ['kill', 'noop']\r\nresources = ['nfs:/a']\r\n"
            "[resources.'nfs:/a']\r\nlimit = 4\r\n");
  ASSERT_EQ(ReadConfigFile(file, settings), absl::OkStatus());
  EXPECT_EQ(settings.slots, 3);
  EXPECT_EQ(settings.fixed.data_dir, folder_ / "state");
  EXPECT_THAT(settings.templates.at("ocr").command, ElementsAre("ocr", "{1}"));
  const Policy policy = settings.catalog.PolicyFor({.task = "ocr"});
  EXPECT_EQ(policy.stall_after, 90s);
  EXPECT_EQ(policy.on_stuck, v1::JobSpec::KILL);
  EXPECT_EQ(policy.on_stuck_task, "noop");
  EXPECT_EQ(settings.catalog.RulesForResource("nfs:/a").limit, 4);
}

TEST_F(SettingsTest, QueueLimitsAndRetentionAreRead) {
  for (const auto& [size, bytes] : {std::pair("4096", 4096),
                                    {"'1.5 MiB'", 3 << 19},
                                    {"'2gb'", 2'000'000'000}}) {
    Settings settings;
    ASSERT_EQ(
        ReadConfigFile(
            Write(
                "drover.toml",
                std::string(
                    "queues.a.limit = 2\nqueues.b = {}\n[retention]\nkeep_for "
                    "= '1h'\nkeep_at_least = 0\nmax_size = ") +
                    size),
            settings),
        absl::OkStatus());
    EXPECT_THAT(settings.catalog.queue_limits, ElementsAre(std::pair("a", 2)));
    EXPECT_EQ(settings.catalog.retention.keep_for, 1h);
    EXPECT_EQ(settings.catalog.retention.keep_at_least, 0s);
    EXPECT_EQ(settings.catalog.retention.max_bytes, bytes);
  }
}

TEST_F(SettingsTest, SizesComeFromTheTaskTheQueueAndTheDefaults) {
  Settings settings;
  const fs::path file = Write(
      "drover.toml",
      "memory = '16G'\ngpus = 0\ndefaults = {cpus = 0.5, memory = '1G'}\n"
      "queues.big = {cpus = 4, gpus = 1}\ntasks.ocr = {memory = '512Mi'}");
  ASSERT_EQ(ReadConfigFile(file, settings), absl::OkStatus());
  EXPECT_EQ(settings.memory_bytes, int64_t{16} << 30);
  EXPECT_EQ(settings.gpus, 0);
  const Catalog& catalog = settings.catalog;
  EXPECT_EQ(catalog.defaults.millicpus, 500);
  EXPECT_EQ(catalog.defaults.memory_bytes, 1 << 30);
  EXPECT_EQ(catalog.queues.at("big").millicpus, 4000);
  EXPECT_EQ(catalog.queues.at("big").gpus, 1);
  EXPECT_EQ(catalog.tasks.at("ocr").choices.memory_bytes, 512 << 20);
}

TEST_F(SettingsTest, DurationsMayBeDaysOrNumbersOfSeconds) {
  Settings settings;
  ASSERT_EQ(
      ReadConfigFile(
          Write("drover.toml",
                "kill_grace = 1.5\nlog_level = "
                "'WARNING'\n[retention]\nkeep_for = '7d'\nkeep_at_least = 90"),
          settings),
      absl::OkStatus());
  EXPECT_EQ(settings.fixed.kill_grace, 1500ms);
  EXPECT_EQ(settings.fixed.log_level, LogLevel::kWarn);
  EXPECT_EQ(settings.catalog.retention.keep_for, 168h);
  EXPECT_EQ(settings.catalog.retention.keep_at_least, 90s);
}

TEST_F(SettingsTest, NamingWhereItemsGoIsEnoughToMoveThem) {
  Settings settings;
  ASSERT_EQ(
      ReadConfigFile(Write("drover.toml",
                           "[folders.a]\npath = 'in/'\ntask = 't'\ndone = "
                           "'/srv/done'\noutput = 'out'\n[tasks.t]\ncommand = "
                           "['cp', '{1}', '{2}']"),
                     settings),
      absl::OkStatus());
  const feeds::FolderOptions& folder = settings.feeds.folders.at("a");
  EXPECT_EQ(folder.path, folder_ / "in");
  EXPECT_EQ(folder.on_success, feeds::ItemAction::kMove);
  EXPECT_EQ(folder.on_failure, feeds::ItemAction::kKeep);
  EXPECT_EQ(folder.arguments, 2);
}

TEST_F(SettingsTest, EachMistakeIsNamedWithItsLine) {
  const std::pair<const char*, const char*> mistakes[] = {
      {"\nslot = 2", ":2: slot is an unknown key"},
      {"slots = '2'", ":1: slots must be a whole number"},
      {"slots = -1", ":1: slots must be a whole number from 0"},
      {"listen = '7400'", ":1: listen must be HOST:PORT"},
      {"slots = 1\nslots = 2", ":2: "},
      {"[retention]\nmax_size = '10 gigs'",
       ":2: max_size must be a number of bytes"},
      {"[retention]\nmax_size = -1", ":2: max_size must be a number of bytes"},
      {"memory = 512", ":1: memory must be a size with a unit"},
      {"[tasks.a]\nmemory = '9999T'", ":2: memory must be 1 PiB at most"},
      {"[defaults]\ncpus = 0", ":2: cpus must be a number from 0.01 to 4096"},
      {"[queues.a]\ngpus = 0.5", ":2: gpus must be a whole number"},
      {"[queues.a]\nlimit = 0", ":2: limit must be a whole number from 1"},
      {"folders = 1", ":1: folders must be a table"},
      {"\n[folders.a]\ntask = 'noop'", ":2: a needs a path"},
      {"[folders.a]\npath = 'in'\ntask = 'ocr'",
       ":3: task ocr is not under [tasks]"},
      {"[folders.a]\nglob = '**/*.tif'", ":2: glob matches a name"},
      {"[folders.a]\nglob = ['*.{a,b}']", ":2: glob has no {a,b}"},
      {"[folders.a]\nsubfolders = true", ":2: subfolders must be one of"},
      {"[folders.a]\npath = 'in'\ntask = 'noop'\ndone = './in/'",
       ":4: done must be another folder"},
      {"tasks.t.command = ['cp', '{1}', '{2}']\n[folders.a]\npath = 'in'\ntask "
       "= 't'",
       ":4: task t must take the item as {1}"},
      {"[cron.a]\ntask = 'noop'", ":1: a needs a schedule"},
      {"[cron.a]\nschedule = '0 25 * * *'", ":2: schedule has the hour \"25\""},
      {"[cron.a]\n\ntime_zone = 'Berlin'", ":3: time_zone must be a zone"},
      {"tasks.t.command = ['ls']\n[cron.a]\nschedule = '@daily'\ntask = "
       "'t'\nargs = ['x']",
       ":5: args does not fit"},
      {"folders.a = {path = 'in', task = 'noop'}\n[cron.a]",
       ":2: a is the name of a watched folder too"},
      {"tasks = 1", ":1: tasks must be a table"},
      {"[defaults]\nstall_after = true",
       ":2: stall_after must be a duration in quotes"},
      {"[queues.a]\n\ntimeout = '-1s'", ":3: timeout must be a duration"},
      {"[queues.a]\non_stuck = 'pgae'",
       ":2: the task pgae is not under [tasks]"},
      {"[queues.a]\non_stuck = ['kill', 'detach']",
       ":2: on_stuck may have one action"},
      {"[tasks.a]\ncommand = 'ls -l'", ":2: command must be a list"},
      {"[tasks.a]\ncommand = ['ssh', 'host', 'ls {1}']",
       ":2: command is refused: ssh would run {1} as code"},
      {"[tasks.a]\ncwd = '/'",
       ":1: a has env, cwd, run_as or options_in_args, but no command"},
      {"[tasks.sleep]\ncommand = ['ls']",
       ":2: command cannot replace a built-in task"},
      {"[tasks.a]\ncommand = ['ls', '{2}']\n[resources.r]\nprobe = 'a'",
       ":4: the task a takes 2 arguments"},
  };
  for (const auto& [text, message] : mistakes)
    EXPECT_THAT(ErrorIn(text), HasSubstr(message)) << text;
}

TEST_F(SettingsTest, MissingFileAndFolderAreErrors) {
  Settings settings;
  EXPECT_TRUE(
      absl::IsNotFound(ReadConfigFile(folder_ / "none.toml", settings)));
  EXPECT_FALSE(
      ReadConfigFile(Write("folder/file", "").parent_path(), settings).ok());
}

TEST_F(SettingsTest, CpuQuotaIsTheTightestOnTheWayUpRoundedUp) {
  Write("v2/a/b/cpu.max", "max 100000\n");
  Write("v2/a/cpu.max", "250000 100000\n");
  Write("v2/cpu.max", "800000 100000\n");
  EXPECT_EQ(CgroupCpuQuota(Write("cgroup", "0::/a/b\n"), folder_ / "v2"), 3);

  Write("v1/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  Write("v1/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(CgroupCpuQuota(Write("cgroup", "5:memory:/x\n4:cpu,cpuacct:/x\n"),
                           folder_ / "v1"),
            1);
  Write("v1/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(CgroupCpuQuota(folder_ / "cgroup", folder_ / "v1"), std::nullopt);
}

TEST(AddressTest, OnlyRealLoopbackAddressesCountAsSuch) {
  for (const char* text :
       {"127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "localhost:1"}) {
    EXPECT_TRUE(HostPort::Parse(text)->IsLoopback()) << text;
  }
  for (const char* text : {"0.0.0.0:1", "[::]:1", "127.example.org:1",
                           "localhost.example.org:1"}) {
    EXPECT_FALSE(HostPort::Parse(text)->IsLoopback()) << text;
  }
  for (const char* text :
       {"", "1", ":1", "a:", "a:65536", "::1:1", "unix:/a"}) {
    EXPECT_FALSE(HostPort::Parse(text).ok()) << text;
  }
}

}  // namespace
}  // namespace drover
