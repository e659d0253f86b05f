#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "client/base/descriptor.h"
#include "client/base/limits.h"

namespace drover::worker {

// Holds the beginning of a stream of any length, and its last kRingBytes.
//
// A short stream stays in memory. A longer one moves to a temporary file that
// has no name and is mapped, so the kernel can page it out, and a flood that
// goes round the ring costs no system calls. Where the disk has no room, memory
// serves instead. Not thread-safe.
class SpoolFile {
 public:
  static constexpr int64_t kRingBytes = kMaxOutputTailBytes;
  static constexpr int64_t kMaxHeadBytes = 8 * kMiB;

  // Of the beginning it holds `head_bytes`, and kMaxHeadBytes at most.
  explicit SpoolFile(int64_t head_bytes);
  SpoolFile(const SpoolFile&) = delete;
  SpoolFile& operator=(const SpoolFile&) = delete;
  ~SpoolFile();

  void Append(std::string_view bytes);

  // The first offset from `offset` on that has not been dropped.
  int64_t NextHeld(int64_t offset) const;
  // The bytes from `offset`, which must be held, up to `until` or to the first
  // that is not held.
  std::string Read(int64_t offset, int64_t until) const;

  int64_t head_bytes() const { return head_bytes_; }
  // How much has been appended.
  int64_t size() const { return size_; }

 private:
  int64_t capacity() const { return head_bytes_ + kRingBytes; }
  int64_t PositionOf(int64_t offset) const;
  // Makes the first `bytes` of the mapping safe to write.
  void Reserve(int64_t bytes);

  const int64_t head_bytes_;
  int64_t size_ = 0;
  // The stream, until there is a mapping.
  std::string small_;
  char* mapping_ = nullptr;
  // None once the file cannot grow.
  Descriptor file_;
  int64_t file_bytes_ = 0;
};

}  // namespace drover::worker
