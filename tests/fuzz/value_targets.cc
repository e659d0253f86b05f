// Fuzz targets for flag values, input lines and displayed text.

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/base/limits.h"
#include "client/base/quantities.h"
#include "client/base/text.h"
#include "client/cli/input/job_json.h"
#include "client/cli/input/lines.h"
#include "client/cli/input/values.h"
#include "client/cli/output/text.h"
#include "client/connection/address.h"
#include "server/process/launch/progress_line.h"
#include "tests/fuzz/targets.h"

namespace drover::fuzz {

// Reads the input as a duration, a size, a count, a time and an address.
void Values(std::string_view input) {
  const std::string text(input);
  const auto duration = ParseDuration(text);
  const auto flag = cli::ParseDuration("--flag", text);
  DROVER_PROMISE(duration.ok() == flag.ok());
  if (duration.ok()) {
    DROVER_PROMISE(*duration >= Duration(0) && *duration <= kMaxDuration);
    DROVER_PROMISE(*duration == *flag);
    DROVER_PROMISE(FromProto(ToProto(*duration)) == *duration);
    const Duration shown = ParseDuration(FormatDuration(*duration)).value();
    DROVER_PROMISE(shown <= *duration &&
                   *duration - shown <=
                       *duration / 10 + std::chrono::milliseconds(1));
  }
  if (const auto size = ParseSize(text); size.ok()) {
    DROVER_PROMISE(*size >= 0);
    // A larger one is rounded, as a double is.
    DROVER_PROMISE(*size > int64_t{1} << 53 ||
                   ParseSize(absl::StrCat(*size)).value() == *size);
    // 0 means no cap.
    DROVER_PROMISE((*size == 0) ==
                   (text.find_first_of("123456789") == std::string::npos));
  }
  if (const auto count = ParseCount(text, 1, kMaxSlots); count.ok())
    DROVER_PROMISE(*count >= 1 && *count <= kMaxSlots);

  const NamedZone zone{absl::FixedTimeZone(3600)};
  if (const auto time = cli::ParseTime("--flag", text, zone); time.ok()) {
    const absl::CivilYear year = absl::ToCivilYear(*time, absl::UTCTimeZone());
    DROVER_PROMISE(year.year() >= 1970 && year.year() <= 9999);
    DROVER_PROMISE(
        cli::ParseTime("--flag", absl::FormatTime(*time, zone.rules), zone)
            .value() == *time);
  }
  if (const auto address = client::Address::Parse(text); address.ok()) {
    const bool local = address->kind == client::Address::Kind::kUnix;
    DROVER_PROMISE(address->target.starts_with(local ? "unix:" : "dns:///"));
    // The target must have no character that is special in a URI.
    DROVER_PROMISE(address->target.find_first_of("?#@,; ") ==
                   std::string::npos);
    DROVER_PROMISE(!address->target.starts_with("unix://"));
  }
}

void ProgressLines(std::string_view input) {
  process::LatestLine whole;
  process::LatestLine bytewise;
  whole.Append(input);
  for (const char& byte : input) bytewise.Append({&byte, 1});
  const std::vector<std::string> lines = Pieces(input);
  DROVER_PROMISE(whole.line() == bytewise.line() &&
                 whole.line().has_value() == (lines.size() > 1));
  if (const auto& line = whole.line())
    DROVER_PROMISE(*line == lines[lines.size() - 2].substr(
                                0, process::kMaxProgressLineBytes));

  const process::ProgressReport report = process::ParseProgressLine(input);
  DROVER_PROMISE(input.find(report.note) != std::string_view::npos);
  if (const auto& percent = report.percent)
    DROVER_PROMISE(*percent >= 0 && *percent <= 100 && !std::signbit(*percent));
}

// Reads the input as `map` and `submit --file` do.
void InputLines(std::string_view input) {
  for (const auto separator :
       {cli::Separator::kNewline, cli::Separator::kNul}) {
    const auto split = [&](size_t step) {
      cli::LineSplitter splitter(separator);
      std::vector<cli::Line> lines;
      absl::Status status;
      for (size_t at = 0; at < input.size() && status.ok(); at += step)
        status = splitter.Append(input.substr(at, step), lines);
      if (status.ok()) status = splitter.Finish(lines);
      return std::pair(lines, status);
    };
    const auto whole = split(input.size());
    DROVER_PROMISE(whole == split(1));
    const std::vector<std::string> pieces =
        Pieces(input, static_cast<char>(separator));
    for (const cli::Line& line : whole.first) {
      DROVER_PROMISE(pieces.at(line.number - 1).find(line.text) !=
                     std::string::npos);
      DROVER_PROMISE(line.text.find('\0') == std::string::npos);
      if (separator == cli::Separator::kNul) continue;
      const auto job = cli::JobFileReader().Read(line);
      // What is not UTF-8 would make the whole request unreadable.
      DROVER_PROMISE(
          job.ok()
              ? v1::JobSpec().ParseFromString(job->SerializeAsString())
              : job.status().ToString().find("line ") != std::string::npos);
    }
  }
}

// The input's size picks the width.
void ShownText(std::string_view input) {
  const size_t width = 3 + input.size() % 20;
  const std::string cut = Printable(input, width);
  DROVER_PROMISE(cut.size() <= width && IsUtf8(cut) && Printable(cut) == cut);
  DROVER_PROMISE(cut == Printable(input) || cut.ends_with("..."));

  const std::string text = Printable(input);
  DROVER_PROMISE(IsUtf8(text) && Printable(text) == text);
  DROVER_PROMISE(cli::Width(cli::Clip(text, width)) <= width);
  const std::vector<std::string> lines = cli::Wrap(text, width);
  for (const std::string& line : lines)
    DROVER_PROMISE(IsUtf8(line) && cli::Width(line) <= width);
  DROVER_PROMISE(absl::StrReplaceAll(absl::StrJoin(lines, ""), {{" ", ""}}) ==
                 absl::StrReplaceAll(text, {{" ", ""}}));
  const std::string word = cli::ShellWord(input);
  DROVER_PROMISE(!word.empty() && Printable(word) == word);
}

}  // namespace drover::fuzz
