// Parses a crontab schedule and computes its next time.
#pragma once

#include <bitset>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace drover::feeds {

class CronSchedule {
 public:
  // Accepts "MINUTE HOUR DAY MONTH WEEKDAY" as in crontab(5), with an optional
  // leading field of seconds, or a word such as "@daily". A schedule that never
  // matches is refused. An error's message is written to follow the setting's
  // name.
  static absl::StatusOr<CronSchedule> Parse(const std::string& text);

  // Returns the first matching time after `after`, in the time zone `zone`.
  //
  // Across a daylight-saving change, a schedule that matches every hour keeps
  // the same real interval. In any other schedule, a skipped time runs at the
  // moment of the change, and a repeated time runs only once.
  absl::Time Next(absl::Time after, const absl::TimeZone& zone) const;

  const std::string& text() const { return text_; }
  bool operator==(const CronSchedule&) const = default;

 private:
  using Values = std::bitset<60>;

  bool HasDay(absl::CivilDay day) const;
  // The first civil time, at or after `from`, that matches all the fields.
  std::optional<absl::CivilSecond> FirstFrom(absl::CivilSecond from) const;

  std::string text_;
  Values seconds_, minutes_, hours_, days_, months_, weekdays_;
  // True if neither DAY nor WEEKDAY begins with "*". As in cron, a date then
  // needs to match only one of the two.
  bool either_day_ = false;
};

}  // namespace drover::feeds
