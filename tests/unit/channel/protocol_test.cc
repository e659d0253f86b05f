#include "server/channel/protocol.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "google/protobuf/text_format.h"
#include "server/channel/channel.h"
#include "server/model/limits.h"

namespace drover {
namespace {

using testing::HasSubstr;

v1::WorkerMessage Parse(const std::string& text) {
  v1::WorkerMessage message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

std::string Verdict(v1::WorkerMessage message, bool is_first = false) {
  return CheckProtocol(message, is_first).ToString();
}

TEST(Protocol, HelloComesFirstAndOnlyThen) {
  const v1::WorkerMessage hello = Parse("hello { name: 'a' instance: 'b' }");
  EXPECT_EQ(Verdict(hello, /*is_first=*/true), "OK");
  EXPECT_EQ(Verdict({}), "OK");
  EXPECT_THAT(Verdict(hello), HasSubstr("hello must be"));
  EXPECT_THAT(Verdict({}, /*is_first=*/true), HasSubstr("hello must be"));
  EXPECT_THAT(Verdict(Parse("hello { instance: 'b' }"), true),
              HasSubstr("hello.name is empty"));
  EXPECT_THAT(Verdict(Parse("hello { name: 'a' }"), true),
              HasSubstr("hello.instance is empty"));
}

TEST(Protocol, BreachIsNamed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"offer { tasks: '' }", "offer.tasks is empty"},
      {R"(offer { labels { key: '\n' } })", "offer.labels"},
      {"credit { running: -1 }", "credit.running"},
      {"credit { ahead: 65537 }", "credit.ahead"},
      {"output { data: 'x' }", "output.stream"},
      {"output { stream: STDOUT }", "output.data"},
      {"output { stream: STDOUT data: 'x' offset: -1 }", "output.offset"},
      {"output { stream: STDERR data: 'x' offset: 9223372036854775807 }",
       "output.offset"},
      {"reports {}", "kind 0"},
      {"reports { kind: 99 }", "kind 99"},
      {"reports { kind: PROGRESS progress { fraction: 1.5 } }", "fraction"},
      {"reports { kind: PROGRESS progress { fraction: nan } }", "fraction"},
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
    EXPECT_THAT(Verdict(Parse(text)), HasSubstr(complaint)) << text;
}

TEST(Protocol, DataMayReachItsLimitAndNotPassIt) {
  v1::WorkerMessage message = Parse(
      "output { stream: STDOUT } reports { kind: ENDED } reports { kind: STUCK "
      "}");
  std::string& output = *message.mutable_output(0)->mutable_data();
  std::string& payload =
      *message.mutable_reports(0)->mutable_result()->mutable_payload();
  output.resize(kMaxOutputChunkBytes);
  payload.resize(kMaxResultBytes);
  EXPECT_EQ(Verdict(message), "OK");
  message.mutable_reports(1)
      ->mutable_diagnosis()
      ->mutable_last_stdout()
      ->resize(kMaxDiagnosisBytes);
  EXPECT_THAT(Verdict(message), HasSubstr("a diagnosis is over"));
  payload += 'x';
  EXPECT_THAT(Verdict(message), HasSubstr("result.payload is over"));
  output += 'x';
  EXPECT_THAT(Verdict(message), HasSubstr("output.data"));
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
