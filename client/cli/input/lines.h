// Reading lists, whichever system saved them.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace drover::cli {

// Room for the largest job, with each byte escaped as JSON.
inline constexpr size_t kMaxLineBytes = size_t{8} << 20;

struct Line {
  // From 1, counting blank lines too.
  int64_t number = 0;
  std::string text;

  bool operator==(const Line&) const = default;
};

// INVALID_ARGUMENT, as "line N: MESSAGE".
absl::Status LineError(int64_t number, absl::string_view message);

enum class Separator : char { kNewline = '\n', kNul = '\0' };

// "line" or "item".
const char* UnitOf(Separator separator);

// Cuts bytes into lines. Drops a UTF-8 byte-order mark, the CR of a CRLF, and
// empty lines. Refuses UTF-16, a NUL byte, any other CR and a line over
// kMaxLineBytes; the lines before that one are still added to `lines`. What a
// NUL ends is taken exactly as it is.
class LineSplitter {
 public:
  explicit LineSplitter(Separator separator = Separator::kNewline)
      : separator_(separator) {}

  absl::Status Feed(std::string_view bytes, std::vector<Line>& lines);
  // At the end of the input, whose last line needs no newline.
  absl::Status Finish(std::vector<Line>& lines);

 private:
  absl::Status EndLine(std::vector<Line>& lines);

  Separator separator_;
  int64_t number_ = 1;
  std::string partial_;
};

// Reads lines from a descriptor, which it does not own, as they come.
class LineReader {
 public:
  explicit LineReader(int fd, Separator separator = Separator::kNewline)
      : fd_(fd), splitter_(separator) {}

  // Adds the lines of at most one buffer, waiting up to `timeout` for it.
  absl::Status Read(std::optional<std::chrono::milliseconds> timeout,
                    std::vector<Line>& lines);
  bool at_end() const { return at_end_; }

 private:
  int fd_;
  LineSplitter splitter_;
  bool at_end_ = false;
};

// Reads a file, or standard input for "-", up to the first error. Passes over
// lines of only spaces and tabs.
absl::Status ForEachLine(const std::string& path,
                         const std::function<absl::Status(const Line&)>& take);

}  // namespace drover::cli
