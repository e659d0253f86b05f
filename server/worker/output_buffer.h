#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "server/channel/channel.h"
#include "server/process/command.h"

namespace drover::worker {

// What one command has written and its master has not yet been sent. A full
// buffer holds the writer up, and so the command. Thread-safe.
class OutputBuffer {
 public:
  static constexpr size_t kCapacity = kMaxOutputChunkBytes;
  // Enough for what the pipes of a killed command still hold.
  static constexpr size_t kStoppingCapacity = 4 * kCapacity;
  static constexpr size_t kTailBytes = 2048;

  // Waits for room. Returns how many bytes are now buffered.
  size_t Write(process::Stream stream, std::string_view bytes);

  // The oldest bytes, at most `max_bytes` (not 0) of one stream, with the job
  // left for the caller to fill in.
  std::optional<v1::Output> Take(size_t max_bytes);

  // Grows the buffer to kStoppingCapacity.
  void MakeRoomToStop();
  // Drops what is buffered, and whatever is written later.
  void Discard();

  bool empty() const;
  // Whether a writer is waiting for room. Lock-free.
  bool holding_back() const { return holding_back_; }
  int64_t written(process::Stream stream) const;
  // The last kTailBytes that were written, sent or not.
  std::string Tail(process::Stream stream) const;

 private:
  struct Written {
    int64_t bytes = 0;
    std::string tail;
  };

  std::atomic<bool> holding_back_{false};
  mutable std::mutex mutex_;
  std::condition_variable room_;
  // All guarded by mutex_.
  std::list<v1::Output> chunks_;
  size_t buffered_ = 0;
  size_t capacity_ = kCapacity;
  bool discarding_ = false;
  std::array<Written, 2> streams_;
};

}  // namespace drover::worker
