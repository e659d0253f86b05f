// Tests the parsing of cron schedules, their run times, and the feed that
// submits their jobs.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <random>

#include "absl/strings/str_cat.h"
#include "server/feeds/cron/cron_feed.h"
#include "server/store/memory/memory_store.h"
#include "tests/borrowed_store.h"

namespace drover::feeds {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr char kFormat[] = "%Y-%m-%d %H:%M:%S%Ez";

absl::Time TimeAt(const std::string& text) {
  absl::Time time;
  EXPECT_TRUE(absl::ParseTime(kFormat, text, &time, nullptr)) << text;
  return time;
}

absl::TimeZone Zone(const std::string& name) {
  absl::TimeZone zone;
  EXPECT_TRUE(absl::LoadTimeZone(name, &zone)) << name;
  return zone;
}

// Returns the next three run times, as "MM-DD HH:MM+HH".
std::vector<std::string> Runs(const std::string& text, const std::string& after,
                              const std::string& zone = "Europe/Berlin") {
  const CronSchedule schedule = CronSchedule::Parse(text).value();
  std::vector<std::string> runs;
  for (absl::Time time = TimeAt(after); runs.size() < 3;) {
    time = schedule.Next(time, Zone(zone));
    runs.push_back(absl::FormatTime("%m-%d %H:%M%:::z", time, Zone(zone)));
  }
  return runs;
}

TEST(CronSchedule, ReadsWhatACrontabHas) {
  const std::string monday = "2024-01-01 00:00:00+01:00";
  EXPECT_THAT(
      Runs("*/25 * * * *", monday),
      ElementsAre("01-01 00:25+01", "01-01 00:50+01", "01-01 01:00+01"));
  EXPECT_THAT(
      Runs(" 05\t9-17/8,20 * * *", monday),
      ElementsAre("01-01 09:05+01", "01-01 17:05+01", "01-01 20:05+01"));
  EXPECT_THAT(
      Runs("0 0 * FEB sat-Sun", monday),
      ElementsAre("02-03 00:00+01", "02-04 00:00+01", "02-10 00:00+01"));
  EXPECT_EQ(Runs("0 0 * * 7", monday), Runs("@weekly", monday));
  EXPECT_EQ(Runs("0 0 0 1 * *", monday), Runs("@monthly", monday));
  EXPECT_THAT(
      Runs("0 0 31 * *", monday),
      ElementsAre("01-31 00:00+01", "03-31 00:00+01", "05-31 00:00+02"));
}

TEST(CronSchedule, EitherDayIsEnoughUnlessOneBeginsWithAStar) {
  const std::string monday = "2024-01-01 00:00:00+01:00";
  EXPECT_THAT(
      Runs("0 0 6 * fri", monday),
      ElementsAre("01-05 00:00+01", "01-06 00:00+01", "01-12 00:00+01"));
  EXPECT_THAT(
      Runs("0 0 */2 * fri", monday),
      ElementsAre("01-05 00:00+01", "01-19 00:00+01", "02-09 00:00+01"));
}

TEST(CronSchedule, LeapDayIsFoundPastACentury) {
  EXPECT_EQ(CronSchedule::Parse("0 0 29 2 *")
                ->Next(TimeAt("2096-03-01 00:00:00Z"), absl::UTCTimeZone()),
            TimeAt("2104-02-29 00:00:00Z"));
}

TEST(CronSchedule, TimesInTheMissingHourComeOnceAsItEnds) {
  const std::string eve = "2024-03-31 01:00:00+01:00";
  EXPECT_THAT(
      Runs("15,45 2 * * *", eve),
      ElementsAre("03-31 03:00+02", "04-01 02:15+02", "04-01 02:45+02"));
  EXPECT_THAT(
      Runs("0 2,3 * * *", eve),
      ElementsAre("03-31 03:00+02", "04-01 02:00+02", "04-01 03:00+02"));
  EXPECT_THAT(
      Runs("@daily", "2024-09-07 12:00:00-04:00", "America/Santiago"),
      ElementsAre("09-08 01:00-03", "09-09 00:00-03", "09-10 00:00-03"));
}

TEST(CronSchedule, TimeInTheRepeatedHourComesOnlyTheFirstTime) {
  EXPECT_THAT(
      Runs("30 2 * * *", "2024-10-27 00:00:00+02:00"),
      ElementsAre("10-27 02:30+02", "10-28 02:30+01", "10-29 02:30+01"));
  EXPECT_EQ(Runs("30 2 * * *", "2024-10-27 02:10:00+01:00")[0],
            "10-28 02:30+01");
}

TEST(CronSchedule, OneForEveryHourKeepsItsPace) {
  EXPECT_THAT(
      Runs("30 * * * *", "2024-03-31 01:00:00+01:00"),
      ElementsAre("03-31 01:30+01", "03-31 03:30+02", "03-31 04:30+02"));
  EXPECT_THAT(
      Runs("30 * * * *", "2024-10-27 02:00:00+02:00"),
      ElementsAre("10-27 02:30+02", "10-27 02:30+01", "10-27 03:30+01"));
}

// Goes through each minute around changes of the UTC offset, and applies the
// rules as the manual states them.
TEST(CronSchedule, AgreesWithAWalkThroughEachMinute) {
  std::mt19937 random(1);
  for (const char* name : {"Europe/Berlin", "America/Santiago",
                           "Australia/Lord_Howe", "Pacific/Apia"}) {
    const absl::TimeZone zone = Zone(name);
    absl::Time change = TimeAt("2011-01-01 00:00:00Z");
    for (int round = 0; round < 8; ++round) {
      absl::TimeZone::CivilTransition transition;
      ASSERT_TRUE(zone.NextTransition(change, &transition));
      change = zone.At(transition.to).trans;
      const int minute = static_cast<int>(random() % 4 * 15);
      const int hour =
          (transition.from - static_cast<int>(random() % 3600)).hour();
      for (const bool hourly : {false, true}) {
        const auto schedule = CronSchedule::Parse(absl::StrCat(
            minute, " ", hourly ? "*" : absl::StrCat(hour), " * * *"));
        const auto named = [&](absl::CivilMinute reading) {
          return reading.minute() == minute &&
                 (hourly || reading.hour() == hour);
        };
        absl::Time time = change - absl::Hours(3);
        absl::Time next = schedule->Next(time, zone);
        absl::CivilMinute latest(zone.At(time).cs);
        while ((time += absl::Minutes(1)) < change + absl::Hours(26)) {
          const absl::CivilMinute reading(zone.At(time).cs);
          bool due = hourly && named(reading);
          while (!hourly && latest < reading) due |= named(++latest);
          ASSERT_EQ(time == next, due)
              << schedule->text() << " in " << name << " at " << time;
          if (due) next = schedule->Next(time, zone);
        }
      }
    }
  }
}

TEST(CronSchedule, MistakesAreNamed) {
  const std::pair<const char*, const char*> mistakes[] = {
      {"", "MINUTE HOUR"},
      {"* * * *", "MINUTE HOUR"},
      {"@reboot", "@hourly"},
      {"0\u00a02 * * *", "no-break space"},
      {"60 * * * *", "minute \"60\""},
      {"* 24 * * *", "hour \"24\""},
      {"* * 0 * *", "day \"0\""},
      {"* * * * monday", "such as mon"},
      {"1,,2 * * * *", "minute \"\""},
      {"+1 * * * *", "minute \"+1\""},
      {"*/0 * * * *", "minute step"},
      {"*/90 * * * *", "from 1 to 60"},
      {"* 22-2 * * *", "backwards"},
      {"0 0 30 2 *", "never"},
      {"0 2 * * * backup.sh", "weekday \"backup.sh\""}};
  for (const auto& [text, message] : mistakes) {
    EXPECT_THAT(std::string(CronSchedule::Parse(text).status().message()),
                HasSubstr(message));
  }
}

// A real master without workers, so a job waits until it is cancelled.
class CronFeedTest : public testing::Test {
 protected:
  CronFeedTest() { Restart(); }

  void Restart() {
    master_.reset();
    master_ = Master::Start(Borrow(*store_), {}, {}).value();
    feed_.emplace("nightly", options_, BlockingMasterClient(*master_));
  }

  // Advances the feed to `time`, and returns whether it submitted a job.
  bool FiresAt(const std::string& time) {
    EXPECT_EQ(feed_->Advance(TimeAt("2024-" + time + ":00Z")),
              absl::OkStatus());
    if (!BlockingMasterClient(*master_).Get(last_ + 1).ok()) return false;
    ++last_;
    EXPECT_FALSE(BlockingMasterClient(*master_).Get(last_ + 1).ok());
    return true;
  }

  void EndLastRun() {
    v1::CancelRequest request;
    request.add_job_ids(last_.value());
    std::promise<bool> cancelled;
    master_->Cancel(
        request, [&](const auto& reply) { cancelled.set_value(reply.ok()); });
    EXPECT_TRUE(cancelled.get_future().get());
  }

  CronOptions options_{.schedule = CronSchedule::Parse("0 2 * * *").value(),
                       .zone = {absl::UTCTimeZone()},
                       .task = "noop"};
  std::unique_ptr<Store> store_ = MakeMemoryStore();
  std::unique_ptr<Master> master_;
  std::optional<CronFeed> feed_;
  JobId last_;
};

TEST_F(CronFeedTest, EachTimeFiresOnceAcrossRestarts) {
  EXPECT_FALSE(FiresAt("01-01 12:00"));
  EXPECT_FALSE(FiresAt("01-02 01:59"));
  EXPECT_TRUE(FiresAt("01-02 02:00"));
  EndLastRun();
  Restart();
  EXPECT_FALSE(FiresAt("01-02 02:00"));
  EXPECT_TRUE(FiresAt("01-03 02:00"));
}

TEST_F(CronFeedTest, DowntimeIsMadeUpForWithOneRun) {
  EXPECT_FALSE(FiresAt("01-01 12:00"));
  Restart();
  EXPECT_TRUE(FiresAt("01-09 12:00"));
  EndLastRun();
  EXPECT_FALSE(FiresAt("01-09 12:01"));
}

TEST_F(CronFeedTest, WithoutCatchUpNeitherDowntimeNorSuspensionIs) {
  options_.catch_up = false;
  Restart();
  EXPECT_FALSE(FiresAt("01-01 12:00"));
  Restart();
  EXPECT_FALSE(FiresAt("01-09 12:00"));
  EXPECT_FALSE(FiresAt("01-11 12:00"));
  EXPECT_TRUE(FiresAt("01-13 02:00"));
}

TEST_F(CronFeedTest, RunIsSkippedForGoodWhileTheLastHasNotEnded) {
  EXPECT_FALSE(FiresAt("01-01 12:00"));
  EXPECT_TRUE(FiresAt("01-02 02:00"));
  Restart();
  EXPECT_FALSE(FiresAt("01-03 02:00"));
  EXPECT_THAT(feed_->status().problem(), HasSubstr("job 1 had not ended"));
  EndLastRun();
  EXPECT_FALSE(FiresAt("01-03 02:01"));
  EXPECT_TRUE(FiresAt("01-04 02:00"));
  EXPECT_EQ(feed_->status().problem(), "");
}

TEST_F(CronFeedTest, ChangedScheduleBeginsNow) {
  EXPECT_FALSE(FiresAt("01-01 12:00"));
  options_.schedule = CronSchedule::Parse("0 13 * * *").value();
  Restart();
  EXPECT_FALSE(FiresAt("01-01 14:00"));
  EXPECT_TRUE(FiresAt("01-02 13:00"));
}

TEST_F(CronFeedTest, ClockSetBackALittleRepeatsNothingAndALotIsFollowed) {
  EXPECT_FALSE(FiresAt("06-01 12:00"));
  EXPECT_TRUE(FiresAt("06-02 02:00"));
  EndLastRun();
  EXPECT_FALSE(FiresAt("06-02 01:00"));
  EXPECT_FALSE(FiresAt("06-02 02:00"));
  EXPECT_FALSE(FiresAt("01-01 12:00"));
  EXPECT_TRUE(FiresAt("01-02 02:00"));
}

}  // namespace
}  // namespace drover::feeds
