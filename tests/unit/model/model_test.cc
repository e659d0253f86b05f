#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "client/base/limits.h"
#include "client/base/text.h"
#include "google/protobuf/stubs/common.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/message_differencer.h"
#include "server/model/packed.h"
#include "server/model/schedule_request.h"
#include "server/model/spec.h"
#include "server/model/submission.h"
#include "server/model/task_template.h"
#include "server/model/validation.h"

namespace drover {
namespace {

using std::chrono_literals::operator""h;
using std::chrono_literals::operator""min;
using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;
using std::chrono_literals::operator""us;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using Words = std::vector<std::string>;

template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

absl::Status ValidateSchedule(const v1::ScheduleRequest& request,
                              const Catalog& catalog) {
  return ParseSchedule(request.SerializeAsString(), catalog).status();
}

std::string Complaint(
    const v1::ScheduleRequest& request,
    absl::StatusCode code = absl::StatusCode::kInvalidArgument,
    const Catalog& catalog = {}) {
  const absl::Status status = ValidateSchedule(request, catalog);
  EXPECT_EQ(status.code(), code) << status;
  return std::string(status.message());
}

v1::ScheduleRequest Noops(const std::string& jobs) {
  return Parse<v1::ScheduleRequest>("defaults { task { name: 'noop' } }" +
                                    jobs);
}

TEST(Validation, RefusesBadPlacesAndCyclesAndNamesThem) {
  EXPECT_THAT(Complaint(Noops("jobs { depends_on_index: 1 }")),
              StartsWith("jobs[0].depends_on_index has 1, which is not"));
  EXPECT_THAT(Complaint(Noops("jobs { depends_on_index: -1 }")),
              HasSubstr("has -1"));
  EXPECT_THAT(Complaint(Noops("jobs { depends_on_index: 0 }")),
              HasSubstr("cycle: 0 -> 0"));
  EXPECT_THAT(
      Complaint(Noops("jobs { depends_on_index: 1 } jobs { depends_on_index: 2 "
                      "} jobs { depends_on_index: 1 }")),
      HasSubstr("cycle: 1 -> 2 -> 1"));
  EXPECT_THAT(Complaint(Noops("jobs { unique_key: 'k' depends_on_index: 1 } "
                              "jobs { unique_key: 'k' }")),
              HasSubstr("cycle: 0 -> 0"));
}

TEST(Validation, FindsACycleExactlyWhenTheJobsCannotBeOrdered) {
  constexpr int kJobs = 6;
  std::minstd_rand random(1);
  for (int round = 0; round < 300; ++round) {
    v1::ScheduleRequest request = Noops("");
    for (int i = 0; i < kJobs; ++i) request.add_jobs();
    for (int i = 0; i < 5; ++i) {
      v1::JobSpec& spec =
          *request.mutable_jobs(static_cast<int>(random() % kJobs));
      spec.add_depends_on_index(static_cast<int>(random() % kJobs));
    }
    std::array<bool, kJobs> done{};
    for (int i = 0; i < kJobs * kJobs; ++i) {
      done[i % kJobs] =
          std::ranges::all_of(request.jobs(i % kJobs).depends_on_index(),
                              [&](int place) { return done[place]; });
    }
    EXPECT_EQ(ValidateSchedule(request, {}).ok(),
              std::ranges::count(done, true) == kJobs)
        << request.ShortDebugString();
  }
}

TEST(Validation, ReadsDamagedRequestsAsProtobufDoes) {
  const std::string whole =
      Noops(
          "jobs { queue: 'a' } request_id: 'r' jobs {} "
          "jobs { task { name: 'echo' args: 'x' } depends_on_index: 0 }")
          .SerializeAsString();
  std::minstd_rand random(1);
  int accepted = 0;
  for (int round = 0; round < 2'000; ++round) {
    std::string bytes = whole.substr(0, whole.size() - random() % 3);
    bytes[random() % bytes.size()] = static_cast<char>(random() % 128);
    const auto read = ParseSchedule(bytes, {});
    v1::ScheduleRequest request;
    if (!request.ParseFromString(bytes)) {
      ASSERT_FALSE(read.ok()) << round;
      continue;
    }
    ASSERT_EQ(read.status(), ValidateSchedule(request, {})) << round;
    if (!read.ok()) continue;
    ++accepted;
    const auto expected = MakeSubmission(request, {});
    ASSERT_EQ((*read)->jobs.size(), expected->jobs.size()) << round;
    ASSERT_EQ((*read)->job_classes, expected->job_classes) << round;
    ASSERT_EQ((*read)->request_id, expected->request_id) << round;
  }
  EXPECT_GT(accepted, 100);
}

TEST(Validation, NamesTheJobWhoseStringIsNotUtf8) {
  std::string bytes = Noops("jobs {} jobs { queue: 'Q' }").SerializeAsString();
  bytes[bytes.find('Q')] = '\xe9';
  EXPECT_THAT(ParseSchedule(bytes, {}).status().ToString(),
              HasSubstr("INVALID_ARGUMENT: jobs[1] cannot be parsed"));
}

TEST(Validation, LimitsDependenciesAndKeys) {
  v1::ScheduleRequest request = Noops("jobs {}");
  request.mutable_defaults()->mutable_depends_on()->Resize(100'000, 1);
  EXPECT_TRUE(ValidateSchedule(request, {}).ok());
  for (int i = 0; i < 10; ++i) request.add_jobs();
  EXPECT_THAT(Complaint(request, absl::StatusCode::kResourceExhausted),
              HasSubstr("1000000 a Schedule"));
  request.mutable_jobs(3)->add_depends_on(1);
  EXPECT_THAT(Complaint(request),
              StartsWith("jobs[3] has 100001 dependencies"));
  request.mutable_jobs(0)->set_unique_key(std::string(4097, 'k'));
  EXPECT_THAT(Complaint(request), StartsWith("jobs[0].unique_key is longer"));
}

TEST(Validation, NamesTheFieldAndTheJobsPlaceInTheBatch) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", " has no work"},
      {"command {}", ".command.argv is empty"},
      {"command { argv: '' }", ".command.argv[0], the program, is empty"},
      {R"(command { argv: ['a', 'b\0'] })", ".command.argv[1] has a NUL"},
      {"command { argv: 'a' raw_argv: 'a' }", ".command.argv and raw_argv"},
      {R"(command { argv: 'a' raw_cwd: '\0' })", ".command.cwd has a NUL"},
      {"command { argv: 'a' env { key: 'A=B' } }", ".command.env has the name"},
      {"command { argv: 'a' raw_env: 'A' }", ".command.raw_env[0] is not"},
      {"task {}", ".task.name is empty"},
      {R"(task { name: 'a\033' })",
       R"(.task.name has a control character: "a\x1b")"},
      {"task { args: 'a' raw_args: 'a' }", ".task.args and raw_args"},
      {"timeout { seconds: -1 }", ".timeout is negative"},
      {"stall_after { nanos: 1000000000 }", ".stall_after.nanos is"},
      {"delay { seconds: 9223372036854775807 }",
       ".delay is more than 100 years"},
      {"run_at { seconds: -1 }", ".run_at is not a time"},
      {"resources: ['a', '']", ".resources[1] is empty"},
      {"queue: '" + std::string(257, 'q') + "'", ".queue is longer than 256"},
      {"labels { key: '' }", ".labels: a key is empty"},
      {"labels { key: 'drover.probe' }", ".labels has the key"},
      {"on_stuck: 7", ".on_stuck is 7"},
      {"cpus: 0", ".cpus is 0"},
      {"cpus: nan", ".cpus is nan"},
      {"cpus: inf", ".cpus is inf"},
      {"memory_bytes: -1", ".memory_bytes is -1"},
      {"memory_bytes: 9223372036854775807", ".memory_bytes is 9"},
      {"gpus: 1025", ".gpus is 1025"},
      {"max_attempts: -1", ".max_attempts is -1"},
      {"task { name: 'a' } at_most_once: true max_attempts: 2",
       ".max_attempts is more than 1"},
      {"task { name: 'a' } at_most_once: true repeat_after { seconds: 1 }",
       ".repeat_after is set"},
  };
  for (const auto& [spec, complaint] : cases) {
    EXPECT_THAT(Complaint(Parse<v1::ScheduleRequest>(
                    "jobs { task { name: 'fine' } } jobs { " + spec + " }")),
                StartsWith("jobs[1]" + complaint));
  }
}

TEST(Validation, JudgesAJobTogetherWithItsDefaults) {
  const auto request = [](const char* text) {
    return Parse<v1::ScheduleRequest>(text);
  };
  Complaint(request("defaults { command { argv: 'a' } } jobs {}"),
            absl::StatusCode::kOk);
  EXPECT_EQ(Complaint(request("defaults { timeout { nanos: -1 } } jobs {}")),
            "defaults.timeout is negative");
  EXPECT_EQ(
      Complaint(request("defaults { command { argv: 'a' } } jobs { task {} }")),
      "jobs[0].task.name is empty");
  EXPECT_THAT(
      Complaint(request("defaults { task { name: 'a' } max_attempts: 2 }"
                        "jobs { at_most_once: true }")),
      HasSubstr("at_most_once"));
}

TEST(Validation, HoldsJobsToTheCatalog) {
  Catalog catalog{.allow_commands = false};
  catalog.tasks["ocr"].arity = {.required = 1, .takes_more = false};
  EXPECT_THAT(
      Complaint(Parse<v1::ScheduleRequest>("jobs { command { argv: 'a' } }"),
                absl::StatusCode::kPermissionDenied, catalog),
      HasSubstr("allow_commands"));
  EXPECT_EQ(
      Complaint(Parse<v1::ScheduleRequest>("jobs { task { name: 'ocr' } }"),
                absl::StatusCode::kInvalidArgument, catalog),
      "jobs[0].task.args: the task takes 1 argument, not 0");
}

TEST(Validation, NamesTheLimitThatIsPassed) {
  auto request = Parse<v1::ScheduleRequest>("defaults { task { name: 'a' } }");
  EXPECT_EQ(Complaint(request), "jobs is empty");
  while (request.jobs_size() < kMaxJobsPerSchedule) request.add_jobs();
  Complaint(request, absl::StatusCode::kOk);
  request.add_jobs();
  EXPECT_THAT(Complaint(request), HasSubstr("the limit is 10000"));
  request.mutable_jobs()->RemoveLast();
  const std::string half(kMiB / 2, 'x');
  request.mutable_defaults()->mutable_task()->set_payload(half);
  request.mutable_jobs(5)->mutable_task()->set_payload(half);
  EXPECT_THAT(Complaint(request),
              testing::MatchesRegex(R"(jobs\[5\] .* 1 MiB a job)"));
  for (int i = 0; i < 64; ++i)
    request.mutable_jobs(i)->mutable_task()->set_payload(half);
  EXPECT_THAT(Complaint(request, absl::StatusCode::kResourceExhausted),
              HasSubstr("32 MiB"));
}

TEST(Validation, IdsCollapseAndAreLimited) {
  auto request = Parse<v1::CancelRequest>("job_ids: [3, 1, 3]");
  EXPECT_THAT(DistinctIds(request.job_ids()).value(),
              ElementsAre(JobId(1), JobId(3)));
  request.mutable_job_ids()->Resize(kMaxIdsPerCall + 1, 1);
  EXPECT_TRUE(absl::IsInvalidArgument(DistinctIds(request.job_ids()).status()));
}

// Each field is left out, or has one of two values, zero among them.
v1::JobSpec RandomSpec(std::mt19937& random) {
  constexpr std::array<std::array<const char*, 2>, 17> kFields = {{
      {"queue: 'a'", "queue: 'b'"},
      {"priority: 0", "priority: 4"},
      {"resources: ['x', 'y']", "resources: ['z', 'x', 'z']"},
      {"worker_labels { key: 'k' value: '1' }",
       "worker_labels [{ key: 'k' }, { key: 'l' }]"},
      {"stuck_after {}", "stuck_when_overdue: true"},
      {"stall_after {}", "stall_after { seconds: 2 }"},
      {"timeout {}", "timeout { seconds: 3 }"},
      {"retry_backoff {}", "retry_backoff { seconds: 4 }"},
      {"repeat_after {}", "repeat_after { seconds: 5 }"},
      {"delay { seconds: 6 }", "run_at { seconds: 7 }"},
      {"on_stuck: DETACH", "on_stuck: KILL"},
      {"on_stuck_task: ''", "on_stuck_task: 'page'"},
      {"max_attempts: 1", "max_attempts: 3"},
      {"at_most_once: false", "at_most_once: true"},
      {"cpus: 1", "cpus: 0.5"},
      {"memory_bytes: 0", "memory_bytes: 8"},
      {"gpus: 0", "gpus: 2"},
  }};
  constexpr std::array kWork = {"", "command { argv: 'a' }",
                                "task { name: 't' }", "task { name: 'u' }",
                                "task { args: 'a' }"};
  std::string text = kWork[random() % kWork.size()];
  for (const auto& values : kFields) {
    if (const size_t pick = random() % 3; pick < 2)
      text.append(" ").append(values[pick]);
  }
  return Parse<v1::JobSpec>(text);
}

TEST(Defaults, ShortcutsAgreeWithApplyingThem) {
  std::mt19937 random(1);
  for (int i = 0; i < 1000; ++i) {
    v1::ScheduleRequest apart;
    const v1::JobSpec& spec = *apart.add_jobs() = RandomSpec(random);
    const v1::JobSpec& defaults = *apart.mutable_defaults() =
        RandomSpec(random);
    SCOPED_TRACE(apart.ShortDebugString());
    v1::ScheduleRequest joined;
    v1::JobSpec& whole = *joined.add_jobs() = spec;
    ApplyDefaults(defaults, whole);
    ASSERT_TRUE(JobClassOf(spec, defaults) == JobClassOf(whole, {}));
    ASSERT_EQ(WorkOf(spec, defaults), whole.work_case());
    ASSERT_EQ(TaskNameOf(spec, defaults), whole.task().name());
    ASSERT_EQ(ValidateSchedule(apart, {}), ValidateSchedule(joined, {}));
    const Submission::Job first = MakeSubmission(apart, {})->jobs.at(0);
    const Submission::Job second = MakeSubmission(joined, {})->jobs.at(0);
    ASSERT_TRUE(first.delay == second.delay && first.run_at == second.run_at);
    v1::JobSpec twice = whole;
    ApplyDefaults(defaults, twice);
    ASSERT_TRUE(
        google::protobuf::util::MessageDifferencer::Equals(twice, whole));
  }
}

TEST(Defaults, JobsOwnEnvironmentWinsInEitherForm) {
  auto spec = Parse<v1::JobSpec>(
      "command { env { key: 'A' value: 'own' } raw_env: 'B=own' }");
  ApplyDefaults(
      Parse<v1::JobSpec>("command { argv: 'a' env { key: 'A' value: 'x' }"
                         " raw_env: ['A=x', 'B=x', 'C=x=y'] }"),
      spec);
  EXPECT_EQ(spec.command().env().at("A"), "own");
  EXPECT_THAT(spec.command().raw_env(), ElementsAre("B=own", "C=x=y"));
  HideSecrets(spec);
  EXPECT_EQ(spec.command().env().at("A"), "");
  EXPECT_THAT(spec.command().raw_env(), ElementsAre("B=", "C="));
}

TEST(Defaults, JobWinsOverTaskOverQueueOverServer) {
  Catalog catalog;
  catalog.defaults = {
      .stuck_after = 1s, .stall_after = 1s, .timeout = 1s, .retry_backoff = 1s};
  catalog.queues["q"] = {.stuck_after = 2s, .stall_after = 2s, .timeout = 2s};
  catalog.tasks["t"] = {.queue = "q",
                        .resources = {"nfs"},
                        .choices = {.stuck_after = 3s, .stall_after = 3s}};
  const auto request = Parse<v1::ScheduleRequest>(
      "jobs { task { name: 't' } stuck_after {} resources: 'db' }");
  const JobClass job_class =
      MakeSubmission(request, catalog)->job_classes.at(0);
  EXPECT_THAT(job_class.resources, ElementsAre("db", "nfs"));
  const Policy policy = catalog.PolicyFor(job_class);
  EXPECT_THAT((std::array{policy.stuck_after, policy.stall_after,
                          policy.timeout, policy.retry_backoff}),
              ElementsAre(0s, 3s, 2s, 1s));
}

TEST(Printable, EscapesWhatATerminalOrProtobufWouldTripOn) {
  EXPECT_EQ(Printable("naïve 日本"), "naïve 日本");
  EXPECT_EQ(Printable("\x1b[2J\n\xff\xc2\x9b"), R"(\x1b[2J\x0a\xff\xc2\x9b)");
  EXPECT_EQ(Printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");
  // A line separator, and a mark that would turn the rest of a log line around.
  EXPECT_EQ(
      Printable(std::string{'\xe2', '\x80', '\xa8', '\xe2', '\x80', '\xae'}),
      R"(\xe2\x80\xa8\xe2\x80\xae)");
  EXPECT_EQ(Printable("日本語", 9), "日本語");
  EXPECT_EQ(Printable("日本語", 8), "日...");
}

TEST(Printable, IsValidBoundedAndLosesNothingItDoesNotCut) {
  constexpr std::array kPieces = {"a",    "é",        "日",   "😀",  "\n",
                                  "\xc2", "\xe6\x97", "\x9b", "\x7f"};
  std::mt19937 random(2);
  for (int i = 0; i < 5000; ++i) {
    std::string bytes;
    for (size_t count = random() % 12; count > 0; --count) {
      const char any = static_cast<char>(random());
      bytes += random() % 3 == 0 && any != '\\'
                   ? std::string(1, any)
                   : kPieces[random() % kPieces.size()];
    }
    const size_t limit = 3 + (random() % 30);
    const std::string whole = Printable(bytes);
    const std::string cut = Printable(bytes, limit);
    SCOPED_TRACE(absl::CHexEscape(bytes));
    for (const std::string& text : {whole, cut}) {
      ASSERT_TRUE(google::protobuf::internal::IsStructurallyValidUTF8(text));
      ASSERT_TRUE(std::ranges::none_of(
          text, [](unsigned char c) { return c < 0x20 || c == 0x7f; }));
      ASSERT_EQ(Printable(text), text);
    }
    std::string decoded;
    for (size_t at = 0; at < whole.size(); at += whole[at] == '\\' ? 4 : 1)
      decoded += whole[at] == '\\'
                     ? absl::HexStringToBytes(whole.substr(at + 2, 2))
                     : whole.substr(at, 1);
    ASSERT_EQ(decoded, bytes);
    ASSERT_LE(cut.size(), limit);
    ASSERT_EQ(cut, whole.size() <= limit
                       ? whole
                       : whole.substr(0, cut.size() - 3) + "...");
  }
}

Words Expand(const TaskTemplate& task, const Words& args) {
  EXPECT_EQ(task.Validate(), absl::OkStatus());
  return task.Expand(args).value();
}

TEST(TaskTemplate, ArgumentsAreDataAndOtherBracesAreText) {
  EXPECT_THAT(Expand({{"cp", "{2}", "out/{1}.pdf"}}, {"a b; $(c)", "{1}"}),
              ElementsAre("cp", "{1}", "out/a b; $(c).pdf"));
  EXPECT_THAT(
      Expand({{"x", "{{1}}", "${1}", "{}", "{0}", "{a}", "{1", "{"}}, {}),
      ElementsAre("x", "{1}", "${1}", "{}", "{0}", "{a}", "{1", "{"));
  EXPECT_THAT(Expand({{"x", "{args}", "end"}}, {"", "b"}),
              ElementsAre("x", "", "b", "end"));
}

TEST(TaskTemplate, FileCalledDashRfIsNotTakenForAnOption) {
  EXPECT_THAT(
      Expand({{"rm", "{1}", "--to={1}", "{args}", "--", "{1}"}}, {"-rf"}),
      ElementsAre("rm", "./-rf", "--to=-rf", "./-rf", "--", "-rf"));
  EXPECT_THAT(Expand({{"rm", "{1}{2}"}}, {"", "-rf"}),
              ElementsAre("rm", "./-rf"));
  EXPECT_THAT(
      Expand({.command = {"seq", "{1}"}, .options_in_args = true}, {"-5"}),
      ElementsAre("seq", "-5"));
}

TEST(TaskTemplate, WrongNumberOfArgumentsIsRefused) {
  EXPECT_EQ(
      TaskTemplate({{"x", "{2}"}}).Expand({"a", "b", "c"}).status().message(),
      "the task takes 2 arguments, not 3");
  EXPECT_EQ(
      TaskTemplate({{"x", "{1}", "{args}"}}).Expand({}).status().message(),
      "the task takes at least 1 argument, not 0");
}

TEST(TaskTemplate, ArgumentMayNotChooseTheProgramOrBeRunAsCode) {
  for (const Words& command :
       std::vector<Words>{{},
                          {"{1}"},
                          {"/opt/{1}"},
                          {"{args}"},
                          {"x", "a{args}"},
                          {"sh", "{1}"},
                          {"sh", "-c", "{args}"},
                          {"sh", "-c", R"("$@")", "sh", "{args}"},
                          {"env", "{args}"},
                          {"timeout", "{args}"},
                          {"ssh", "{args}"},
                          {"ssh", "host", "gzip", "{1}"},
                          {"python3", "{1}"},
                          {"flock", "lock", "-c", "gzip {1}"},
                          {"su", "--command=gzip {1}"},
                          {"/usr/bin/python3.11", "-c", "open('{1}')"}}) {
    EXPECT_FALSE(TaskTemplate{command}.Validate().ok())
        << testing::PrintToString(command);
  }
  EXPECT_THAT(Expand({{"sh", "-c", R"(gzip "${1}")", "sh", "{1}"}}, {"a;b"}),
              ElementsAre("sh", "-c", R"(gzip "${1}")", "sh", "a;b"));
}

TEST(TaskTemplate, ArgumentInAScriptIsPassedBesideIt) {
  EXPECT_THAT(
      Expand({{"nice", "bash", "-o", "pipefail", "-c", "gzip {1}"}}, {"-a;b"}),
      ElementsAre("nice", "bash", "-o", "pipefail", "-c",
                  R"(drover_1=${1}; shift 1; gzip "${drover_1}")", "bash",
                  "./-a;b"));
}

TEST(TaskTemplate, ArgumentIsNeverAnOptionOfSsh) {
  TaskTemplate task{{"ssh", "{1}", "uptime"}};
  EXPECT_THAT(Expand(task, {"-V"}), ElementsAre("ssh", "./-V", "uptime"));
  task.options_in_args = true;
  EXPECT_FALSE(task.Expand({"-V"}).ok());
}

TEST(Time, DurationsReadAsInASentence) {
  const std::vector<std::pair<Duration, std::string>> cases = {
      {0s, "0s"},       {999us, "0s"},          {250'400us, "250ms"},
      {1550ms, "1.5s"}, {12'900ms, "12s"},      {5min, "5m"},
      {90s, "1m30s"},   {90min + 20s, "1h30m"}, {100h, "100h"}};
  for (const auto& [duration, text] : cases)
    EXPECT_EQ(FormatDuration(duration), text);
}

TEST(Time, TinyDurationDoesNotRoundToOff) {
  EXPECT_EQ(FromProto(Parse<google::protobuf::Duration>("nanos: 1")), 1us);
}

TEST(Packed, JoinedStringsUnpackAndACutOneIsDataLoss) {
  const auto task = Parse<v1::Task>("payload: '" + std::string(200, 'x') + "'");
  std::string packed;
  Pack(v1::Task(), packed);
  Pack(task, packed);
  const std::string joined = packed + packed;
  const std::string bytes = task.SerializeAsString();
  EXPECT_THAT(Unpack(joined).value(), ElementsAre("", bytes, "", bytes));
  for (size_t size = 2; size < packed.size(); ++size)
    EXPECT_TRUE(absl::IsDataLoss(Unpack(packed.substr(0, size)).status()))
        << size;
}

}  // namespace
}  // namespace drover
