#include "client/cli/output/console.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "client/cli/output/text.h"

namespace drover::cli {
namespace {

// Writes all of `bytes`, even if `fd` is non-blocking. Returns 0, or the errno
// of the failure.
int WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = fd, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

bool IsAnsiTerminal(int fd) {
  const char* term = std::getenv("TERM");
  return isatty(fd) == 1 &&
         (term == nullptr || std::string_view(term) != "dumb");
}

}  // namespace

TerminalSize SizeOfTerminal(int fd) {
  winsize size{};
  if (ioctl(fd, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 ||
      size.ws_row == 0) {
    return {};
  }
  return {.columns = size.ws_col, .rows = size.ws_row};
}

Console::Console()
    : out_is_terminal_(IsAnsiTerminal(STDOUT_FILENO)),
      err_is_terminal_(IsAnsiTerminal(STDERR_FILENO)) {}

bool Console::Out(std::string_view bytes) {
  return Write(STDOUT_FILENO, out_is_terminal_, bytes);
}

bool Console::Err(std::string_view bytes) {
  return Write(STDERR_FILENO, err_is_terminal_, bytes);
}

void Console::Say(std::string_view message) {
  MutexLock lock(mutex_);
  const std::string prefix =
      mid_line_ && err_is_terminal_ ? "\ndrover: " : "drover: ";
  lock.unlock();
  Err(prefix + Printable(message) + "\n");
}

absl::Status Console::write_status() {
  const MutexLock lock(mutex_);
  return write_status_;
}

// A write to a pipe may block for ever, so it is done without the lock. A write
// to a terminal needs the lock, to erase and redraw the progress bar.
bool Console::Write(int fd, bool is_terminal, std::string_view bytes) {
  if (bytes.empty()) return true;
  int error = is_terminal ? 0 : WriteAll(fd, bytes);
  const MutexLock lock(mutex_);
  if (is_terminal) {
    EraseProgress();
    error = WriteAll(fd, bytes);
    mid_line_ = bytes.back() != '\n';
    DrawProgress();
  }
  if (error != 0) {
    if (error == EPIPE && write_status_.ok()) pipe_is_closed_ = true;
    write_status_.Update(absl::DataLossError(
        std::string("output is incomplete: cannot write to standard ") +
        (fd == STDOUT_FILENO ? "output: " : "error: ") +
        std::generic_category().message(error)));
  }
  return error == 0;
}

void Console::ShowProgress(std::string line) {
  if (!err_is_terminal_) return;
  const MutexLock lock(mutex_);
  if (line == progress_) return;
  progress_ = std::move(line);
  if (progress_.empty()) EraseProgress();
  DrawProgress();
}

void Console::DrawProgress() {
  if (progress_.empty() || mid_line_) return;
  // When `drover` runs in the background, it must not draw over the shell's
  // prompt.
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  if (foreground > 0 && foreground != getpgrp()) return;
  // The last column stays empty, as some terminals wrap when it is filled.
  const size_t width = SizeOfTerminal(STDERR_FILENO).columns - 1;
  WriteAll(STDERR_FILENO, "\r" + Clip(progress_, width) + "\x1b[K");
  bar_is_drawn_ = true;
}

void Console::EraseProgress() {
  if (std::exchange(bar_is_drawn_, false)) WriteAll(STDERR_FILENO, "\r\x1b[K");
}

}  // namespace drover::cli
