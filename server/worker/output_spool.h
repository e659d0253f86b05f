#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/base/mutex.h"
#include "drover/pool/task.h"
#include "server/channel/channel.h"
#include "server/model/output.h"
#include "server/process/command.h"
#include "server/worker/spool_file.h"
#include "server/worker/stuck_rule.h"

namespace drover::worker {

// What one command has written. Readers get it from here while the command
// runs, and the master is sent only what the store will keep, in few pieces:
// the beginning of each stream after pauses that double, and its end when the
// command ends or gets stuck, and now and then before that.
//
// The command is held up only if it would overwrite bytes that its attached
// client has not read, or kept bytes that are unsent. Thread-safe.
class OutputSpool {
 public:
  // How much of the end of a stream a diagnosis shows.
  static constexpr size_t kLastBytes = 2048;

  OutputSpool(const OutputLimit& limit, bool has_reader);

  // Waits for room. Returns whether there is news: something to Take, or what a
  // call to Read has been waiting for.
  bool Write(process::Stream stream, std::string_view bytes);

  // Each returns whether it has made something due to be sent.
  bool FlushIfDue(pool::Duration running_for);
  bool FlushAll();
  bool has_due() const;
  // The next bytes that are due, at most `max_bytes` (not 0) of one stream,
  // with the job left for the caller to fill in.
  std::optional<v1::Output> Take(size_t max_bytes);

  // With `may_wait`, gives nothing while there are no bytes to give.
  std::optional<v1::OutputAnswer> Read(const v1::OutputQuery& query,
                                       bool may_wait);
  // Whether the attached client must read soon for the command to go on.
  bool needs_reader() const;
  // The attached client has gone.
  void DropReader();

  // For a command that is told to stop, and then for one that has been killed:
  // they make room for its last words, and for what its pipes still hold.
  void MakeRoomToStop();
  void MakeRoomToEnd();
  // Nothing more is sent, and the command is never held up again.
  void Discard();

  // What a writer is waiting for, if any is. Lock-free.
  Blocker blocker() const { return blocker_; }
  int64_t written(process::Stream stream) const;
  std::string LastBytes(process::Stream stream) const;

 private:
  struct StreamState {
    explicit StreamState(int64_t head_bytes) : file(head_bytes) {}

    SpoolFile file;
    // The end of the last piece that was taken.
    int64_t sent = 0;
    // Beyond the head, the bytes in this range are due.
    int64_t tail_from = 0;
    int64_t tail_until = 0;
    // The attached client has all before this.
    int64_t acknowledged = 0;
  };

  struct Range {
    int64_t from = 0;
    int64_t until = 0;

    bool empty() const { return from >= until; }
  };

  struct Mark {
    int64_t stderr_offset;
    int64_t stdout_offset;
  };
  using Marks = google::protobuf::RepeatedPtrField<v1::OrderMark>;

  // Returns what a write to the stream would wait for, given that window.
  Blocker FindBlocker(const StreamState& stream, int64_t window) const
      DROVER_REQUIRES(mutex_);
  // Returns the stream's next bytes that are due to be sent.
  Range Due(const StreamState& stream) const DROVER_REQUIRES(mutex_);
  bool HasDue() const DROVER_REQUIRES(mutex_);
  bool HasUnsentHead() const DROVER_REQUIRES(mutex_);
  void MakeTailsDue() DROVER_REQUIRES(mutex_);
  void AddMark() DROVER_REQUIRES(mutex_);
  // Copies the marks for a range of standard error. Returns the range's end, or
  // an earlier offset if its marks do not all fit in one chunk.
  int64_t CopyMarks(Range range, Marks& marks) const DROVER_REQUIRES(mutex_);

  void SetWindow(int64_t bytes);

  const OutputLimit limit_;
  std::atomic<Blocker> blocker_{Blocker::kNone};
  mutable Mutex mutex_;
  std::condition_variable room_;
  std::array<StreamState, 2> streams_ DROVER_GUARDED_BY(mutex_);
  std::vector<Mark> marks_ DROVER_GUARDED_BY(mutex_);
  // How many bytes the command may write past the oldest byte of the ring that
  // must not be overwritten.
  int64_t window_ DROVER_GUARDED_BY(mutex_);
  bool has_reader_ DROVER_GUARDED_BY(mutex_);
  bool discarding_ DROVER_GUARDED_BY(mutex_) = false;
  // A call to Read has found nothing, and nothing has been written since.
  bool awaited_ DROVER_GUARDED_BY(mutex_) = false;
  // Starts as true, so that the command's first bytes are sent at once.
  bool head_due_ DROVER_GUARDED_BY(mutex_) = true;
  pool::Duration head_pause_ DROVER_GUARDED_BY(mutex_);
  pool::Duration tail_pause_ DROVER_GUARDED_BY(mutex_);
  // When the current pauses end, in the attempt's running time. Each is unset
  // while there is nothing to send.
  std::optional<pool::Duration> next_head_flush_ DROVER_GUARDED_BY(mutex_);
  std::optional<pool::Duration> next_tail_flush_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::worker
