// The spool holds a running command's standard output and standard error, and
// decides which bytes to send to the master, and when.
#pragma once

#include <array>
#include <atomic>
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

// Readers get output from the spool while the command runs. The master is sent
// only what the store will keep, which is the head and the tail of each stream,
// and in few pieces. The head is sent after pauses that double in length. The
// tail is sent when the command ends or gets stuck, and occasionally before.
//
// The command is blocked only if it would overwrite bytes that its attached
// client has not read, or bytes of the head that are unsent. Thread-safe.
class OutputSpool {
 public:
  // How much of the end of a stream a diagnosis shows.
  static constexpr size_t kLastBytes = 2048;

  OutputSpool(const OutputLimit& limit, bool has_reader);

  // Appends to a stream, first waiting for room. Returns true if there is now
  // something to Take, or if a call to Read has been waiting for output.
  bool Write(process::StandardStream stream, std::string_view bytes);

  // Bytes are due when Take may return them. FlushIfDue makes unsent bytes due
  // if their pause is over, and returns whether that left something to Take.
  // FlushAll makes them due at once.
  bool FlushIfDue(pool::Duration running_for);
  void FlushAll();
  bool has_due() const;
  // Returns the next bytes that are due, from one stream. `max_bytes` must not
  // be 0. The caller fills in the job id and the ticket.
  std::optional<v1::Output> Take(size_t max_bytes);

  // With `may_wait`, returns nothing if there are no new bytes.
  std::optional<v1::OutputAnswer> Read(const v1::OutputQuery& query,
                                       bool may_wait);
  // Whether the attached client must read soon, or the command will be blocked.
  bool needs_reader() const;
  // Stops holding output for the attached client, which has gone.
  void DropReader();

  // Lets a command that was told to stop write a little more, so it can exit.
  void MakeRoomToStop();
  // Lifts the limit for a command that was killed, so that its pipes can drain.
  void MakeRoomToEnd();
  // Sends nothing more, and never blocks the command again.
  void Discard();

  // What a blocked Write is waiting for, if anything. Lock-free.
  Blocker blocker() const { return blocker_; }
  int64_t written(process::StandardStream stream) const;
  std::string LastBytes(process::StandardStream stream) const;

 private:
  struct StreamState {
    explicit StreamState(int64_t head_bytes) : file(head_bytes) {}

    SpoolFile file;
    // The end offset of the last piece that Take returned.
    int64_t sent = 0;
    // The range of the tail that is due to be sent.
    int64_t tail_from = 0;
    int64_t tail_until = 0;
    // The attached client has received every byte before this offset.
    int64_t acknowledged = 0;
  };

  struct Range {
    int64_t from = 0;
    int64_t until = 0;

    bool empty() const { return from >= until; }
  };

  // Records how the two streams interleave, as v1::OrderMark describes.
  struct Mark {
    int64_t stderr_offset;
    int64_t stdout_offset;
  };
  using Marks = google::protobuf::RepeatedPtrField<v1::OrderMark>;

  // Returns what a write to the stream would wait for, if max_lead_ were
  // `max_lead`.
  Blocker FindBlocker(const StreamState& stream, int64_t max_lead) const
      DROVER_REQUIRES(mutex_);
  Range Due(const StreamState& stream) const DROVER_REQUIRES(mutex_);
  bool HasDue() const DROVER_REQUIRES(mutex_);
  bool HasUnsentHead() const DROVER_REQUIRES(mutex_);
  void MakeTailsDue() DROVER_REQUIRES(mutex_);
  void AddMark() DROVER_REQUIRES(mutex_);
  // Copies the marks for a range of standard error. Returns the range's end, or
  // an earlier offset if its marks do not all fit in one chunk.
  int64_t CopyMarks(Range range, Marks& marks) const DROVER_REQUIRES(mutex_);

  void RaiseMaxLead(int64_t bytes);

  const OutputLimit limit_;
  std::atomic<Blocker> blocker_{Blocker::kNone};
  mutable Mutex mutex_;
  std::condition_variable room_;
  std::array<StreamState, 2> streams_ DROVER_GUARDED_BY(mutex_);
  std::vector<Mark> marks_ DROVER_GUARDED_BY(mutex_);
  // How many bytes the command may write past the oldest byte of a SpoolFile's
  // ring buffer that must not be overwritten.
  int64_t max_lead_ DROVER_GUARDED_BY(mutex_);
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
