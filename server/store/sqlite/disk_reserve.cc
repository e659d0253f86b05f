#include "server/store/sqlite/disk_reserve.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <system_error>
#include <tuple>
#include <utility>

namespace drover {
namespace {

constexpr int64_t kDiskBlockBytes = 4096;

// Rounds down to whole blocks. The limit keeps sums from overflowing.
int64_t InWholeBlocks(uintmax_t bytes) {
  constexpr uintmax_t kLimit = std::numeric_limits<int64_t>::max() / 2;
  return static_cast<int64_t>(std::min(bytes, kLimit)) / kDiskBlockBytes *
         kDiskBlockBytes;
}

}  // namespace

DiskReserve::DiskReserve(std::filesystem::path file) : file_(std::move(file)) {
  std::error_code error;
  const auto disk = std::filesystem::space(file_.parent_path(), error);
  if (!error)
    full_bytes_ = std::min(InWholeBlocks(disk.capacity / 8), kMaxBytes);
  Open(0);
}

void DiskReserve::Open(int flags) {
  fd_ = Descriptor(
      open(file_.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600));
  struct stat status;
  if (!fd_.valid() || fstat(fd_.get(), &status) != 0) return;
  // A file that was copied here may have holes, or come from a larger disk.
  constexpr int64_t kStatBlockBytes = 512;
  const bool has_holes = status.st_blocks * kStatBlockBytes < status.st_size;
  held_bytes_ = has_holes ? 0 : std::min<int64_t>(status.st_size, full_bytes_);
  if (held_bytes_ < status.st_size)
    std::ignore = ftruncate(fd_.get(), held_bytes_);
}

bool DiskReserve::Release(int64_t bytes) {
  const int64_t left = InWholeBlocks(std::max<int64_t>(held_bytes_ - bytes, 0));
  if (left == held_bytes_ || ftruncate(fd_.get(), left) != 0) return false;
  held_bytes_ = left;
  return true;
}

// Allocates ever smaller pieces, down to the disk's last block. Otherwise a
// program that keeps filling the disk would gain a little of the reserve at
// each Release.
void DiskReserve::Grow(int64_t max_piece_bytes) {
  if (!fd_.valid()) Open(O_CREAT);
  if (!fd_.valid()) return;
  int64_t piece = max_piece_bytes;
  while ((piece = std::min(piece, full_bytes_ - held_bytes_)) > 0) {
    if (posix_fallocate(fd_.get(), held_bytes_, piece) == 0) {
      held_bytes_ += piece;
    } else {
      // Some file systems keep the part of a failed allocation that did fit.
      std::ignore = ftruncate(fd_.get(), held_bytes_);
      piece = InWholeBlocks(piece / 2);
    }
  }
}

DiskSpace DiskReserve::Refill() {
  if (full_bytes_ == 0) return {};
  std::error_code error;
  auto disk = std::filesystem::space(file_.parent_path(), error);
  if (!error && held_bytes_ < full_bytes_) {
    Grow(InWholeBlocks(disk.free));
    disk = std::filesystem::space(file_.parent_path(), error);
  }
  if (error) return {.disk_bytes = disk_bytes_};
  // The size is the largest seen. A volume can be enlarged, but a ZFS dataset
  // also shrinks as others fill its pool, which must not lower retention's size
  // cap.
  disk_bytes_ = std::max(disk_bytes_, InWholeBlocks(disk.capacity));
  // If the reserve could not allocate the space that is reported free, as under
  // a quota, then neither can the store.
  const bool lacks_room = has_file() && held_bytes_ < full_bytes_;
  const int64_t usable = lacks_room ? 0 : InWholeBlocks(disk.available);
  return {.disk_bytes = disk_bytes_,
          .free_bytes = held_bytes_ + usable,
          .reserve_bytes = full_bytes_};
}

void DiskReserve::CloseIfRemoved() {
  if (struct stat status;
      fd_.valid() && fstat(fd_.get(), &status) == 0 && status.st_nlink == 0) {
    fd_ = Descriptor();
    held_bytes_ = 0;
  }
}

}  // namespace drover
