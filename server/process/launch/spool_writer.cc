#include "server/process/launch/spool_writer.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <tuple>

namespace drover::process {
namespace {

constexpr int64_t kExtraBytesToStop = int64_t{512} << 10;
constexpr uint64_t kAmpleDiskBytes = uint64_t{1} << 30;

}  // namespace

SpoolWriter::~SpoolWriter() {
  if (bytes_written_ > kSmallSpoolBytes)
    std::ignore =
        ftruncate(memory_.descriptor(), SharedMemory::StartOfBlock(-1));
}

bool SpoolWriter::HasRoom(SpoolStream stream, bool stopping) const {
  const SharedStream& state = StateOf(stream);
  const int64_t lead =
      state.size - std::max<int64_t>(state.needed_from, state.head_bytes);
  if (lead < kLeadBytes + (stopping ? kExtraBytesToStop : 0)) return true;
  return memory_.state().away && lead < kLeadBytesWhileAway &&
         DiskHasRoomToSpare();
}

bool SpoolWriter::DiskHasRoomToSpare() const {
  struct statvfs disk = {};
  if (disk_failed_ || fstatvfs(file_.get(), &disk) != 0) return false;
  return disk.f_bavail > disk.f_blocks / 10 ||
         disk.f_bavail * disk.f_frsize > kAmpleDiskBytes;
}

int SpoolWriter::Append(SpoolStream stream, std::string_view bytes) {
  const OrderMark mark = {StateOf(SpoolStream::kStderr).size,
                          StateOf(SpoolStream::kStdout).size};
  if (stream == SpoolStream::kStderr && last_marked_ != mark.stdout_offset) {
    last_marked_ = mark.stdout_offset;
    const int error =
        AppendBytes(StateOf(SpoolStream::kMarks),
                    {reinterpret_cast<const char*>(&mark), sizeof mark});
    if (error != 0) return error;
  }
  return AppendBytes(StateOf(stream), bytes);
}

int SpoolWriter::AppendBytes(SharedStream& stream, std::string_view bytes) {
  bytes_written_ += std::ssize(bytes);
  while (!bytes.empty()) {
    const int64_t size = stream.size;
    const int64_t position = size % kSpoolBlockBytes;
    std::atomic<int32_t>& block = stream.BlockAt(size);
    if (position == 0) {
      DropOldBlocks(stream);
      block = NewBlock(/*is_first=*/size == 0);
    }
    const std::string_view part = bytes.substr(0, kSpoolBlockBytes - position);
    while (!Write(block, position, part)) {
      if (block < 0 || !MoveToMemory(stream)) return errno;
    }
    stream.size = size + std::ssize(part);
    bytes.remove_prefix(part.size());
  }
  return 0;
}

void SpoolWriter::DropOldBlocks(SharedStream& stream) {
  const int64_t limit =
      std::min<int64_t>(stream.size - kSpoolTailBytes, stream.needed_from);
  const int64_t after_head = (stream.head_bytes + kSpoolBlockBytes - 1) /
                             kSpoolBlockBytes * kSpoolBlockBytes;
  for (int64_t start = std::max<int64_t>(stream.dropped_until, after_head);
       start + kSpoolBlockBytes <= limit; start += kSpoolBlockBytes) {
    stream.dropped_until = start + kSpoolBlockBytes;
    const int32_t block = stream.BlockAt(start);
    // One block is reused at once. More come free only after a backlog, whose
    // space is given back.
    if (block >= 0 && !free_blocks_.empty()) {
      fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                SharedMemory::StartOfBlock(block), kSpoolBlockBytes);
    }
    free_blocks_.push_back(block);
  }
}

int32_t SpoolWriter::NewBlock(bool is_first) {
  if (!free_blocks_.empty()) {
    const int32_t block = free_blocks_.back();
    free_blocks_.pop_back();
    return block;
  }
  if (!is_first && !file_.valid() && !disk_failed_) {
    const char* folder = std::getenv("TMPDIR");
    file_ = Descriptor(open(folder != nullptr ? folder : "/tmp",
                            O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    disk_failed_ = !file_.valid();
    memory_.state().has_spool_file = file_.valid();
  }
  return is_first || disk_failed_ ? -++memory_blocks_ : disk_blocks_++;
}

bool SpoolWriter::MoveToMemory(SharedStream& stream) {
  disk_failed_ = true;
  std::atomic<int32_t>& block = stream.BlockAt(stream.size);
  std::string bytes(stream.size % kSpoolBlockBytes, '\0');
  const int32_t moved = -++memory_blocks_;
  if (pread(file_.get(), bytes.data(), bytes.size(),
            SharedMemory::StartOfBlock(block)) != std::ssize(bytes) ||
      !Write(moved, 0, bytes)) {
    return false;
  }
  block = moved;
  return true;
}

bool SpoolWriter::Write(int32_t block, int64_t position,
                        std::string_view bytes) const {
  position += SharedMemory::StartOfBlock(block);
  while (!bytes.empty()) {
    const ssize_t written = pwrite(block < 0 ? memory_.descriptor() : file(),
                                   bytes.data(), bytes.size(), position);
    if (written < 0) return false;
    bytes.remove_prefix(written);
    position += written;
  }
  return true;
}

}  // namespace drover::process
