// The server's side of a command's spool. See SpoolStream.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "client/base/descriptor.h"
#include "server/process/launch/shared_state.h"

namespace drover::process {

// How many bytes each stream of a spool has had, at one moment.
using SpoolSizes = std::array<int64_t, kSpoolStreams>;

// Reads while the helper writes, and takes no lock. The const methods are
// thread-safe.
class SpoolReader {
 public:
  struct Piece {
    int64_t offset = 0;
    std::string bytes;
  };

  explicit SpoolReader(const SharedMemory& memory) : memory_(memory) {}

  SpoolSizes Sizes() const;
  // Whether the spool has blocks on disk that cannot be read until SetFile.
  bool lacks_file() const {
    return memory_.state().has_spool_file && !file_.valid();
  }
  void SetFile(Descriptor file) { file_ = std::move(file); }

  // Returns the first run of bytes from `offset` up to `until` that have not
  // been dropped, at most `max_bytes` of them. If there are none, the piece is
  // empty and its offset is `until`.
  Piece Read(SpoolStream stream, int64_t offset, int64_t until,
             int64_t max_bytes) const;

  SharedStream& StateOf(SpoolStream stream) const {
    return memory_.state().streams.at(static_cast<size_t>(stream));
  }

 private:
  // Returns the first offset from `offset` on whose byte has not been dropped.
  int64_t NextHeld(SpoolStream stream, int64_t offset) const;

  const SharedMemory& memory_;
  Descriptor file_;
};

}  // namespace drover::process
