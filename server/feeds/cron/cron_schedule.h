// The times that a line of a crontab names.
#pragma once

#include <bitset>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace drover::feeds {

class CronSchedule {
 public:
  // "MINUTE HOUR DAY MONTH WEEKDAY" as in crontab(5), perhaps after a field of
  // seconds, or a word such as "@daily". One that never comes is refused. An
  // error's message follows the name of the setting.
  static absl::StatusOr<CronSchedule> Parse(const std::string& text);

  // The first time that is later than `after`, on the clocks of `zone`.
  //
  // Where those clocks are changed, a schedule for every hour keeps its pace.
  // Any other comes once: a time that is skipped comes with the change, and one
  // that is repeated comes the first time.
  absl::Time Next(absl::Time after, const absl::TimeZone& zone) const;

  const std::string& text() const { return text_; }
  bool operator==(const CronSchedule&) const = default;

 private:
  using Values = std::bitset<60>;

  bool HasDay(absl::CivilDay day) const;
  // The first reading of a clock, from this one on, that the fields allow.
  std::optional<absl::CivilSecond> FirstFrom(absl::CivilSecond from) const;

  std::string text_;
  Values seconds_, minutes_, hours_, days_, months_, weekdays_;
  // Neither field of days begins with "*", so one of them is enough.
  bool either_day_ = false;
};

}  // namespace drover::feeds
