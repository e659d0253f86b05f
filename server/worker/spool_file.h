// The storage for one output stream of a running command.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "client/base/descriptor.h"
#include "client/base/limits.h"

namespace drover::worker {

// Holds the head of a stream of any length, and its last kRingBytes in a ring
// buffer.
//
// A short stream stays in memory. A longer one moves to an unnamed temporary
// file that is memory-mapped, so the kernel can page it out, and a flood of
// output costs no system calls once the ring is full. If the disk has no room,
// memory is used instead. Not thread-safe.
class SpoolFile {
 public:
  static constexpr int64_t kRingBytes = kMaxOutputTailBytes;
  static constexpr int64_t kMaxHeadBytes = 8 * kMiB;

  // The head is the first `head_bytes` of the stream, up to kMaxHeadBytes.
  explicit SpoolFile(int64_t head_bytes);
  SpoolFile(const SpoolFile&) = delete;
  SpoolFile& operator=(const SpoolFile&) = delete;
  ~SpoolFile();

  void Append(std::string_view bytes);

  // Returns the first offset from `offset` on whose byte has not been dropped.
  int64_t NextHeld(int64_t offset) const;
  // Returns the bytes from `offset`, which must be held, up to `until` or to
  // the first dropped byte.
  std::string Read(int64_t offset, int64_t until) const;

  int64_t head_bytes() const { return head_bytes_; }
  // How many bytes have been appended, including those since dropped.
  int64_t size() const { return size_; }

 private:
  int64_t capacity() const { return head_bytes_ + kRingBytes; }
  // Returns the position in the mapping of an offset in the stream.
  int64_t PositionOf(int64_t offset) const;
  // Makes the first `bytes` of the mapping safe to write.
  void Reserve(int64_t bytes);

  const int64_t head_bytes_;
  int64_t size_ = 0;
  // Holds the stream until it is long enough to need the mapping.
  std::string small_;
  char* mapping_ = nullptr;
  // Closed once the file cannot grow.
  Descriptor file_;
  int64_t file_bytes_ = 0;
};

}  // namespace drover::worker
