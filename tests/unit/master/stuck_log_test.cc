// Tests how the log groups stuck jobs by cause.

#include "server/master/core/stuck_log.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/log/log.h"

namespace drover {
namespace {

record::Change StuckOnFile(int64_t id, const std::string& file) {
  record::Change change;
  change.set_job_id(id);
  v1::HangCause& cause = *change.mutable_diagnosis()->mutable_hang_cause();
  cause.set_kind(v1::HangCause::FILE);
  cause.set_name(file);
  return change;
}

std::vector<std::string> LinesLoggedBy(const std::function<void()>& action) {
  ConfigureLog(LogFormat::kText, LogLevel::kWarn);
  while (!FlushLog()) continue;
  testing::internal::CaptureStderr();
  action();
  while (!FlushLog()) continue;
  return absl::StrSplit(testing::internal::GetCapturedStderr(), '\n',
                        absl::SkipEmpty());
}

TEST(StuckLog, LogsACausesFirstJobAndCountsTheRestForAnHour) {
  using testing::HasSubstr;
  const SteadyTime start;
  StuckLog log;
  const auto lines = LinesLoggedBy([&] {
    for (int id = 1; id <= 500; ++id) log.Add(StuckOnFile(id, "a"), start);
    EXPECT_EQ(log.flush_time(), start + std::chrono::minutes(1));
    log.Flush();
    EXPECT_FALSE(log.flush_time());
    log.Add(StuckOnFile(501, "a"), start + std::chrono::hours(2));
    log.Flush();
  });
  EXPECT_THAT(lines,
              testing::ElementsAre(
                  HasSubstr(R"(job stuck job=1 attempt=0 cause="the file a")"),
                  HasSubstr(R"(count=499 jobs="2 3 4 5 6 7 8 9 10 11" )"),
                  HasSubstr("job stuck job=501")));
}

TEST(StuckLog, AFullerDiagnosisIsLoggedOnlyIfItsCauseIsNew) {
  StuckLog log;
  const auto lines = LinesLoggedBy([&] {
    log.Add(StuckOnFile(1, "a"), {});
    for (const char* file : {"a", "b", "b"}) {
      record::Change fuller = StuckOnFile(1, file);
      fuller.set_hidden(true);
      log.Add(fuller, {});
    }
    log.Flush();
  });
  EXPECT_THAT(lines, testing::ElementsAre(testing::HasSubstr("job stuck"),
                                          testing::HasSubstr("cause found")));
}

TEST(StuckLog, ACauseThatIsForgottenLosesNoCount) {
  StuckLog log;
  const auto lines = LinesLoggedBy([&] {
    log.Add(StuckOnFile(1, "oldest"), {});
    log.Add(StuckOnFile(2, "oldest"), {});
    for (int id = 3; id < 1003; ++id)
      log.Add(StuckOnFile(id, absl::StrCat(id)), SteadyTime(Duration(id)));
  });
  ASSERT_EQ(lines.size(), 1002);
  EXPECT_THAT(lines[1000],
              testing::HasSubstr("more jobs stuck count=1 jobs=2"));
}

}  // namespace
}  // namespace drover
