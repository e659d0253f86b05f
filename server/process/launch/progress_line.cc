#include "server/process/launch/progress_line.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

namespace drover::process {
namespace {

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

}  // namespace

void LatestLine::Append(std::string_view bytes) {
  while (true) {
    const size_t end = bytes.find('\n');
    const size_t room = kMaxProgressLineBytes - unfinished_.size();
    unfinished_ += bytes.substr(0, std::min(end, room));
    if (end == std::string_view::npos) return;
    line_ = std::exchange(unfinished_, {});
    bytes.remove_prefix(end + 1);
  }
}

ProgressReport ParseProgressLine(std::string_view line) {
  line = Trim(line);
  ProgressReport report;
  double percent = 0;
  const auto [end, error] =
      std::from_chars(line.data(), line.data() + line.size(), percent,
                      std::chars_format::fixed);
  const std::string_view rest = line.substr(end - line.data());
  if (error == std::errc() && rest.starts_with('%') && percent >= 0 &&
      percent <= 100) {
    report.percent = std::abs(percent);  // Turns -0 into 0.
    line = Trim(rest.substr(1));
  }
  report.note = line;
  return report;
}

}  // namespace drover::process
