#include "server/process/progress/output_novelty.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"

namespace drover::process {
namespace {

// A longer frame is not a meter's, and only its end is compared.
constexpr size_t kMaxFrameBytes = 1024;
constexpr size_t kMaxSeenFrames = 256;

// "fps" and "x" are the units of speeds, as in ffmpeg's "speed=1.5x".
constexpr std::array<std::string_view, 22> kTimeUnits = {
    "ns",      "us",    "ms",  "s",    "sec",    "secs",         "second",
    "seconds", "m",     "min", "mins", "minute", "minutes",      "h",
    "hour",    "hours", "d",   "day",  "days",   "milliseconds", "fps",
    "x"};
constexpr std::array<std::string_view, 7> kRetryWords = {
    "attempt", "attempts", "retry", "retries", "retrying", "try", "tries"};

size_t CountWhile(std::string_view text, bool (*test)(unsigned char)) {
  return std::ranges::find_if_not(text, test) - text.begin();
}

// Returns the length of the number that begins `text`, including a fraction and
// the further fields of a clock.
size_t NumberLength(std::string_view text) {
  size_t length = CountWhile(text, absl::ascii_isdigit);
  while (length + 1 < text.size() &&
         std::string_view(".,:").find(text[length]) != std::string_view::npos &&
         absl::ascii_isdigit(text[length + 1])) {
    length += 1 + CountWhile(text.substr(length + 1), absl::ascii_isdigit);
  }
  return length;
}

// Whether a number changes with time alone, and so shows no work: a clock, a
// timestamp, a rate, a duration or a count of retries. `word_before` is in
// lower case, and `after` is the rest of the frame.
bool ShowsOnlyTime(std::string_view word_before, std::string_view number,
                   std::string_view after) {
  // In a clock two digits follow the colon, and a port usually has more.
  const size_t colon = number.find(':');
  const bool clock =
      colon != std::string_view::npos &&
      CountWhile(number.substr(colon + 1), absl::ascii_isdigit) == 2;
  const size_t digits = CountWhile(number, absl::ascii_isdigit);
  // Seconds since 1970 have 10 digits, and milliseconds have 13.
  const bool unix_time = number[0] == '1' && (digits == 10 || digits == 13);
  if (after.starts_with(' ')) after.remove_prefix(1);
  const std::string_view unit =
      after.substr(0, CountWhile(after, absl::ascii_isalpha));
  const bool rate =
      after.substr(unit.size()).starts_with("/s") || after.starts_with("s/");
  return clock || unix_time || rate ||
         std::ranges::count(kTimeUnits, unit) > 0 ||
         std::ranges::count(kRetryWords, word_before) > 0 ||
         std::ranges::count(kRetryWords, unit) > 0;
}

// Removes a unit such as "k" or "MiB" from the start of `rest`, and returns its
// factor, or else 1.
double TakeSizeUnit(std::string_view& rest) {
  const std::string_view unit =
      rest.substr(0, CountWhile(rest, absl::ascii_isalpha));
  if (unit.empty()) return 1;
  const size_t power =
      std::string_view("bkmgt").find(absl::ascii_tolower(unit[0]));
  const std::string_view ending = unit.substr(1);
  if (power == std::string_view::npos ||
      !(ending.empty() || ending == "B" || ending == "iB"))
    return 1;
  rest.remove_prefix(unit.size());
  return std::pow(1024, power);
}

// A frame with the parts that do not matter taken out.
struct Pattern {
  std::string text;
  // A redrawn frame has its numbers here, and not in `text`.
  std::vector<double> numbers;
};

Pattern PatternOf(std::string_view rest, bool redrawn) {
  Pattern pattern;
  std::string word;
  // How much of a bar is filled. It counts as a number.
  int bar = 0;
  const auto take = [&rest](size_t length) {
    const std::string_view taken = rest.substr(0, length);
    rest.remove_prefix(length);
    return std::string(taken);
  };
  while (!rest.empty()) {
    if (rest.starts_with("0x")) {
      // An address in an error message changes with every try.
      take(2 + CountWhile(rest.substr(2), absl::ascii_isxdigit));
    } else if (absl::ascii_isalpha(rest[0])) {
      word = absl::AsciiStrToLower(take(CountWhile(rest, absl::ascii_isalpha)));
      // A duration gains and loses units as it grows.
      if (std::ranges::count(kTimeUnits, word) == 0) pattern.text += word;
    } else if (absl::ascii_isdigit(rest[0])) {
      std::string number = take(NumberLength(rest));
      if (ShowsOnlyTime(std::exchange(word, ""), number, rest)) continue;
      if (!redrawn) {
        pattern.text += number + " ";
        continue;
      }
      std::erase(number, ',');
      double value = 0;
      std::from_chars(number.data(), number.data() + number.size(), value);
      pattern.numbers.push_back(value * TakeSizeUnit(rest));
    } else {
      // Padding and rows of one mark vary in length. In a redrawn frame, marks
      // are spinners, bars, or the placeholders of clocks.
      const char mark = take(1)[0];
      const bool ignored = mark == ' ' || pattern.text.ends_with(mark) ||
                           (redrawn && absl::ascii_ispunct(mark));
      if (!ignored) pattern.text += mark;
      if (redrawn && (mark == '#' || mark == '=')) ++bar;
    }
  }
  if (!redrawn) return pattern;
  // A frame's only number is no falling average, so it may also count down.
  if (pattern.numbers.size() == 1)
    pattern.numbers.push_back(-pattern.numbers[0]);
  pattern.numbers.insert(pattern.numbers.begin(), bar);
  return pattern;
}

}  // namespace

bool OutputNovelty::Add(StandardStream stream, std::string_view bytes) {
  Frame& frame = frames_[stream == StandardStream::kStdout ? 0 : 1];
  const int64_t size = std::ssize(bytes);
  if (size >= kLargePieceBytes) {
    AddLarge(stream, size);
    return true;
  }
  const bool is_new = AddFrames(frame, bytes);
  if (!frame.redrawn && std::ranges::all_of(bytes, absl::ascii_ispunct))
    marks_ += size;
  // A program may write a frame in many small pieces.
  largest_repeat_ =
      is_new
          ? 0
          : std::max<int64_t>({largest_repeat_, size, std::ssize(frame.text)});
  bytes_ += size;
  return is_new;
}

void OutputNovelty::AddLarge(StandardStream stream, int64_t size) {
  frames_[stream == StandardStream::kStdout ? 0 : 1] = {};
  largest_repeat_ = 0;
  bytes_ += size;
}

bool OutputNovelty::AddFrames(Frame& frame, std::string_view bytes) {
  bool is_new = false;
  while (!bytes.empty()) {
    const size_t end = std::min(bytes.find_first_of("\n\r\b"), bytes.size());
    frame.text += bytes.substr(0, end);
    if (frame.text.size() > kMaxFrameBytes) {
      frame.text.erase(0, frame.text.size() - kMaxFrameBytes);
      frame.redrawn = false;
    }
    bytes.remove_prefix(end);
    if (bytes.starts_with("\r\n")) bytes.remove_prefix(1);
    const bool redraws = !bytes.empty() && bytes[0] != '\n';
    frame.redrawn |= redraws;
    // A meter's frame is judged only when it is whole. A line is judged sooner,
    // as its end may never come.
    if (!frame.text.empty() && !(frame.redrawn && bytes.empty()))
      is_new |= Remember(frame);
    if (bytes.empty()) break;
    frame.text.clear();
    frame.redrawn = redraws;
    bytes.remove_prefix(1);
  }
  return is_new;
}

bool OutputNovelty::Remember(const Frame& frame) {
  if (seen_.size() >= kMaxSeenFrames) seen_.clear();
  const Pattern pattern = PatternOf(frame.text, frame.redrawn);
  const auto [entry, added] =
      seen_.try_emplace(std::hash<std::string>()(pattern.text));
  std::vector<double>& highest = entry->second;
  // A number that is seen for the first time is compared with 0.
  for (size_t i = highest.size(); i < pattern.numbers.size(); ++i)
    highest.push_back(std::min(pattern.numbers[i], 0.0));
  bool grew = false;
  for (size_t i = 0; i < pattern.numbers.size(); ++i) {
    grew |= pattern.numbers[i] > highest[i];
    highest[i] = std::max(highest[i], pattern.numbers[i]);
  }
  return grew || (added && !pattern.text.empty());
}

OutputActivity OutputNovelty::Take() {
  return {.bytes = bytes_.exchange(0),
          .marks = marks_.exchange(0),
          .largest_repeat = largest_repeat_};
}

}  // namespace drover::process
