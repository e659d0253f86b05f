#include "server/channel/protocol.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "client/base/limits.h"
#include "google/protobuf/text_format.h"
#include "server/channel/channel.h"

namespace drover {
namespace {

using testing::HasSubstr;

v1::WorkerMessage Parse(const std::string& text) {
  v1::WorkerMessage message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

std::string CheckedStatus(v1::WorkerMessage message, bool is_first = false) {
  return CheckProtocol(message, is_first).ToString();
}

TEST(Protocol, HelloComesFirstAndOnlyThen) {
  const v1::WorkerMessage hello = Parse("hello { name: 'a' instance: 'b' }");
  EXPECT_EQ(CheckedStatus(hello, /*is_first=*/true), "OK");
  EXPECT_EQ(CheckedStatus({}), "OK");
  EXPECT_THAT(CheckedStatus(hello), HasSubstr("hello must be"));
  EXPECT_THAT(CheckedStatus({}, /*is_first=*/true), HasSubstr("hello must be"));
  EXPECT_THAT(CheckedStatus(Parse("hello { instance: 'b' }"), true),
              HasSubstr("hello.name is empty"));
  EXPECT_THAT(CheckedStatus(Parse("hello { name: 'a' }"), true),
              HasSubstr("hello.instance is empty"));
  EXPECT_THAT(CheckedStatus(
                  Parse("hello { name: 'a' instance: 'b' takeover: 9 }"), true),
              HasSubstr("hello.takeover"));
}

TEST(Protocol, BreachIsNamed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"offer { tasks: '' }", "offer.tasks is empty"},
      {R"(offer { labels { key: '\n' } })", "offer.labels"},
      {"credit { running: -1 }", "credit.running"},
      {"offer { memory_bytes: -1 }", "offer.memory_bytes"},
      {"offer { gpus: 1025 }", "offer.gpus"},
      {"offer { handlers: '' }", "offer.handlers is empty"},
      {"credit { gpus_elsewhere: -1 }", "credit.gpus_elsewhere"},
      {"credit { ahead: 65537 }", "credit.ahead"},
      {"credit { slots: -1 }", "credit.slots"},
      {"credit { max_limbo: 131073 }", "credit.max_limbo"},
      {"reports { kind: DIAGNOSED diagnosis { quiet_for { seconds: -1 } } }",
       "diagnosis.quiet_for"},
      {"output { data: 'x' }", "output.stream"},
      {"output { stream: STDOUT }", "output.data"},
      {"output { stream: STDOUT data: 'x' offset: -1 }", "output.offset"},
      {"output { stream: STDERR data: 'x' offset: 9223372036854775807 }",
       "output.offset"},
      {"reports {}", "kind 0"},
      {"reports { kind: 99 }", "kind 99"},
      {"reports { kind: ENDED result { failure {} } }", "no reason"},
      {"reports { kind: ENDED result { run_time { seconds: -1 } } }",
       "result.run_time"},
      {"reports { kind: STUCK diagnosis { quiet_for { seconds: -1 } } }",
       "diagnosis.quiet_for"},
      {"reports { kind: STUCK diagnosis { create_time { nanos: -1 } } }",
       "diagnosis.create_time"},
      {"findings { diagnosis { running_for { nanos: -1 } } }",
       "diagnosis.running_for"},
  };
  for (const auto& [text, complaint] : cases)
    EXPECT_THAT(CheckedStatus(Parse(text)), HasSubstr(complaint)) << text;
}

TEST(Protocol, OutputMayReachItsLimitAndNotPassIt) {
  v1::WorkerMessage message = Parse("output { stream: STDOUT }");
  std::string& output = *message.mutable_output(0)->mutable_data();
  output.resize(kMaxOutputChunkBytes);
  EXPECT_EQ(CheckedStatus(message), "OK");
  output += 'x';
  EXPECT_THAT(CheckedStatus(message), HasSubstr("output.data"));
}

TEST(Protocol, ResultOverItsLimitFailsOnlyItsJob) {
  v1::WorkerMessage message =
      Parse("reports { kind: ENDED } reports { kind: ENDED }");
  for (int extra = 0; extra < 2; ++extra) {
    message.mutable_reports(extra)->mutable_result()->set_payload(
        std::string(kMaxResultBytes + extra, 'x'));
  }
  ASSERT_EQ(CheckProtocol(message, /*is_first=*/false), absl::OkStatus());
  EXPECT_FALSE(message.reports(0).result().has_failure());
  EXPECT_EQ(message.reports(0).result().payload().size(), kMaxResultBytes);
  EXPECT_THAT(message.reports(1).result().failure().message(),
              HasSubstr("1048577 bytes"));
  EXPECT_EQ(message.reports(1).result().payload(), "");
}

TEST(Protocol, DiagnosisOverItsLimitIsCutAndMarked) {
  v1::WorkerMessage message =
      Parse("reports { kind: STUCK diagnosis { summary: 'it hangs' } }");
  v1::Diagnosis& diagnosis = *message.mutable_reports(0)->mutable_diagnosis();
  ApplyJobLimits(message);
  EXPECT_FALSE(diagnosis.truncated());
  diagnosis.set_last_stdout(std::string(kMaxDiagnosisBytes, 'x') + "end");
  for (int i = 0; i < 1000; ++i)
    diagnosis.add_processes()->set_name(std::string(1000, 'x'));
  ASSERT_EQ(CheckProtocol(message, /*is_first=*/false), absl::OkStatus());
  EXPECT_TRUE(diagnosis.truncated());
  EXPECT_LE(diagnosis.ByteSizeLong(), kMaxDiagnosisBytes);
  EXPECT_EQ(diagnosis.summary(), "it hangs");
  EXPECT_TRUE(diagnosis.last_stdout().ends_with("end"));
  EXPECT_GT(diagnosis.processes_size(), 0);
}

TEST(Protocol, ChainAndCauseCountTowardsADiagnosisLimit) {
  v1::WorkerMessage message = Parse("reports { kind: DIAGNOSED }");
  v1::Diagnosis& diagnosis = *message.mutable_reports(0)->mutable_diagnosis();
  diagnosis.mutable_hang_cause()->set_name(std::string(kMiB, 'x'));
  for (int i = 0; i < 1000; ++i)
    diagnosis.add_chain()->set_command_line(std::string(1000, 'x'));
  ASSERT_EQ(CheckProtocol(message, /*is_first=*/false), absl::OkStatus());
  EXPECT_LE(diagnosis.ByteSizeLong(), kMaxDiagnosisBytes);
  EXPECT_GT(diagnosis.chain_size(), 0);
}

TEST(Protocol, SuspectThatIsNoValidNameIsDropped) {
  v1::WorkerMessage message = Parse(
      R"(reports { kind: STUCK suspect: 'file:/a\n' }
         reports { kind: RETURNED suspect: 'file:/a' })");
  ASSERT_EQ(CheckProtocol(message, /*is_first=*/false), absl::OkStatus());
  EXPECT_EQ(message.reports(0).suspect(), "");
  EXPECT_EQ(message.reports(1).suspect(), "file:/a");
}

TEST(Protocol, FractionIsBroughtWithinItsRange) {
  v1::WorkerMessage message = Parse(
      "reports { kind: PROGRESS progress { fraction: 1.5 } }"
      "reports { kind: PROGRESS progress { fraction: nan } }");
  ASSERT_EQ(CheckProtocol(message, /*is_first=*/false), absl::OkStatus());
  EXPECT_EQ(message.reports(0).progress().fraction(), 1);
  EXPECT_EQ(message.reports(1).progress().fraction(), 0);
}

TEST(Protocol, LongTextIsCutRatherThanRefused) {
  const std::string text = "'" + std::string(10'000, 'x') + "'";
  v1::WorkerMessage message = Parse(
      "reports { kind: ENDED result { failure { reason: SIGNAL message: " +
      text +
      " } } }"
      "reports { kind: PROGRESS progress { note: " +
      text + " } }");
  ASSERT_EQ(CheckProtocol(message, /*is_first=*/false), absl::OkStatus());
  EXPECT_EQ(message.reports(0).result().failure().message().size(),
            kMaxFailureMessageBytes);
  EXPECT_EQ(message.reports(1).progress().note().size(), kMaxProgressNoteBytes);
}

}  // namespace
}  // namespace drover
