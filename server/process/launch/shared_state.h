// The memory that a helper shares with its server, for one command. All that is
// known about that command is here, so a new server can go on where the last
// one stopped, at whatever moment that was.
//
// The layout is part of the protocol (see protocol.h). A new field takes some
// of `unused`.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <utility>

#include "client/base/descriptor.h"
#include "server/process/command.h"
#include "server/process/launch/spawn_request.h"

namespace drover::process {

// A command's output is kept in a *spool*, which has the head of each stream
// and its tail, and whatever between them the server still needs. A third
// stream has an OrderMark for each turn from standard output to standard error.
enum class SpoolStream : uint8_t { kStdout, kStderr, kMarks };
inline constexpr size_t kSpoolStreams = 3;

// Says that the standard error from `stderr_offset` on was written when
// standard output had reached `stdout_offset`.
struct OrderMark {
  int64_t stderr_offset = 0;
  int64_t stdout_offset = 0;
};

inline constexpr int64_t kSpoolBlockBytes = int64_t{256} << 10;
inline constexpr int64_t kMaxSpoolHeadBytes = int64_t{8} << 20;
inline constexpr int64_t kSpoolTailBytes = int64_t{8} << 20;
// A spool of up to this size is small: it takes no descriptor of its own, and
// its memory is not given back.
inline constexpr int64_t kSmallSpoolBytes = int64_t{16} << 10;
// A command waits when it has written this far beyond what the server needs.
// The second limit applies while nobody can take the output.
inline constexpr int64_t kLeadBytes = int64_t{6} << 20;
inline constexpr int64_t kLeadBytesWhileAway = int64_t{1} << 30;
inline constexpr int64_t kNothingNeeded = std::numeric_limits<int64_t>::max();

// One stream of a spool, which is stored in blocks.
struct SharedStream {
  static constexpr int64_t kHeadBlocks = kMaxSpoolHeadBytes / kSpoolBlockBytes;
  // There is some room beyond the lead for what is in a pipe at the end.
  static constexpr int64_t kOtherBlocks =
      2 * kLeadBytesWhileAway / kSpoolBlockBytes;

  // Where the block with the byte at `offset` is. A number from 0 up counts
  // blocks in the spool's file on disk, and one from -1 down counts those that
  // follow the SharedState in its own file.
  std::atomic<int32_t>& BlockAt(int64_t offset) {
    const int64_t block = offset / kSpoolBlockBytes;
    return blocks.at(block < kHeadBlocks ? block
                                         : kHeadBlocks + block % kOtherBlocks);
  }

  // The server sets these two. The first `head_bytes` are never dropped, and
  // nor is anything from `needed_from` on.
  std::atomic<int64_t> head_bytes;
  std::atomic<int64_t> needed_from;
  // How many bytes have been written, including those since dropped.
  std::atomic<int64_t> size;
  // The bytes from the end of the head up to here are gone. The helper raises
  // this before it reuses their blocks.
  std::atomic<int64_t> dropped_until;
  std::array<std::atomic<int32_t>, kHeadBlocks + kOtherBlocks> blocks;
};

struct ExitReport {
  SpawnFailure spawn_failure;
  int64_t cpu_microseconds = 0;
  uint64_t peak_memory_bytes = 0;
  uint64_t page_faults = 0;
  int32_t wait_status = 0;
  // The errno for which output could not be spooled and the tree was killed.
  int32_t spool_error = 0;
  bool lease_ran_out = false;
  // The command failed, and the helper itself had been sent SIGTERM.
  bool got_sigterm = false;
};

struct SharedState {
  using TimePoint = std::chrono::steady_clock::time_point;

  enum class Phase : int32_t {
    kIdle,
    // The server has sent a command, and the helper has not yet read it.
    kSent,
    kRunning,
    // The tree is gone, and `exit_report` and `ended_at` are set.
    kEnded,
  };

  // Prepares for a new command. Only the server calls it, while the phase is
  // kIdle.
  void Reset();

  std::atomic<Phase> phase;
  // A kLook is on its way to the server, so another would be needless.
  std::atomic<bool> look_sent;

  // The server sets this group.

  // The command is to outlive the server. See Keeping.
  std::atomic<bool> kept;
  // Nobody can take output for now. The helper sets it if the server goes.
  std::atomic<bool> away;
  std::atomic<bool> streams_stdin;
  std::atomic<std::chrono::milliseconds> wait_for_server;
  std::atomic<TimePoint> started_at;
  // The launcher's caller may use these as it likes. They start as zeros.
  std::array<std::atomic<int64_t>, 32> saved;

  // The helper sets this group.

  // When a command without a lease is killed if it has no server. It is unset
  // until the server goes, and a new server unsets it once it is serving.
  std::atomic<TimePoint> give_up_at;
  std::atomic<TimePoint> ended_at;
  ExitReport exit_report;
  // The main process has exited by itself, and others are left.
  std::atomic<bool> has_leftovers;
  std::atomic<bool> suspended;
  std::atomic<bool> has_spool_file;
  // The command has output to write, and is too far ahead.
  std::atomic<bool> waits_for_room;
  // The helper would take the piece of input at `input_received`.
  std::atomic<bool> wants_input;
  // The input was cut short, and the command has read all that there was.
  std::atomic<bool> input_lost;
  std::atomic<int64_t> input_received;
  // The latest line of $DROVER_PROGRESS. The count rises by one before the line
  // is replaced, and by one after.
  std::atomic<uint32_t> progress_count;
  std::atomic<uint32_t> progress_size;
  std::array<std::atomic<char>, kMaxProgressLineBytes> progress_line;

  std::array<int64_t, 64> unused;
  std::array<SharedStream, kSpoolStreams> streams;
};

// A mapping of a SharedState. Its file also holds the spool's blocks that are
// not on disk.
class SharedMemory {
 public:
  // On failure, these two return null and set errno.
  static std::unique_ptr<SharedMemory> Create();
  static std::unique_ptr<SharedMemory> Open(Descriptor file);

  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  SharedState& state() const { return *state_; }
  int descriptor() const { return file_.get(); }

  // Returns where a block begins in its file. See SharedStream::BlockAt.
  static int64_t StartOfBlock(int32_t block);

 private:
  SharedMemory(Descriptor file, SharedState* state)
      : file_(std::move(file)), state_(state) {}

  const Descriptor file_;
  SharedState* const state_;
};

}  // namespace drover::process
