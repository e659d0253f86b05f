// Disk space that is set aside for when the disk is otherwise full. It is held
// by a file with no contents, which shrinks when the store needs the space.
#pragma once

#include <cstdint>
#include <filesystem>

#include "client/base/descriptor.h"
#include "client/base/limits.h"
#include "server/store/store.h"

namespace drover {

// Use it from one thread at a time.
class DiskReserve {
 public:
  static constexpr int64_t kMaxBytes = 64 * kMiB;

  // Opens the file if it exists. A missing file is created by the first Refill.
  explicit DiskReserve(std::filesystem::path file);

  // Returns the size of a full reserve: an eighth of the disk, up to kMaxBytes.
  // It is 0 if the file system does not report its size.
  int64_t full_bytes() const { return full_bytes_; }
  bool has_file() const { return fd_.valid(); }
  int64_t held_bytes() const { return held_bytes_; }

  // Gives about `bytes` back to the file system, or all that is left. Returns
  // false if nothing was released.
  bool Release(int64_t bytes);
  // Grows the reserve towards its full size as far as the disk allows, and
  // returns the disk space after that.
  DiskSpace Refill();
  // Closing a file that somebody has deleted frees its space, and makes the
  // next Refill create a new one.
  void CloseIfRemoved();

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
