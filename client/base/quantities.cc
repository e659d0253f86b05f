#include "client/base/quantities.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "client/base/limits.h"

namespace drover {
namespace {

// Converts one number and its unit, which is one of Abseil's or a name below.
std::optional<absl::Duration> AmountOf(absl::string_view number,
                                       absl::string_view unit) {
  constexpr std::array<std::pair<const char*, int>, 5> kSecondsIn = {
      {{" sec secs second seconds ", 1},
       {" min mins minute minutes ", 60},
       {" hr hrs hour hours ", 3600},
       {" d day days ", 24 * 3600},
       {" w week weeks ", 7 * 24 * 3600}}};
  absl::Duration amount;
  if (number.empty()) return std::nullopt;
  if (absl::ParseDuration(absl::StrCat(number, unit), &amount)) return amount;
  for (const auto& [names, seconds] : kSecondsIn) {
    if (absl::StrContains(names, absl::StrCat(" ", unit, " ")) &&
        absl::ParseDuration(absl::StrCat(number, "s"), &amount)) {
      return amount * seconds;
    }
  }
  return std::nullopt;
}

// Adds up the terms of a text such as "1h 30m". A lone number means seconds.
std::optional<absl::Duration> SumOfAmounts(absl::string_view text) {
  constexpr char kNumber[] = "0123456789.";
  const auto take = [&text](size_t length) {
    const absl::string_view taken = text.substr(0, length);
    text.remove_prefix(taken.size());
    return absl::StripAsciiWhitespace(taken);
  };
  if (text.find_first_not_of(kNumber) == text.npos) return AmountOf(text, "s");
  absl::Duration sum;
  while (!text.empty()) {
    const absl::string_view number = take(text.find_first_not_of(kNumber));
    const absl::string_view unit = take(text.find_first_of(kNumber));
    const std::optional<absl::Duration> amount = AmountOf(number, unit);
    if (!amount || unit.empty()) return std::nullopt;
    sum += *amount;
  }
  return sum;
}

}  // namespace

absl::StatusOr<std::chrono::microseconds> ParseDuration(
    const std::string& text) {
  const std::optional<absl::Duration> duration =
      SumOfAmounts(absl::StripPrefix(absl::StripAsciiWhitespace(text), "+"));
  if (!duration || *duration > absl::FromChrono(kMaxDuration)) {
    return absl::InvalidArgumentError(
        "must be a duration from 0 to 100 years, such as 500ms, 1h30m or 7d");
  }
  return absl::ToChronoMicroseconds(
      absl::Ceil(*duration, absl::Microseconds(1)));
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
      {"", 1},        {"b", 1},        {"kb", 1e3},  {"k", 0x1p10},
      {"ki", 0x1p10}, {"kib", 0x1p10}, {"mb", 1e6},  {"m", 0x1p20},
      {"mi", 0x1p20}, {"mib", 0x1p20}, {"gb", 1e9},  {"g", 0x1p30},
      {"gi", 0x1p30}, {"gib", 0x1p30}, {"tb", 1e12}, {"t", 0x1p40},
      {"ti", 0x1p40}, {"tib", 0x1p40}};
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

absl::StatusOr<int64_t> ParseMemory(const std::string& text) {
  constexpr int64_t kLeast = 1'000'000;
  const absl::StatusOr<int64_t> bytes = ParseSize(text);
  if (bytes.ok() && (*bytes == 0 || *bytes >= kLeast)) return *bytes;
  return absl::InvalidArgumentError(
      "must be a size with a unit, such as 512M or 1.5G, and at least 1M");
}

absl::StatusOr<double> ParseCpus(const std::string& text) {
  constexpr double kFewest = 0.01;
  absl::string_view number = text;
  const double parts = absl::ConsumeSuffix(&number, "m") ? 1000 : 1;
  double count = 0;
  if (absl::SimpleAtod(number, &count) && count / parts >= kFewest &&
      count / parts <= kMaxSlots) {
    return count / parts;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("must be a number from ", kFewest, " to ", kMaxSlots));
}

std::string FormatSize(int64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  const std::string digits = absl::StrFormat("%.1f", amount);
  return absl::StrCat(absl::StripSuffix(digits, ".0"), " ", kUnits[unit]);
}

std::string FormatCpus(int64_t millicpus) {
  return absl::StrFormat("%.12g", static_cast<double>(millicpus) / 1000);
}

}  // namespace drover
