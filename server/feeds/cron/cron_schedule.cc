#include "server/feeds/cron/cron_schedule.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/base/status_macros.h"

namespace drover::feeds {
namespace {

struct CronField {
  const char* name;
  int least;
  int most;
  // Names for the values, in order from `least`, separated by spaces.
  const char* words = "";
};

constexpr CronField kSecondField{"second", 0, 59};
constexpr CronField kMinuteField{"minute", 0, 59};
constexpr CronField kHourField{"hour", 0, 23};
constexpr CronField kDayField{"day", 1, 31};
constexpr CronField kMonthField{
    "month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"};
constexpr CronField kWeekdayField{"weekday", 0, 7,
                                  "sun mon tue wed thu fri sat"};
constexpr int kSundayAsSeven = 7;

absl::StatusOr<int> ParseValue(const CronField& field,
                               const std::string& text) {
  const std::vector<std::string> words =
      absl::StrSplit(field.words, ' ', absl::SkipEmpty());
  if (const auto word = std::ranges::find(words, text); word != words.end()) {
    return field.least + static_cast<int>(word - words.begin());
  }
  int value = 0;
  if (std::ranges::all_of(text, absl::ascii_isdigit) &&
      absl::SimpleAtoi(text, &value) && value >= field.least &&
      value <= field.most) {
    return value;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("has the ", field.name, " \"", text,
                   "\", which must be from ", field.least, " to ", field.most,
                   words.empty() ? "" : ", or a name such as " + words[1]));
}

// Parses "*", "A" or "A-B", with an optional "/STEP", and sets those values.
absl::Status AddRange(const CronField& field, const std::string& text,
                      std::bitset<60>& values) {
  const std::vector<std::string> parts =
      absl::StrSplit(text, absl::MaxSplits('/', 1));
  const std::vector<std::string> ends =
      absl::StrSplit(parts[0], absl::MaxSplits('-', 1));
  int first = field.least;
  int last = field.most;
  int step = 1;
  if (parts[0] != "*") {
    DROVER_ASSIGN_OR_RETURN(first, ParseValue(field, ends.front()));
    // "A/STEP" runs from A to the end of the field.
    if (ends.size() == 2 || parts.size() == 1) {
      DROVER_ASSIGN_OR_RETURN(last, ParseValue(field, ends.back()));
    }
  }
  // Sunday may end a range, as in "fri-sun".
  if (&field == &kWeekdayField && first > 0 && last == 0) last = kSundayAsSeven;
  if (last < first) {
    return absl::InvalidArgumentError(absl::StrCat(
        "has the range \"", parts[0], "\", which runs backwards; list two"));
  }
  if (parts.size() == 2) {
    const std::string name = absl::StrCat(field.name, " step");
    DROVER_ASSIGN_OR_RETURN(
        step,
        ParseValue({name.c_str(), 1, field.most - field.least + 1}, parts[1]));
  }
  for (int value = first; value <= last; value += step) values.set(value);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> SplitFields(const std::string& text) {
  const std::map<std::string, std::string> shorthands = {
      {"@hourly", "0 * * * *"},   {"@daily", "0 0 * * *"},
      {"@midnight", "0 0 * * *"}, {"@weekly", "0 0 * * 0"},
      {"@monthly", "0 0 1 * *"},  {"@yearly", "0 0 1 1 *"},
      {"@annually", "0 0 1 1 *"}};
  if (!std::ranges::all_of(text, absl::ascii_isascii)) {
    return absl::InvalidArgumentError(
        "has a character that is not ASCII, such as a no-break space");
  }
  std::string line = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (shorthands.contains(line)) line = shorthands.at(line);
  std::vector<std::string> fields =
      absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
  if (fields.size() == 5) fields.insert(fields.begin(), "0");
  if (fields.size() == 6) return fields;
  return absl::InvalidArgumentError(
      "must be \"MINUTE HOUR DAY MONTH WEEKDAY\", such as \"30 2 * * "
      "mon-fri\", or one of @hourly, @daily, @weekly, @monthly and @yearly");
}

}  // namespace

absl::StatusOr<CronSchedule> CronSchedule::Parse(const std::string& text) {
  DROVER_ASSIGN_OR_RETURN(const std::vector<std::string> texts,
                          SplitFields(text));
  CronSchedule schedule;
  const std::array<std::pair<const CronField*, Values*>, 6> fields = {
      {{&kSecondField, &schedule.seconds_},
       {&kMinuteField, &schedule.minutes_},
       {&kHourField, &schedule.hours_},
       {&kDayField, &schedule.days_},
       {&kMonthField, &schedule.months_},
       {&kWeekdayField, &schedule.weekdays_}}};
  for (size_t i = 0; i < fields.size(); ++i) {
    for (const absl::string_view range : absl::StrSplit(texts[i], ',')) {
      DROVER_RETURN_IF_ERROR(
          AddRange(*fields[i].first, std::string(range), *fields[i].second));
    }
  }
  if (schedule.weekdays_[kSundayAsSeven]) schedule.weekdays_.set(0);
  const std::string& day = texts[3];
  const std::string& weekday = texts[5];
  schedule.either_day_ = !day.starts_with('*') && !weekday.starts_with('*');
  schedule.text_ = text;
  if (schedule.FirstFrom(absl::CivilSecond())) return schedule;
  return absl::InvalidArgumentError("never comes: its months have no such day");
}

bool CronSchedule::HasDay(absl::CivilDay day) const {
  // Abseil's weeks begin on Monday.
  const bool weekday =
      weekdays_[(static_cast<int>(absl::GetWeekday(day)) + 1) % 7];
  return either_day_ ? days_[day.day()] || weekday
                     : days_[day.day()] && weekday;
}

std::optional<absl::CivilSecond> CronSchedule::FirstFrom(
    absl::CivilSecond from) const {
  // The rarest possible match is February 29 on a given weekday.
  constexpr int kLongestGapYears = 40;
  for (absl::CivilSecond time = from;
       time.year() <= from.year() + kLongestGapYears;) {
    if (!months_[time.month()]) {
      time = absl::CivilMonth(time) + 1;
    } else if (!HasDay(absl::CivilDay(time))) {
      time = absl::CivilDay(time) + 1;
    } else if (!hours_[time.hour()]) {
      time = absl::CivilHour(time) + 1;
    } else if (!minutes_[time.minute()]) {
      time = absl::CivilMinute(time) + 1;
    } else if (!seconds_[time.second()]) {
      ++time;
    } else {
      return time;
    }
  }
  return std::nullopt;
}

absl::Time CronSchedule::Next(absl::Time after,
                              const absl::TimeZone& zone) const {
  constexpr size_t kHoursADay = 24;
  if (hours_.count() < kHoursADay) {
    for (absl::CivilSecond civil = zone.At(after).cs;;) {
      civil = FirstFrom(civil + 1).value();
      const absl::TimeZone::TimeInfo info = zone.At(civil);
      const absl::Time time = info.kind == info.SKIPPED ? info.trans : info.pre;
      if (time > after) return time;
    }
  }
  // The schedule matches every hour. Search one period of constant UTC offset
  // at a time, because within one, civil time advances in step with real time.
  absl::Time from = absl::FromUnixSeconds(absl::ToUnixSeconds(after) + 1);
  while (true) {
    const absl::CivilSecond civil = zone.At(from).cs;
    const absl::Time time =
        from + absl::Seconds(FirstFrom(civil).value() - civil);
    absl::TimeZone::CivilTransition change;
    if (!zone.NextTransition(from, &change)) return time;
    from = zone.At(change.to).trans;
    if (time < from) return time;
  }
}

}  // namespace drover::feeds
