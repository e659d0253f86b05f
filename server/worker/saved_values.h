// What a worker saves about a running command, in the memory that it shares
// with the command's helper, for the process that may take over.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "server/process/launch/helper.h"

namespace drover::worker {

// A later release reads these, so add new ones at the end. Zero must be right
// for a value that was never saved.
enum class Saved : uint8_t {
  // The worker has left the command for a restart, and has not crashed.
  kHandedOver,
  // The reasons for which the attempt has been told to stop.
  kStops,
  // The Diagnosis::Cause for which it is stuck, and three of StuckRule's times
  // in
  // nanoseconds.
  kStuckCause,
  kRunningFor,
  kProgressedAt,
  kBlockedFor,
  // The latest `stuck_after_ms` from the master.
  kStuckAfter,
  // The helper's `progress_count` at the last line that was seen.
  kProgressCount,
  // For standard output and then standard error: how much has been seen, is
  // durable at the master, and has reached the attached client.
  kStdoutSeen,
  kStderrSeen,
  kStdoutStored,
  kStderrStored,
  kStdoutRead,
  kStderrRead,
  kReaderGone,
  // ClientInput's source, and the Result::InputUse of a streamed input.
  kInputSource,
  kInputUse,
  // The fields of a MemoryRecord.
  kPeakMemory,
  kMemoryStop,
  kContainerLimit,
  kSampledMemory,
  kReachableMemory,
  kMappedFiles,
  kUsedMemory,
  kPageFaults,
};

// `index` counts on from `value`, as from standard output to standard error.
inline std::atomic<int64_t>& SavedIn(const process::Helper& helper, Saved value,
                                     size_t index = 0) {
  return helper.state().saved.at(static_cast<size_t>(value) + index);
}

}  // namespace drover::worker
