// Tells a command's new output, which is progress, from output that only
// repeats itself: a meter that redraws its clock, a spinner, or the lines of a
// retry loop.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/process/command.h"
#include "server/process/progress/activity.h"

namespace drover::process {

// Output is cut into *frames* at each newline, carriage return and backspace.
// Frames are compared without their clocks, durations, rates and counts of
// attempts. A line is new if it differs from the recent ones. A frame that is
// drawn over another is new only if its text differs or a number in it has
// grown, because a stalled meter's averages keep falling.
class OutputNovelty {
 public:
  // A piece of output this large is new. A flood then costs nothing to compare.
  static constexpr int64_t kLargePieceBytes = 4096;

  // Returns whether any of `bytes` is new. One thread at a time may call this.
  bool Add(StandardStream stream, std::string_view bytes);
  // Does the same for a large piece, which need not even be read.
  void AddLarge(StandardStream stream, int64_t size);

  // These two may be called on another thread.
  // Returns the output since the last call.
  OutputActivity Take();
  // Whether the latest output was not new.
  bool repeating() const { return largest_repeat_ > 0; }

 private:
  // The unfinished frame of a stream.
  struct Frame {
    std::string text;
    bool redrawn = false;
  };

  bool AddFrames(Frame& frame, std::string_view bytes);
  // Remembers the frame, and returns whether it is new.
  bool Remember(const Frame& frame);

  std::array<Frame, 2> frames_;
  // The key is the hash of a frame. For a redrawn frame it leaves out the
  // numbers, and the value has the highest that each of them has been.
  absl::flat_hash_map<size_t, std::vector<double>> seen_;
  std::atomic<int64_t> bytes_{0};
  std::atomic<int64_t> marks_{0};
  std::atomic<int64_t> largest_repeat_{0};
};

}  // namespace drover::process
