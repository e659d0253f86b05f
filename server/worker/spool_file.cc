#include "server/worker/spool_file.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <new>
#include <system_error>

namespace drover::worker {
namespace {

constexpr int64_t kMaxSmallBytes = int64_t{256} << 10;
// A multiple of every page size.
constexpr int64_t kGrowthBytes = kMiB;

int64_t RoundedUp(int64_t bytes) {
  return (bytes + kGrowthBytes - 1) / kGrowthBytes * kGrowthBytes;
}

}  // namespace

SpoolFile::SpoolFile(int64_t head_bytes)
    : head_bytes_(std::min(head_bytes, kMaxHeadBytes)) {}

SpoolFile::~SpoolFile() {
  if (mapping_ != nullptr) munmap(mapping_, RoundedUp(capacity()));
}

int64_t SpoolFile::PositionOf(int64_t offset) const {
  return offset < head_bytes_
             ? offset
             : head_bytes_ + (offset - head_bytes_) % kRingBytes;
}

// The mapping starts as untouched anonymous memory, and the file is mapped over
// it piece by piece. Each piece is allocated on disk first, because writing to
// a mapped hole on a full disk raises SIGBUS.
void SpoolFile::Reserve(int64_t bytes) {
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  if (mapping_ == nullptr) {
    void* memory = mmap(nullptr, RoundedUp(capacity()), kAccess,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    mapping_ = static_cast<char*>(memory);
    std::error_code missing;
    file_ =
        Descriptor(open(std::filesystem::temp_directory_path(missing).c_str(),
                        O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  }
  if (!file_.valid() || bytes <= file_bytes_) return;
  const int64_t more = RoundedUp(bytes) - file_bytes_;
  if (fallocate(file_.get(), 0, file_bytes_, more) == 0 &&
      mmap(mapping_ + file_bytes_, more, kAccess, MAP_SHARED | MAP_FIXED,
           file_.get(), file_bytes_) != MAP_FAILED) {
    file_bytes_ += more;
  } else {
    file_ = Descriptor();
  }
}

void SpoolFile::Append(std::string_view bytes) {
  const int64_t end = size_ + std::ssize(bytes);
  if (end <= kMaxSmallBytes) {
    small_ += bytes;
    size_ = end;
    return;
  }
  Reserve(std::min(end, capacity()));
  if (!small_.empty()) {
    std::ranges::copy(small_, mapping_);
    std::string().swap(small_);
  }
  while (!bytes.empty()) {
    const int64_t position = PositionOf(size_);
    const size_t count = std::min<size_t>(bytes.size(), capacity() - position);
    std::memcpy(mapping_ + position, bytes.data(), count);
    bytes.remove_prefix(count);
    size_ += static_cast<int64_t>(count);
  }
}

int64_t SpoolFile::NextHeld(int64_t offset) const {
  return offset < head_bytes_ ? offset : std::max(offset, size_ - kRingBytes);
}

std::string SpoolFile::Read(int64_t offset, int64_t until) const {
  until = std::min(until, size_);
  if (offset < head_bytes_ && size_ > capacity())
    until = std::min(until, head_bytes_);
  if (until <= offset) return "";
  if (mapping_ == nullptr) return small_.substr(offset, until - offset);
  std::string bytes;
  bytes.reserve(until - offset);
  while (offset < until) {
    const int64_t position = PositionOf(offset);
    const int64_t count = std::min(until - offset, capacity() - position);
    bytes.append(mapping_ + position, count);
    offset += count;
  }
  return bytes;
}

}  // namespace drover::worker
