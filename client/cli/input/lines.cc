#include "client/cli/input/lines.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/descriptor.h"
#include "client/base/status_macros.h"

namespace drover::cli {

absl::Status InputError(int error, const std::string& what) {
  return absl::InvalidArgumentError(
      absl::StrCat(what, ": ", std::generic_category().message(error)));
}

absl::Status LineError(int64_t number, absl::string_view message) {
  return absl::InvalidArgumentError(
      absl::StrCat("line ", number, ": ", message));
}

absl::Status LineSplitter::Append(std::string_view bytes,
                                  std::vector<Line>& lines) {
  while (true) {
    const size_t newline = bytes.find(static_cast<char>(separator_));
    partial_ += bytes.substr(0, newline);
    if (partial_.size() > kMaxLineBytes) {
      return absl::InvalidArgumentError(absl::StrCat(UnitOf(separator_), " ",
                                                     number_, ": longer than ",
                                                     kMaxLineBytes, " bytes"));
    }
    if (newline == bytes.npos) return absl::OkStatus();
    bytes.remove_prefix(newline + 1);
    DROVER_RETURN_IF_ERROR(EndLine(lines));
  }
}

absl::Status LineSplitter::EndLine(std::vector<Line>& lines) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  Line line{.number = number_++};
  std::string& text = line.text;
  text.swap(partial_);
  if (separator_ == Separator::kNul) {
    lines.push_back(std::move(line));
    return absl::OkStatus();
  }
  if (text.find('\0') != text.npos) {
    const bool utf16 =
        text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
    return LineError(
        line.number,
        utf16 ? "the input is UTF-16; save it as UTF-8"
              : "contains a NUL byte; for `find -print0`, use `map -0`");
  }
  // Any line may have a byte-order mark, if files were concatenated.
  if (text.starts_with(kByteOrderMark)) {
    text.erase(0, kByteOrderMark.size());
  }
  while (text.ends_with('\r')) text.pop_back();
  if (text.find('\r') != text.npos) {
    return LineError(
        line.number,
        "contains a carriage return; lines must end with LF or CRLF");
  }
  if (!text.empty()) lines.push_back(std::move(line));
  return absl::OkStatus();
}

absl::Status LineReader::Read(std::optional<std::chrono::milliseconds> timeout,
                              std::vector<Line>& lines) {
  pollfd readable{.fd = fd_, .events = POLLIN};
  if (poll(&readable, 1, timeout ? static_cast<int>(timeout->count()) : -1) <=
      0) {
    return absl::OkStatus();
  }
  std::array<char, size_t{64} << 10> buffer;
  const ssize_t size = read(fd_, buffer.data(), buffer.size());
  if (size > 0) {
    return splitter_.Append({buffer.data(), static_cast<size_t>(size)}, lines);
  }
  if (size == 0) {
    at_end_ = true;
    return splitter_.Finish(lines);
  }
  if (errno == EINTR || errno == EAGAIN) return absl::OkStatus();
  return InputError(errno, "cannot read the input");
}

absl::Status ForEachLine(const std::string& path,
                         const std::function<absl::Status(const Line&)>& take) {
  const Descriptor file(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                    : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return InputError(errno, "cannot open " + path);
  LineReader reader(file.get());
  while (!reader.at_end()) {
    std::vector<Line> lines;
    absl::Status status = reader.Read(std::nullopt, lines);
    for (const Line& line : lines) {
      if (line.text.find_first_not_of(" \t") == std::string::npos) continue;
      DROVER_RETURN_IF_ERROR(take(line));
    }
    DROVER_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

}  // namespace drover::cli
