#include "server/process/launch/command_streams.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <utility>

namespace drover::process {
namespace {

constexpr ssize_t kUsualPipeBytes = ssize_t{64} << 10;
// The next piece of input travels while the one before is written.
constexpr size_t kMaxHeldPieces = 2;

bool OpenPipe(Descriptor& reader, Descriptor& writer) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return false;
  reader = Descriptor(ends[0]);
  writer = Descriptor(ends[1]);
  return true;
}

int BytesInPipe(const Descriptor& reader) {
  int bytes = 0;
  return reader.valid() && ioctl(reader.get(), FIONREAD, &bytes) == 0 ? bytes
                                                                      : 0;
}

}  // namespace

bool OutputPipe::Open() {
  return OpenPipe(reader_, writer_) &&
         fcntl(reader_.get(), F_SETFL, O_NONBLOCK) == 0;
}

int OutputPipe::Move(bool stopping) {
  blocked_ = !spool_.HasRoom(stream_, stopping);
  int64_t moved = 0;
  return blocked_ ? 0 : MoveChunk(moved);
}

int OutputPipe::Drain() {
  blocked_ = false;
  const int64_t waiting = BytesInPipe(reader_);
  for (int64_t moved = 0, before = -1; moved < waiting && moved > before;) {
    before = moved;
    if (const int error = MoveChunk(moved)) return error;
  }
  return 0;
}

int OutputPipe::MoveChunk(int64_t& moved) {
  const ssize_t size = read(reader_.get(), buffer_.data(), buffer_.size());
  if (size <= 0) return 0;
  moved += size;
  // Linux limits all of a user's pipes to 64 MiB together, so a pipe is
  // enlarged only once it has filled up.
  if (size >= kUsualPipeBytes && !std::exchange(grown_, true))
    fcntl(reader_.get(), F_SETPIPE_SZ, static_cast<int>(buffer_.size()));
  return spool_.Append(stream_, {buffer_.data(), static_cast<size_t>(size)});
}

bool InputPipe::Open() {
  return OpenPipe(reader_, writer_) &&
         fcntl(writer_.get(), F_SETFL, O_NONBLOCK) == 0;
}

void InputPipe::Accept(Received& received) {
  if (!state_.wants_input) return;
  if (received.message.type == Message::Type::kInputCut) {
    cut_ = true;
    return;
  }
  if (cut_ || received.message.offset != state_.input_received) return;
  std::string piece = ReadWhole(received.Take(Passed::kContents));
  // If the piece could not be had, the server will send it again.
  if (received.lacks_descriptors) return;
  state_.wants_input = false;
  state_.input_received += std::ssize(piece);
  ended_ = received.message.is_last != 0;
  if (!piece.empty()) pieces_.push_back(std::move(piece));
}

bool InputPipe::Advance() {
  if (!writer_.valid()) return false;
  while (!pieces_.empty()) {
    const std::string& piece = pieces_.front();
    const ssize_t size =
        write(writer_.get(), &piece[written_], piece.size() - written_);
    if (size < 0) break;
    written_ += size;
    if (written_ < piece.size()) break;
    pieces_.pop_front();
    written_ = 0;
  }
  if (ended_) {
    if (pieces_.empty()) writer_ = Descriptor();
    return false;
  }
  // The pipe stays open after a cut, because the command would take its closing
  // for the real end of the input.
  if (cut_) {
    return pieces_.empty() && BytesInPipe(reader_) == 0 &&
           !state_.input_lost.exchange(true);
  }
  return pieces_.size() < kMaxHeldPieces && !state_.wants_input.exchange(true);
}

}  // namespace drover::process
