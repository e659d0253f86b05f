// The pipes between a helper and its command.
#pragma once

#include <poll.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>

#include "client/base/descriptor.h"
#include "server/process/launch/shared_state.h"
#include "server/process/launch/spool_writer.h"
#include "server/process/protocol.h"

namespace drover::process {

// Moves a command's stdout or stderr to the spool. Pipes are never reused,
// because a command may have passed one to a process outside its tree. The
// helper keeps the write end open, which saves it a wake-up for the closing.
class OutputPipe {
 public:
  OutputPipe(SpoolStream stream, SpoolWriter& spool, std::span<char> buffer)
      : stream_(stream), spool_(spool), buffer_(buffer) {}

  // Returns false, and sets errno, on failure.
  bool Open();
  int writer() const { return writer_.get(); }

  // What to poll for. It is nothing while the pipe is blocked().
  pollfd event() const { return {blocked_ ? -1 : reader_.get(), POLLIN}; }
  // The pipe has output, and the spool had no room for it.
  bool blocked() const { return blocked_; }
  // Moves some of the output that the pipe has, if the spool has room. This and
  // Drain return 0, or the errno with which the spool has failed.
  int Move(bool stopping);
  // Moves all that is in the pipe now, with or without room.
  int Drain();

 private:
  // Adds the number of bytes that it has moved to `moved`.
  int MoveChunk(int64_t& moved);

  const SpoolStream stream_;
  SpoolWriter& spool_;
  const std::span<char> buffer_;
  Descriptor reader_;
  Descriptor writer_;
  bool grown_ = false;
  bool blocked_ = false;
};

// Feeds a command the standard input that arrives in kInput messages. The
// helper does this so that the command neither sees an early end nor misses a
// byte when the server goes.
class InputPipe {
 public:
  // How often to call Advance while needs_ticks().
  static constexpr std::chrono::milliseconds kTick{100};

  explicit InputPipe(SharedState& state) : state_(state) {}

  // Returns false, and sets errno, on failure.
  bool Open();
  int reader() const { return reader_.get(); }

  // Takes a kInput or a kInputCut. A piece that is not the next is ignored.
  void Accept(Received& received);
  pollfd event() const {
    return {pieces_.empty() ? -1 : writer_.get(), POLLOUT};
  }
  bool needs_ticks() const { return cut_ && !state_.input_lost; }
  // Writes what fits, and updates the shared state. Returns whether the server
  // has something new to see.
  bool Advance();

 private:
  SharedState& state_;
  Descriptor reader_;
  Descriptor writer_;
  std::deque<std::string> pieces_;
  size_t written_ = 0;  // Of the first piece.
  bool ended_ = false;
  bool cut_ = false;
};

}  // namespace drover::process
