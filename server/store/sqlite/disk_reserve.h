// Room on a disk that is kept for when the rest of it is full: a file that
// holds nothing, and shrinks as its room is needed.
#pragma once

#include <cstdint>
#include <filesystem>

#include "client/base/descriptor.h"
#include "client/base/limits.h"
#include "server/store/store.h"

namespace drover {

// For one thread at a time.
class DiskReserve {
 public:
  static constexpr int64_t kMaxBytes = 64 * kMiB;

  // Makes the file only at the first Refill.
  explicit DiskReserve(std::filesystem::path file);

  // An eighth of the disk, up to kMaxBytes. 0 if the file system does not tell
  // its size.
  int64_t full_bytes() const { return full_bytes_; }
  bool has_file() const { return fd_.valid(); }
  int64_t held_bytes() const { return held_bytes_; }

  // Gives up to this much back to the file system. False if it holds none.
  bool Release(int64_t bytes);
  // Takes as much as it lacks and the disk has, and says how things stand then.
  DiskSpace Refill();
  // Begins anew if somebody has removed the file, whose room would otherwise
  // stay taken.
  void ReplaceIfRemoved();

 private:
  void Open(int flags);
  void Grow(int64_t max_piece_bytes);

  const std::filesystem::path file_;
  Descriptor fd_;
  int64_t disk_bytes_ = 0;
  int64_t full_bytes_ = 0;
  int64_t held_bytes_ = 0;
};

}  // namespace drover
