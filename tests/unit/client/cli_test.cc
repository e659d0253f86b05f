// Tests the parts of the CLI and of the client library that need no server.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdio>
#include <numeric>
#include <random>

#include "absl/strings/str_replace.h"
#include "client/cli/input/item_template.h"
#include "client/cli/input/job_json.h"
#include "client/cli/input/job_spec.h"
#include "client/cli/input/lines.h"
#include "client/cli/input/map_input.h"
#include "client/cli/input/values.h"
#include "client/cli/output/job_counts.h"
#include "client/cli/output/json_writer.h"
#include "client/cli/output/text.h"
#include "client/connection/address.h"
#include "client/parts.h"

namespace drover::cli {
namespace {

using client::Address;
using std::chrono::seconds;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Pair;
using testing::StartsWith;
using testing::UnorderedElementsAre;

std::string Message(const absl::Status& status) {
  return std::string(status.message());
}

std::string RandomBytes(std::mt19937& random, std::string_view alphabet) {
  std::string bytes(random() % 24, ' ');
  for (char& c : bytes) c = alphabet[random() % alphabet.size()];
  return bytes;
}

TEST(Address, KnowsWhatIsOnThisMachine) {
  for (const char* text : {"localhost:1", "LOCALHOST.:1", "127.8.0.1:1",
                           "[::1]:1", "[::ffff:127.0.0.1]:1", "0.0.0.0:1"}) {
    EXPECT_EQ(Address::Parse(text)->kind, Address::Kind::kLoopback) << text;
  }
  for (const char* text : {"127.example:1", "192.0.2.1:1", "[2001:db8::1]:1"}) {
    EXPECT_EQ(Address::Parse(text)->kind, Address::Kind::kRemote) << text;
  }
}

TEST(Address, SocketPathIsNotReadAsAUri) {
  EXPECT_EQ(Address::Parse("unix:///a b/%41?#")->target,
            "unix:/a%20b/%2541%3F%23");
  EXPECT_EQ(Address::Parse("unix:d/s.sock")->target, "unix:d/s.sock");
}

TEST(Address, MalformedOnesAreRefused) {
  for (const char* text : {"unix:", "host", "/a/drover.sock", ":80", "host:0",
                           "host:65536", "http://host:80", "::1:80"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Address::Parse(text).status())) << text;
  }
  EXPECT_THAT(Message(Address::Parse("unix:" + std::string(108, 'a')).status()),
              HasSubstr("at most 107 bytes"));
}

TEST(Parts, ScheduleIsCutByCountAndByBytes) {
  v1::ScheduleRequest request;
  for (int i = 0; i < 10'001; ++i) request.add_jobs();
  EXPECT_EQ(client::EndOfPart(request, 0), 10'000);
  EXPECT_EQ(client::EndOfPart(request, 10'000), 10'001);

  const auto set_payload_size = [](v1::JobSpec* job, size_t mebibytes) {
    job->mutable_task()->mutable_payload()->resize(mebibytes << 20);
  };
  set_payload_size(request.mutable_jobs(1), 15);
  set_payload_size(request.mutable_jobs(2), 15);
  set_payload_size(request.mutable_jobs(3), 33);
  EXPECT_EQ(client::EndOfPart(request, 0), 3);
  EXPECT_EQ(client::EndOfPart(request, 3), 4);
  set_payload_size(request.mutable_defaults(), 2);
  EXPECT_EQ(client::EndOfPart(request, 0), 2);
}

TEST(Parts, IdsAreCutAtTheLimit) {
  std::vector<client::JobId> ids(200'001);
  std::iota(ids.begin(), ids.end(), 1);
  const auto parts = client::SplitIds(ids);
  ASSERT_EQ(parts.size(), 3);
  EXPECT_EQ(parts[1].front(), 100'001);
  EXPECT_EQ(parts[2].size(), 1);
  EXPECT_THAT(client::DistinctIds(std::vector<client::JobId>{3, 1, 3}),
              ElementsAre(1, 3));
}

TEST(Text, ControlCharactersAreEscaped) {
  EXPECT_EQ(Printable("é\x1b[2J\n\xff\xc2\x9b"),
            "é\\x1b[2J\\x0a\\xff\\xc2\\x9b");
  EXPECT_EQ(Printable(std::string{'\xe2', '\x80', '\xae'}), "\\xe2\\x80\\xae");
  EXPECT_EQ(ShellWord("a.txt"), "a.txt");
  EXPECT_EQ(ShellWord(""), "''");
  EXPECT_EQ(ShellWord("it's"), "'it'\\''s'");
  EXPECT_EQ(ShellWord("\\'\n"), "$'\\\\\\'\\x0a'");
}

TEST(Text, WidthIsCountedInColumns) {
  EXPECT_EQ(Clip("日本語です", 10), "日本語です");
  EXPECT_EQ(Clip("日本語です", 8), "日本...");
  EXPECT_THAT(Wrap("one two 日本語です", 7),
              ElementsAre("one two", "日本語", "です"));
  EXPECT_THAT(Tabulate({{"日本", "a"}, {"x", "\t"}}),
              ElementsAre("日本  a", "x     \\x09"));
}

TEST(Lines, WindowsListEqualsACleanOneHoweverItArrives) {
  const std::string input = "\xef\xbb\xbfone\r\n\r\n two \r\n \t\n\xff";
  for (size_t chunk = 1; chunk <= input.size(); ++chunk) {
    LineSplitter splitter;
    std::vector<Line> lines;
    for (size_t i = 0; i < input.size(); i += chunk) {
      ASSERT_TRUE(splitter.Append(input.substr(i, chunk), lines).ok());
    }
    ASSERT_TRUE(splitter.Finish(lines).ok());
    EXPECT_THAT(lines, ElementsAre(Line{1, "one"}, Line{3, " two "},
                                   Line{4, " \t"}, Line{5, "\xff"}));
  }
}

TEST(Lines, BadInputIsRefusedWithItsLine) {
  const auto error = [](const std::string& input) {
    std::vector<Line> lines;
    return Message(LineSplitter().Append(input, lines));
  };
  EXPECT_THAT(error({"a\n\nb\0\n", 6}),
              StartsWith("line 3: contains a NUL byte"));
  EXPECT_THAT(error("a\r\r\nb\rc\n"),
              StartsWith("line 2: contains a carriage return"));
  EXPECT_THAT(error({"\xff\xfez\0\n", 5}), HasSubstr("UTF-16"));
  EXPECT_THAT(error("a\n" + std::string(kMaxLineBytes + 1, 'x')),
              StartsWith("line 2: longer than"));
}

ItemTemplate Command(std::vector<std::string> words) {
  return ItemTemplate::Make(std::move(words), ItemTemplate::Form::kCommand)
      .value();
}

ItemTemplate Script(std::vector<std::string> words) {
  return ItemTemplate::Make(std::move(words), ItemTemplate::Form::kScript)
      .value();
}

TEST(ItemTemplate, ItemReplacesEachPlaceholderOrComesLast) {
  EXPECT_THAT(*Command({"cp", "{}", "{}.{}"}).Expand({1, "a {}"}),
              ElementsAre("cp", "a {}", "a {}.a {}"));
  EXPECT_THAT(*Command({"gzip", ""}).Expand({1, "a"}),
              ElementsAre("gzip", "", "a"));
}

// Runs the command, and returns its standard output.
std::string OutputOf(const std::vector<std::string>& argv) {
  std::string command;
  for (const std::string& word : argv) {
    command += " '" + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + "'";
  }
  FILE* pipe = popen(command.c_str(), "r");
  std::array<char, 4096> buffer{};
  const size_t size = fread(buffer.data(), 1, buffer.size(), pipe);
  pclose(pipe);
  return {buffer.data(), size};
}

TEST(ItemTemplate, ItemIsDataUnderAnyQuotingOfARealShell) {
  std::mt19937 random(1);
  for (const char* script :
       {"printf '<%s>'", "printf '<%s>' {}", "printf %s \"<{}>\"",
        "printf %s '<{}>'", "printf %s \\<{}\\>", "printf '<%s>' \"\"{}''",
        "printf %s \"<$(printf %s {})>\"", "printf %s \"<`printf %s {}`>\"",
        ": \"it's\" \\'; f() { printf '<%s>' {}; }; f other"}) {
    const ItemTemplate command = Script({script});
    for (int i = 0; i < 10; ++i) {
      const std::string item =
          i == 0 ? "$(echo no)  *" : RandomBytes(random, "Q '\"`$()\\*{}\xff");
      EXPECT_EQ(OutputOf(*command.Expand({1, item})), "<" + item + ">")
          << script;
    }
  }
}

TEST(ItemTemplate, CommentsAndHereDocumentsHaveTheirOwnQuoting) {
  const std::pair<const char*, const char*> cases[] = {
      {": {} # it's \"so\nprintf %s {}", "@"},
      {"#'\n(:)#\"\nprintf %s {}", "@"},
      {"x='a #'; printf %s a#'{}' ${x%% #*}'{}' $(:)#'{}' \\ #'{}'",
       "a#@a@#@ #@"},
      {"printf %s \"$(: # it's )\nprintf %s {})`: # it's`{}\"", "@@"},
      {"printf %s \"$(case a in a) printf %s {};; esac){}\"", "@@"},
      {"cat <<E\nit's \"{}\" $(printf %s {})\nE\nprintf %s {}",
       "it's \"@\" @\n@"},
      {"cat <<-E; cat << 'F G' # '\n\t'{}\n\tE\n$x `\\{}\nF G\nprintf %s {}",
       "'@\n$x `\\@\n@"},
      {"cat <<\\E\n{}\nE", "@\n"},
      {"printf %s $((1 << 2))\nprintf %s '{}'", "4@"}};
  for (const auto& [script, pattern] : cases) {
    const ItemTemplate command = Script({script});
    for (const char* text : {"plain", "E", "END", "a  'b\" $(echo no) \\ *"}) {
      const std::string expected = absl::StrReplaceAll(pattern, {{"@", text}});
      EXPECT_EQ(OutputOf(*command.Expand({1, text})), expected) << script;
      EXPECT_EQ(OutputOf(ShellCommand(command.ShowScript({1, text}))), expected)
          << script;
    }
  }
}

TEST(ItemTemplate, ShownScriptKeepsNewlinesAndEscapesControlCharacters) {
  EXPECT_EQ(Script({"a {}\n\tb"}).ShowScript({1, "c\n"}), "a $'c\\x0a'\n\tb");
  EXPECT_EQ(
      Script({"a\x1b {}"}).ShowScript({1, "c"}),
      "/bin/sh -c $'drover_1=${1}; shift 1; a\\x1b \"${drover_1}\"' sh c");
}

TEST(ItemTemplate, PlaceholdersTakePathsApartAsGnuParallelDoes) {
  const std::pair<const char*, const char*> cases[] = {
      {"in/a.b.tif", "in/a.b|a.b.tif|in|a.b|7"},
      {"a", "a|a|.|a|7"},
      {"v1.2/é", "v1.2/é|é|v1.2|é|7"},
      {"/a.", "/a|a.|/|a|7"},
      {"a//b/", "a//b/||a||7"},
      {"a/", "a/||.||7"},
      {"/", "/||/||7"},
      {"{#}.x", "{#}|{#}.x|.|{#}|7"},
      {"", "||.||7"}};
  for (const auto& [text, parts] : cases) {
    EXPECT_EQ(FillIn("{.}|{/}|{//}|{/.}|{#}", {7, text}), parts);
    EXPECT_EQ(OutputOf(*Script({"printf %s {.}\\|\"{/}|\"'{//}|'{/.}\\|{#}"})
                            .Expand({7, text})),
              parts);
  }
}

TEST(ItemTemplate, OnlyANumberGetsIntoArithmetic) {
  const ItemTemplate sum = Script({"echo \"$(( ({} + 1) * {#} ))\" {}"});
  EXPECT_EQ(OutputOf(*sum.Expand({2, "-4"})), "-6 -4\n");
  EXPECT_THAT(Message(sum.Expand({2, "PATH=1"}).status()),
              HasSubstr("whole number"));
}

TEST(ItemTemplate, ShownScriptDoesWhatTheRealOneDoes) {
  std::mt19937 random(2);
  const ItemTemplate command = Script({"printf '<%s>' {} \"a{/}\" 'b{.}'"});
  for (int i = 0; i < 20; ++i) {
    const Item item{1, RandomBytes(random, "Q./ '\"`$\\*")};
    EXPECT_EQ(OutputOf(ShellCommand(command.ShowScript(item))),
              OutputOf(*command.Expand(item)));
  }
}

TEST(Lines, NulTerminatedItemsAreUnchanged) {
  LineSplitter splitter(Separator::kNul);
  std::vector<Line> lines;
  ASSERT_TRUE(splitter.Append({"a\r\n\0\0 \0", 7}, lines).ok());
  ASSERT_TRUE(splitter.Finish(lines).ok());
  EXPECT_THAT(lines, ElementsAre(Line{1, "a\r\n"}, Line{2, ""}, Line{3, " "}));
}

TEST(MapInput, OnlyOneListOfArgumentsIsTaken) {
  for (std::vector<std::string> words : std::vector<std::vector<std::string>>{
           {"a", ":::", "b", ":::", "c"}, {"a", "::::", "file"}}) {
    EXPECT_FALSE(MapInput::Open(words, -1, Separator::kNewline).ok());
  }
}

TEST(Values, DurationsAreReadAsPeopleWriteThem) {
  using namespace std::chrono_literals;
  const std::pair<const char*, std::chrono::nanoseconds> cases[] = {
      {"0", 0s},        {"10", 10s},   {"0.25", 250ms},  {"+5s", 5s},
      {"500ms", 500ms}, {"1ns", 1us},  {"1h30m", 90min}, {"1h 30m", 90min},
      {"7d", 168h},     {"1.5d", 36h}, {"2w1d", 360h},   {"5min", 5min},
      {" 2 days ", 48h}};
  for (const auto& [text, duration] : cases) {
    EXPECT_EQ(ParseDuration("D", text).value_or(-1s), duration) << text;
  }
  for (const char* text : {"", ".", "d", "-1", "1h30", "1 2", "1M", "1y",
                           "1,5h", "1:30", "1e3", "inf", "36501d", "1h-5m"}) {
    EXPECT_THAT(Message(ParseDuration("D", text).status()),
                StartsWith("D must be a duration"))
        << text;
  }
}

TEST(Values, SizesAreReadAsPeopleWriteThem) {
  for (const char* text : {"512M", "512Mi", "512 mib", "0.5g", "536870912"})
    EXPECT_EQ(ParseMemory("--memory", text).value_or(0), 512 << 20) << text;
  EXPECT_EQ(*ParseMemory("--memory", "2GB"), 2'000'000'000);
  EXPECT_EQ(*ParseMemory("--memory", "0"), 0);
  for (const char* text : {"512", "1.5", "-1G", "G", "", "1e3M", "2 cores"}) {
    EXPECT_THAT(Message(ParseMemory("--memory", text).status()),
                StartsWith("--memory must be a size with a unit"))
        << text;
  }
  EXPECT_EQ(*ParseCpus("--cpus", "0.25"), 0.25);
  EXPECT_EQ(*ParseCpus("--cpus", "250m"), 0.25);
  for (const char* text : {"0", "-1", "0.001", "5000", "nan", "inf", "m", ""})
    EXPECT_FALSE(ParseCpus("--cpus", text).ok()) << text;
}

TEST(JobFile, SizesReadAsTheOptionsDo) {
  const auto read = [](const std::string& text) {
    return JobFileReader().Read({.number = 1, .text = text});
  };
  const auto job = read(R"({"cpus": 0.1, "memory": "1.5G", "gpus": 2})");
  ASSERT_EQ(job.status(), absl::OkStatus());
  EXPECT_EQ(job->cpus(), 0.1);
  EXPECT_EQ(job->memory_bytes(), 3 << 29);
  EXPECT_EQ(job->gpus(), 2);
  EXPECT_THAT(Message(read(R"({"memory": 512})").status()),
              HasSubstr("with a unit"));
  EXPECT_THAT(Message(read(R"({"memory": "1G", "memory_bytes": 1})").status()),
              HasSubstr("not both"));
}

TEST(Values, LocalTimeMustOccurExactlyOnce) {
  absl::TimeZone berlin;
  ASSERT_TRUE(absl::LoadTimeZone("Europe/Berlin", &berlin));
  const absl::Time time =
      absl::FromCivil(absl::CivilHour(2030, 1, 31, 17), absl::UTCTimeZone());
  for (const char* text : {"2030-01-31 18:00", "2030-01-31T18:00:00",
                           "2030-01-31T17:00Z", "2030-01-31 12:00:00-05:00"}) {
    EXPECT_EQ(ParseTime("T", text, NamedZone{berlin}).value_or(absl::Time()),
              time)
        << text;
  }
  for (const char* text :
       {"2030-03-31 02:30", "2030-10-27 02:30", "2030-02-30 12:00",
        "30-01-31 18:00", "infinite-future"}) {
    EXPECT_FALSE(ParseTime("T", text, NamedZone{berlin}).ok()) << text;
  }
}

ShellContext ExampleCaller() {
  return {.cwd = "/home/a",
          .environment = {"A=1", "B=2", "DROVER_TOKEN=t", "RAW=\xff", "junk"}};
}

v1::Command InheritedCommand(const JobFlags& flags) {
  v1::JobSpec spec = ParseJobFlags(flags, ExampleCaller()).value();
  EXPECT_TRUE(InheritFromCaller(flags, ExampleCaller(), spec).ok());
  return spec.command();
}

TEST(JobSpec, LocalCommandInheritsFolderAndEnvironmentButNotToken) {
  const v1::Command command = InheritedCommand({.env = {"B=x=y"}});
  EXPECT_THAT(command.env(),
              UnorderedElementsAre(Pair("A", "1"), Pair("B", "x=y")));
  EXPECT_THAT(command.raw_env(), ElementsAre("RAW=\xff"));
  EXPECT_TRUE(command.replace_env());
  EXPECT_EQ(command.cwd(), "/home/a");
  EXPECT_THAT(InheritedCommand({.env = {"RAW=ok"}}).raw_env(), IsEmpty());
}

TEST(JobSpec, AnExplicitThreadCountIsKeptApartFromAnInheritedOne) {
  const ShellContext caller{
      .cwd = "/",
      .environment = {"OMP_NUM_THREADS=8", "CUDA_VISIBLE_DEVICES=1"}};
  const JobFlags flags{.env = {"OMP_NUM_THREADS=1"}};
  v1::JobSpec spec = *ParseJobFlags(flags, caller);
  ASSERT_EQ(InheritFromCaller(flags, caller, spec), absl::OkStatus());
  EXPECT_THAT(spec.command().raw_env(), ElementsAre("OMP_NUM_THREADS=1"));
  EXPECT_THAT(spec.command().env(),
              ElementsAre(Pair("CUDA_VISIBLE_DEVICES", "1")));
}

TEST(JobSpec, CleanEnvSendsOnlyWhatIsNamed) {
  const v1::Command command =
      InheritedCommand({.env = {"A"}, .clean_env = true, .cwd = "d\xff"});
  EXPECT_THAT(command.env(), ElementsAre(Pair("A", "1")));
  EXPECT_FALSE(command.replace_env());
  EXPECT_EQ(command.cwd(), "");
  EXPECT_EQ(command.raw_cwd(), "/home/a/d\xff");
}

TEST(JobSpec, BytesThatAreNotUtf8UseTheRawFields) {
  EXPECT_THAT(MakeJob({}, {"cat", "é"}).command().argv(),
              ElementsAre("cat", "é"));
  EXPECT_THAT(MakeJob({}, {"cat", "\xe9"}).command().raw_argv(),
              ElementsAre("cat", "\xe9"));
  EXPECT_THAT(MakeJob({.task = "t"}, {"\xe9"}).task().raw_args(),
              ElementsAre("\xe9"));
}

TEST(JobSpec, PolicyFlagsAreSetOnlyWhenGiven) {
  const auto spec = ParseJobFlags(
      {.stall_after = "0", .on_stuck = {"page", "kill"}, .timeout = "1h30m"},
      {});
  ASSERT_TRUE(spec.ok());
  EXPECT_TRUE(spec->has_stall_after());
  EXPECT_FALSE(spec->has_stuck_after());
  EXPECT_EQ(spec->timeout().seconds(), 5400);
  EXPECT_EQ(spec->on_stuck(), v1::JobSpec::KILL);
  EXPECT_EQ(spec->on_stuck_task(), "page");
}

TEST(JobSpec, StuckAfterAutoMeansWhenOverdue) {
  for (const auto& spec :
       {ParseJobFlags({.stuck_after = "auto"}, {}),
        JobFileReader().Read({1, R"({"stuck_after": "auto"})"}),
        JobFileReader().Read({1, R"({"stuckAfter": "auto"})"})}) {
    ASSERT_TRUE(spec.ok()) << spec.status();
    EXPECT_TRUE(spec->stuck_when_overdue());
    EXPECT_FALSE(spec->has_stuck_after());
  }
  const auto both = JobFileReader().Read(
      {1, R"({"stuck_after": "auto", "stuck_when_overdue": false})"});
  EXPECT_THAT(Message(both.status()), HasSubstr("not both"));
}

TEST(JobSpec, BadFlagIsNamed) {
  const std::vector<std::pair<JobFlags, std::string>> cases = {
      {{.timeout = "5x"}, "--timeout"},
      {{.delay = "-1s"}, "--delay"},
      {{.stuck_after = "inf"}, "--stuck-after"},
      {{.run_at = "noon"}, "--run-at"},
      {{.after = {"1,x"}}, "--after"},
      {{.after = {""}}, "--after"},
      {{.unique_key = ""}, "--unique-key"},
      {{.labels = {"x"}}, "--label"},
      {{.queue = "\xff"}, "--queue"},
      {{.env = {"UNSET"}}, "--env"},
      {{.on_stuck = {"kill", "detach"}}, "--on-stuck"},
      {{.on_stuck = {"a", "b"}}, "--on-stuck"},
      {{.task = "t", .shell = true}, "--shell"}};
  for (const auto& [flags, name] : cases) {
    EXPECT_THAT(Message(ParseJobFlags(flags, {}).status()), HasSubstr(name));
  }
  EXPECT_THAT(Message(ParseFilter({.states = {"stuck,done"}}).status()),
              HasSubstr("\"done\""));
  EXPECT_EQ(*ParseId("010"), 10);
  EXPECT_FALSE(ParseId("0").ok());
}

TEST(JobSpec, ErrorsNameTheLine) {
  EXPECT_EQ(
      JobFileReader().Read({1, R"({"task":{"name":"noop"}})"})->task().name(),
      "noop");
  EXPECT_THAT(Message(JobFileReader().Read({7, R"({"comand":{}})"}).status()),
              AllOf(StartsWith("line 7: "), HasSubstr("comand")));
  EXPECT_THAT(Message(JobFileReader().Read({1, "["}).status()),
              HasSubstr("one job a line"));
  const std::vector<int64_t> lines = {2, 5};
  const auto attribute = [&](const char* message) {
    return Message(AttributeToLine(absl::InvalidArgumentError(message), lines));
  };
  EXPECT_EQ(attribute("jobs[1].command.argv is empty"),
            "line 5: command.argv is empty");
  EXPECT_EQ(attribute("jobs[0] is large"), "line 2: the job is large");
  EXPECT_EQ(attribute("jobs[2] is odd"), "jobs[2] is odd");
  EXPECT_EQ(attribute("defaults.queue is long"), "defaults.queue is long");
}

TEST(Describe, JsonHasProtoNamesAndDefaultsOnOneLine) {
  v1::Job job;
  job.set_id(7);
  job.set_state(v1::Job::STUCK);
  job.mutable_spec()->set_queue("\x1b\n\xc2\x9b");
  const std::string json = JsonLine(job);
  EXPECT_THAT(json, AllOf(HasSubstr(R"("id":"7","state":"STUCK")"),
                          HasSubstr(R"("waiting_detail":"")")));
  EXPECT_EQ(Printable(json), json.substr(0, json.size() - 1) + "\\x0a");
}

TEST(JobCounts, CountsAStuckJobOnlyWhileItIsStuck) {
  JobCounts counts;
  counts.AddUnfinished(4);
  counts.Update(1, v1::Job::STUCK);
  counts.Update(2, v1::Job::STUCK);
  counts.Update(1, v1::Job::COMPLETED);
  counts.Update(3, v1::Job::FAILED);
  EXPECT_EQ(counts.Bar(seconds(4), false, 39),
            "[#####-----] 2/4  1 stuck  1 failed  4s");
  EXPECT_EQ(counts.Summary(seconds(4)),
            "4 jobs in 4s: 1 completed, 1 failed, 1 stuck, 1 unfinished");
  counts.Update(2, v1::Job::STARTED);
  EXPECT_THAT(counts.Bar(seconds(4), false, 80), HasSubstr("4s, 4s left"));
  EXPECT_THAT(counts.Bar(seconds(4), true, 80), Not(HasSubstr("left")));
  EXPECT_THAT(counts.Bar(seconds(4), false, 80, seconds(9)),
              HasSubstr("4s, 9s left"));
  for (size_t width = 0; width < 60; ++width) {
    EXPECT_LE(counts.Bar(seconds(4), false, width).size(), width);
  }
}

}  // namespace
}  // namespace drover::cli
