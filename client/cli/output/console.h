// Writes to standard output and standard error without garbling the progress
// bar that may share the terminal with them.
#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "client/base/mutex.h"

namespace drover::cli {

struct TerminalSize {
  size_t columns = 80;
  size_t rows = 24;
};

// Returns the terminal's size, or the default size if `fd` does not report one.
TerminalSize SizeOfTerminal(int fd);

// The CLI's standard output and standard error. Unbuffered and thread-safe.
class Console {
 public:
  Console();

  // These write the bytes unchanged, and return false if the write failed.
  bool Out(std::string_view bytes);
  bool Err(std::string_view bytes);
  // Writes "drover: MESSAGE" to standard error, as one printable line.
  void Say(std::string_view message);

  // Returns the first failure of Out or Err, or OK if there was none.
  absl::Status write_status();
  // Whether the first failure was EPIPE, as when `head` has exited.
  bool pipe_is_closed() const { return pipe_is_closed_; }

  bool out_is_terminal() const { return out_is_terminal_; }
  bool shows_progress() const { return err_is_terminal_; }
  // Shows `line` as the progress bar, below all other output. An empty line
  // removes the bar. Does nothing unless standard error is a terminal.
  void ShowProgress(std::string line);

 private:
  bool Write(int fd, bool is_terminal, std::string_view bytes);
  void DrawProgress() DROVER_REQUIRES(mutex_);
  void EraseProgress() DROVER_REQUIRES(mutex_);

  const bool out_is_terminal_;
  const bool err_is_terminal_;

  std::atomic<bool> pipe_is_closed_ = false;

  Mutex mutex_;
  absl::Status write_status_ DROVER_GUARDED_BY(mutex_);
  std::string progress_ DROVER_GUARDED_BY(mutex_);
  bool bar_is_drawn_ DROVER_GUARDED_BY(mutex_) = false;
  // Whether the terminal's last line has no newline yet. The progress bar must
  // not be drawn over such a line.
  bool mid_line_ DROVER_GUARDED_BY(mutex_) = false;
};

}  // namespace drover::cli
