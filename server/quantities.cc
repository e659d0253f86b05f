#include "server/quantities.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "server/model/limits.h"

namespace drover {

absl::StatusOr<Duration> ParseDuration(const std::string& text) {
  absl::Duration duration;
  if (!absl::ParseDuration(text, &duration) ||
      duration < absl::ZeroDuration() ||
      duration > absl::FromChrono(kMaxDuration)) {
    return absl::InvalidArgumentError(
        "must be a duration from 0 to 100 years, such as 500ms or 1h30m");
  }
  return absl::ToChronoMicroseconds(
      absl::Ceil(duration, absl::Microseconds(1)));
}

absl::StatusOr<int> ParseCount(const std::string& text, int least, int most) {
  int count = 0;
  if (absl::SimpleAtoi(text, &count) && count >= least && count <= most)
    return count;
  return absl::InvalidArgumentError(
      absl::StrCat("must be a whole number from ", least, " to ", most));
}

absl::StatusOr<int64_t> ParseSize(const std::string& text) {
  constexpr double kLargest = 1e18;
  const std::map<std::string, double> units = {
      {"", 1},         {"b", 1},       {"kb", 1e3},     {"mb", 1e6},
      {"gb", 1e9},     {"tb", 1e12},   {"kib", 0x1p10}, {"mib", 0x1p20},
      {"gib", 0x1p30}, {"tib", 0x1p40}};
  const size_t digits =
      std::min(text.find_first_not_of("0123456789."), text.size());
  const auto unit = units.find(
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(digits))));
  double count = 0;
  if (unit == units.end() ||
      !absl::SimpleAtod(text.substr(0, digits), &count) ||
      count * unit->second > kLargest) {
    return absl::InvalidArgumentError(
        R"(must be a number of bytes, or a size such as "10GiB")");
  }
  return static_cast<int64_t>(std::ceil(count * unit->second));
}

}  // namespace drover
