// The helper's side of a command's spool. See SpoolStream.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "client/base/descriptor.h"
#include "server/process/launch/shared_state.h"

namespace drover::process {

// The first block of each stream is in memory. The others are in a file without
// a name in $TMPDIR, or in memory too if that disk has no room. A block that is
// no longer needed is reused, so a flood of output takes no more space.
class SpoolWriter {
 public:
  explicit SpoolWriter(const SharedMemory& memory) : memory_(memory) {}
  SpoolWriter(const SpoolWriter&) = delete;
  SpoolWriter& operator=(const SpoolWriter&) = delete;
  // Frees the spool's space.
  ~SpoolWriter();

  // Whether the command may write more to the stream now. One that is
  // `stopping` gets a little extra, so that it can exit.
  bool HasRoom(SpoolStream stream, bool stopping) const;
  // Appends, with or without room. Returns 0 or an errno.
  int Append(SpoolStream stream, std::string_view bytes);

  // Negative until a block has gone to disk.
  int file() const { return file_.get(); }

 private:
  SharedStream& StateOf(SpoolStream stream) const {
    return memory_.state().streams.at(static_cast<size_t>(stream));
  }
  int AppendBytes(SharedStream& stream, std::string_view bytes);
  // Frees the stream's blocks that are neither head, tail nor needed.
  void DropOldBlocks(SharedStream& stream);
  int32_t NewBlock(bool is_first);
  // Moves the stream's last block from disk to memory. Returns false on
  // failure.
  bool MoveToMemory(SharedStream& stream);
  bool Write(int32_t block, int64_t position, std::string_view bytes) const;
  bool DiskHasRoomToSpare() const;

  const SharedMemory& memory_;
  Descriptor file_;
  bool disk_failed_ = false;
  int32_t disk_blocks_ = 0;
  int32_t memory_blocks_ = 0;
  int64_t bytes_written_ = 0;
  std::vector<int32_t> free_blocks_;
  // The `stdout_offset` of the last OrderMark.
  std::optional<int64_t> last_marked_;
};

}  // namespace drover::process
