#include "server/process/launch/spool_reader.h"

#include <unistd.h>

#include <algorithm>

namespace drover::process {

SpoolSizes SpoolReader::Sizes() const {
  const auto read = [&streams = memory_.state().streams] {
    return SpoolSizes{streams[0].size, streams[1].size, streams[2].size};
  };
  // Sizes only grow, so two equal readings were all true at one moment.
  SpoolSizes sizes = read();
  for (SpoolSizes again = read(); again != sizes; again = read()) sizes = again;
  return sizes;
}

int64_t SpoolReader::NextHeld(SpoolStream stream, int64_t offset) const {
  const SharedStream& state = StateOf(stream);
  return offset < state.head_bytes
             ? offset
             : std::max<int64_t>(offset, state.dropped_until);
}

SpoolReader::Piece SpoolReader::Read(SpoolStream stream, int64_t offset,
                                     int64_t until, int64_t max_bytes) const {
  SharedStream& state = StateOf(stream);
  while ((offset = NextHeld(stream, offset)) < until) {
    int64_t end = std::min(until, offset + max_bytes);
    if (offset < state.head_bytes)
      end = std::min<int64_t>(end, state.head_bytes);
    std::string bytes(end - offset, '\0');
    int64_t next = offset;
    while (next < end) {
      const int32_t block = state.BlockAt(next);
      const int64_t position = next % kSpoolBlockBytes;
      const ssize_t size = pread(
          block < 0 ? memory_.descriptor() : file_.get(), &bytes[next - offset],
          std::min(end - next, kSpoolBlockBytes - position),
          SharedMemory::StartOfBlock(block) + position);
      if (size <= 0) break;
      next += size;
    }
    // The helper may have reused a block meanwhile.
    if (NextHeld(stream, offset) != offset) continue;
    bytes.resize(next - offset);
    if (!bytes.empty() || max_bytes == 0) return {offset, std::move(bytes)};
    // A block that cannot be read, as after its helper was killed, counts as
    // dropped.
    offset += kSpoolBlockBytes - offset % kSpoolBlockBytes;
  }
  return {.offset = until};
}

}  // namespace drover::process
