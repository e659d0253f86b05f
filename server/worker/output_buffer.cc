#include "server/worker/output_buffer.h"

#include <algorithm>
#include <utility>

namespace drover::worker {
namespace {

size_t Index(process::Stream stream) { return static_cast<size_t>(stream); }

// What a chunk costs beside its bytes. It bounds the number of chunks of a
// command that alternates between its streams byte by byte.
constexpr size_t kChunkOverhead = 128;

}  // namespace

size_t OutputBuffer::Write(process::Stream stream, std::string_view bytes) {
  std::unique_lock lock(mutex_);
  Written& written = streams_.at(Index(stream));
  written.tail +=
      bytes.substr(bytes.size() - std::min(bytes.size(), kTailBytes));
  written.tail.erase(0, std::max(written.tail.size(), kTailBytes) - kTailBytes);
  while (!discarding_ &&
         buffered_ + chunks_.size() * kChunkOverhead >= capacity_) {
    holding_back_ = true;
    room_.wait(lock);
  }
  holding_back_ = false;
  const int64_t offset = written.bytes;
  written.bytes += std::ssize(bytes);
  if (discarding_) return 0;

  const auto kind = stream == process::Stream::kStdout ? v1::Output::STDOUT
                                                       : v1::Output::STDERR;
  if (chunks_.empty() || chunks_.back().stream() != kind ||
      chunks_.back().data().size() + bytes.size() > kMaxOutputChunkBytes) {
    chunks_.emplace_back().set_stream(kind);
    chunks_.back().set_offset(offset);
  }
  chunks_.back().mutable_data()->append(bytes);
  return buffered_ += bytes.size();
}

std::optional<v1::Output> OutputBuffer::Take(size_t max_bytes) {
  const std::lock_guard lock(mutex_);
  if (chunks_.empty()) return std::nullopt;
  v1::Output& oldest = chunks_.front();
  v1::Output taken;
  if (oldest.data().size() <= max_bytes) {
    taken = std::move(oldest);
    chunks_.pop_front();
  } else {
    taken.set_stream(oldest.stream());
    taken.set_offset(oldest.offset());
    taken.set_data(oldest.data().substr(0, max_bytes));
    oldest.mutable_data()->erase(0, max_bytes);
    oldest.set_offset(oldest.offset() + static_cast<int64_t>(max_bytes));
  }
  buffered_ -= taken.data().size();
  room_.notify_one();
  return taken;
}

void OutputBuffer::MakeRoomToStop() {
  const std::lock_guard lock(mutex_);
  capacity_ = kStoppingCapacity;
  room_.notify_one();
}

void OutputBuffer::Discard() {
  const std::lock_guard lock(mutex_);
  discarding_ = true;
  chunks_.clear();
  buffered_ = 0;
  room_.notify_one();
}

bool OutputBuffer::empty() const {
  const std::lock_guard lock(mutex_);
  return chunks_.empty();
}

int64_t OutputBuffer::written(process::Stream stream) const {
  const std::lock_guard lock(mutex_);
  return streams_.at(Index(stream)).bytes;
}

std::string OutputBuffer::Tail(process::Stream stream) const {
  const std::lock_guard lock(mutex_);
  return streams_.at(Index(stream)).tail;
}

}  // namespace drover::worker
