#include "client/cli/output/repeats.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace drover::cli {
namespace {

constexpr size_t kLongestCycle = 4;
constexpr size_t kFewestRepeats = 3;
// Folding lines that differ hides something, so it takes more of them.
constexpr size_t kFewestSimilarRepeats = 6;
constexpr ptrdiff_t kMaxOutputLines = 15;

// A cycle of `period` lines that comes `times` times in a row.
struct Repeat {
  size_t lines() const { return period * times; }

  size_t period = 1;
  size_t times = 1;
};

// Returns the repeat at `start` that covers the most lines. If no cycle comes
// `fewest` times, that is the one line, once.
Repeat LongestRepeat(const Lines& lines, size_t start, size_t fewest) {
  Repeat longest;
  for (size_t period = 1; period <= kLongestCycle; ++period) {
    size_t end = start + period;
    while (end < lines.size() && lines[end] == lines[end - period]) ++end;
    const Repeat repeat{.period = period, .times = (end - start) / period};
    if (repeat.times >= fewest && repeat.lines() > longest.lines())
      longest = repeat;
  }
  return longest;
}

// Folds lines that are equal or, failing that, have equal shapes. `shapes` has
// one entry for each line, such as the line without its numbers. The last round
// of a cycle is the one that is kept.
Lines FoldByShape(const Lines& lines, const Lines& shapes) {
  Lines folded;
  for (size_t start = 0; start < lines.size();) {
    Repeat repeat = LongestRepeat(lines, start, kFewestRepeats);
    const bool exact = repeat.times > 1;
    if (!exact) repeat = LongestRepeat(shapes, start, kFewestSimilarRepeats);
    start += repeat.lines();
    for (size_t i = start - repeat.period; i < start; ++i)
      folded.push_back(lines[i]);
    if (repeat.times == 1) continue;
    const std::string count = absl::StrCat(repeat.times, " times",
                                           exact ? "" : ", with other numbers");
    if (repeat.period == 1) {
      absl::StrAppend(&folded.back(), "  [", count, "]");
    } else {
      folded.push_back(
          absl::StrCat("[these ", repeat.period, " lines ", count, "]"));
    }
  }
  return folded;
}

// Replaces each run of digits by one 0.
std::string WithoutNumbers(const std::string& line) {
  std::string shape;
  for (const char c : line) {
    if (!absl::ascii_isdigit(c)) {
      shape += c;
    } else if (!shape.ends_with('0')) {
      shape += '0';
    }
  }
  return shape;
}

std::string LastFrame(absl::string_view line) {
  const std::vector<absl::string_view> frames =
      absl::StrSplit(line, '\r', absl::SkipWhitespace());
  if (frames.empty()) return "";
  return Printable(absl::StrReplaceAll(
      absl::StripTrailingAsciiWhitespace(frames.back()), {{"\t", "    "}}));
}

}  // namespace

Lines FoldRepeats(const Lines& lines) { return FoldByShape(lines, lines); }

Lines FoldOutput(std::string_view bytes) {
  Lines lines;
  for (const absl::string_view line :
       absl::StrSplit(absl::string_view(bytes.data(), bytes.size()), '\n')) {
    lines.push_back(LastFrame(line));
  }
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  Lines shapes;
  std::ranges::transform(lines, std::back_inserter(shapes), WithoutNumbers);

  Lines folded = FoldByShape(lines, shapes);
  const ptrdiff_t extra = std::ssize(folded) - kMaxOutputLines;
  if (extra > 1) {
    folded.erase(folded.begin() + 1, folded.begin() + extra);
    folded.front() = absl::StrCat("[", extra, " earlier lines]");
  }
  return folded;
}

}  // namespace drover::cli
