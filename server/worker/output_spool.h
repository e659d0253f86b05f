// The worker's view of a command's output, which its helper spools. It decides
// which bytes to send to the master, and when.
#pragma once

#include <array>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/base/mutex.h"
#include "drover/pool/task.h"
#include "server/channel/channel.h"
#include "server/model/output.h"
#include "server/process/launch/helper.h"
#include "server/worker/stuck_rule.h"

namespace drover::worker {

// Readers get output from the spool while the command runs. The master is sent
// only what the store will keep, which is the head and the tail of each stream,
// and in few pieces. The head is sent after pauses that double in length. The
// tail is sent when the command ends or gets stuck, and occasionally before.
//
// The command is blocked only if it gets too far ahead of its attached client,
// or of the master's storing of the head. Thread-safe.
class OutputSpool {
 public:
  // How much of the end of a stream a diagnosis shows.
  static constexpr size_t kLastBytes = 2048;

  OutputSpool(const OutputLimit& limit, bool has_reader);

  // Sets the helper that has the output. If it was taken over, this goes on
  // from what the master has stored and the client has read.
  void SetHelper(std::shared_ptr<const process::Helper> helper);
  // Takes in what the helper has spooled. Returns true if there is now
  // something to Take, or if a call to Read has been waiting for output.
  bool Update(const process::SpoolSizes& sizes);

  // Bytes are due when Take may return them. FlushIfDue makes unsent bytes due
  // if their pause is over, and returns whether that left something to Take.
  // FlushAll makes them due at once.
  bool FlushIfDue(pool::Duration running_for);
  void FlushAll();
  bool has_due() const;
  // Returns the next bytes that are due, from one stream. `max_bytes` must not
  // be 0. The caller fills in the job id and the ticket.
  std::optional<v1::Output> Take(size_t max_bytes);
  // Says that the master has made such a piece, which ends at `end`, durable.
  void NoteStored(v1::Output::Stream stream, int64_t end);

  // With `may_wait`, returns nothing if there are no new bytes.
  std::optional<v1::OutputAnswer> Read(const v1::OutputQuery& query,
                                       bool may_wait);
  // Whether the attached client must read soon, or the command will be blocked.
  bool needs_reader() const;
  // Stops holding output for the attached client, which has gone.
  void DropReader();

  // Blocks, once the command has ended, until what its attached client has not
  // read is little enough for the store, or until StopAwaitingReader.
  void AwaitReader();
  void StopAwaitingReader();
  // Sends nothing more, and never blocks the command again.
  void Discard();

  // What the command is blocked by, if anything.
  Blocker blocker() const;
  int64_t written(process::StandardStream stream) const;
  std::string LastBytes(process::StandardStream stream) const;

 private:
  struct StreamState {
    // How many bytes have been written, as of the last Update.
    int64_t size = 0;
    // The end offset of the last piece that Take returned, and of the last that
    // is durable.
    int64_t sent = 0;
    int64_t stored = 0;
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

  using Marks = google::protobuf::RepeatedPtrField<v1::OrderMark>;

  // Whether the attached client has this much of some stream still to read, not
  // counting the head.
  bool ReaderIsBehindBy(int64_t bytes) const DROVER_REQUIRES(mutex_);
  // Tells the helper which bytes it may not drop, and saves the positions.
  void Publish() DROVER_REQUIRES(mutex_);
  int64_t NeededFrom(const StreamState& stream) const DROVER_REQUIRES(mutex_);
  // Returns the first offset from `offset` on that is in the head or the tail,
  // or is needed. In a flood the helper may have dropped more since the Update.
  int64_t NextHeld(size_t index, int64_t offset) const DROVER_REQUIRES(mutex_);
  // Reads from the start of `range`. For standard error it adds the marks.
  process::SpoolReader::Piece ReadPiece(size_t index, Range range,
                                        int64_t max_bytes, Marks& marks) const
      DROVER_REQUIRES(mutex_);
  Range Due(size_t index) const DROVER_REQUIRES(mutex_);
  bool HasDue() const DROVER_REQUIRES(mutex_);
  bool HasUnsentHead() const DROVER_REQUIRES(mutex_);
  void MakeTailsDue() DROVER_REQUIRES(mutex_);
  void AddMark(process::OrderMark mark) DROVER_REQUIRES(mutex_);
  // Copies the marks for a range of standard error. Returns the range's end, or
  // an earlier offset if its marks do not all fit in one chunk.
  int64_t CopyMarks(Range range, Marks& marks) const DROVER_REQUIRES(mutex_);

  const OutputLimit limit_;
  mutable Mutex mutex_;
  std::condition_variable reader_moved_;
  // Null until the command starts.
  std::shared_ptr<const process::Helper> helper_ DROVER_GUARDED_BY(mutex_);
  std::array<StreamState, 2> streams_ DROVER_GUARDED_BY(mutex_);
  std::vector<process::OrderMark> marks_ DROVER_GUARDED_BY(mutex_);
  // How far the spool's stream of marks has been read.
  int64_t marks_read_ DROVER_GUARDED_BY(mutex_) = 0;
  bool has_reader_ DROVER_GUARDED_BY(mutex_);
  // AwaitReader is blocked, and is allowed to block.
  bool awaiting_reader_ DROVER_GUARDED_BY(mutex_) = false;
  bool may_await_reader_ DROVER_GUARDED_BY(mutex_) = true;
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
