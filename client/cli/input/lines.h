// Splits input into lines or NUL-terminated items, accepting files that were
// saved on Windows too.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace drover::cli {

// This has room for the largest job with every byte escaped as JSON.
inline constexpr size_t kMaxLineBytes = size_t{8} << 20;

struct Line {
  // The line's number, from 1. Blank lines are counted too.
  int64_t number = 0;
  std::string text;

  bool operator==(const Line&) const = default;
};

// Returns INVALID_ARGUMENT with the message "WHAT: TEXT OF THE ERRNO".
absl::Status InputError(int error, const std::string& what);
// Returns INVALID_ARGUMENT with the message "line N: MESSAGE".
absl::Status LineError(int64_t number, absl::string_view message);

enum class Separator : char { kNewline = '\n', kNul = '\0' };

// Returns the word for one entry of the input in error messages.
inline const char* UnitOf(Separator separator) {
  return separator == Separator::kNul ? "item" : "line";
}

// Splits bytes into lines as they arrive. It drops empty lines, a UTF-8
// byte-order mark and the CR of a CRLF. It rejects UTF-16, a NUL byte, any
// other CR and a line over kMaxLineBytes, but still gives the lines before the
// bad one. With Separator::kNul only the length is checked, and nothing is
// dropped.
class LineSplitter {
 public:
  explicit LineSplitter(Separator separator = Separator::kNewline)
      : separator_(separator) {}

  // Adds to `lines` each line that `bytes` completes.
  absl::Status Append(std::string_view bytes, std::vector<Line>& lines);
  // Call this at the end of the input. It adds a last line that has no newline.
  absl::Status Finish(std::vector<Line>& lines) {
    return partial_.empty() ? absl::OkStatus() : EndLine(lines);
  }

 private:
  absl::Status EndLine(std::vector<Line>& lines);

  Separator separator_;
  int64_t number_ = 1;
  std::string partial_;
};

// Reads lines from a file descriptor as they arrive. It does not own the
// descriptor.
class LineReader {
 public:
  explicit LineReader(int fd, Separator separator = Separator::kNewline)
      : fd_(fd), splitter_(separator) {}

  // Waits up to `timeout` for input, reads once, and adds the completed lines
  // to `lines`.
  absl::Status Read(std::optional<std::chrono::milliseconds> timeout,
                    std::vector<Line>& lines);
  bool at_end() const { return at_end_; }

 private:
  int fd_;
  LineSplitter splitter_;
  bool at_end_ = false;
};

// Calls `take` for each line of a file, or of standard input if `path` is "-".
// It stops at the first error, and skips lines of only spaces and tabs.
absl::Status ForEachLine(const std::string& path,
                         const std::function<absl::Status(const Line&)>& take);

}  // namespace drover::cli
