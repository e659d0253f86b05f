// Standard output and error, shared with a progress bar.
#pragma once

#include <atomic>
#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "client/base/mutex.h"

namespace drover::cli {

struct TerminalSize {
  size_t columns = 80;
  size_t rows = 24;
};

// The default, if `fd` does not say.
TerminalSize SizeOfTerminal(int fd);

// Unbuffered and thread-safe.
class Console {
 public:
  Console();

  // Write the bytes as they are. False if that failed.
  bool Out(std::string_view bytes);
  bool Err(std::string_view bytes);
  // Writes "drover: MESSAGE" to standard error, as one printable line.
  void Say(std::string_view message);

  // The first failure of Out or Err.
  absl::Status write_status();
  // Whether that was a pipe whose reader has gone, as `head` does.
  bool pipe_is_closed() const { return pipe_is_closed_; }

  bool out_is_terminal() const { return out_is_terminal_; }
  bool shows_progress() const { return shows_progress_; }
  // Keeps `line` below all other output, if `shows_progress`. An empty line
  // removes it.
  void ShowProgress(std::string line);

 private:
  bool Write(int fd, bool is_terminal, std::string_view bytes);
  void DrawProgress() DROVER_REQUIRES(mutex_);
  void EraseProgress() DROVER_REQUIRES(mutex_);

  const bool out_is_terminal_;
  const bool shows_progress_;

  std::atomic<bool> pipe_is_closed_ = false;

  Mutex mutex_;
  absl::Status write_status_ DROVER_GUARDED_BY(mutex_);
  std::string progress_ DROVER_GUARDED_BY(mutex_);
  bool drawn_ DROVER_GUARDED_BY(mutex_) = false;
  // Whether the terminal's last line is unfinished, and must not be drawn over.
  bool mid_line_ DROVER_GUARDED_BY(mutex_) = false;
};

}  // namespace drover::cli
