#include "client/cli/input/standard_input.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "client/cli/input/lines.h"

namespace drover::cli {

InputState GetStandardInputState() {
  struct stat input{};
  struct stat null{};
  if (fstat(STDIN_FILENO, &input) != 0 || isatty(STDIN_FILENO) == 1 ||
      (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY) {
    return InputState::kNone;
  }
  if (S_ISCHR(input.st_mode)) {
    const bool is_null =
        stat("/dev/null", &null) == 0 && null.st_rdev == input.st_rdev;
    return is_null ? InputState::kNone : InputState::kReady;
  }
  if (const std::optional<off_t> position = PositionOfStandardInput()) {
    // Try a read, because a file in /proc has the size 0 whatever it contains.
    char byte = 0;
    return pread(STDIN_FILENO, &byte, 1, *position) == 0 ? InputState::kNone
                                                         : InputState::kReady;
  }
  // Check for the end before counting the bytes, so as not to miss bytes that
  // arrive just before the end.
  pollfd events{.fd = STDIN_FILENO, .events = POLLRDHUP};
  const bool closed = poll(&events, 1, 0) > 0;
  int bytes = 0;
  if (ioctl(STDIN_FILENO, FIONREAD, &bytes) != 0) return InputState::kNone;
  if (bytes > 0) return InputState::kReady;
  return closed ? InputState::kNone : InputState::kIdle;
}

std::optional<off_t> PositionOfStandardInput() {
  struct stat input{};
  const off_t position = lseek(STDIN_FILENO, 0, SEEK_CUR);
  if (position < 0 || fstat(STDIN_FILENO, &input) != 0 ||
      !(S_ISREG(input.st_mode) || S_ISBLK(input.st_mode))) {
    return std::nullopt;
  }
  return position;
}

absl::StatusOr<InputBytes> ReadSomeInput(
    size_t max_bytes, std::optional<std::chrono::milliseconds> limit,
    bool until_idle) {
  const auto start = std::chrono::steady_clock::now();
  InputBytes input;
  std::array<char, size_t{64} << 10> buffer;
  while (input.bytes.size() < max_bytes && !input.ended) {
    int timeout = -1;
    if (limit) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(
          start + *limit - std::chrono::steady_clock::now());
      timeout = static_cast<int>(std::max<int64_t>(left.count(), 0));
    }
    if (until_idle && !input.bytes.empty()) timeout = 0;
    pollfd readable{.fd = STDIN_FILENO, .events = POLLIN};
    const int ready = poll(&readable, 1, timeout);
    if (ready == 0) break;
    const ssize_t size =
        ready < 0
            ? -1
            : read(STDIN_FILENO, buffer.data(),
                   std::min(buffer.size(), max_bytes - input.bytes.size()));
    if (size < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (size < 0) return InputError(errno, "cannot read standard input");
    input.bytes.append(buffer.data(), size);
    input.ended = size == 0;
  }
  return input;
}

}  // namespace drover::cli
