// Interleaves an attempt's standard output and standard error in the order in
// which they were written.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>

#include "drover/v1/work_manager.pb.h"
#include "drover/v1/worker_channel.pb.h"
#include "server/model/output.h"

namespace drover {

// Takes a little of each stream at a time, and returns only bytes that are
// known to come next. The order comes from marks, each of which says how far
// standard output had got at some offset of standard error.
class OutputMerger {
 public:
  using Marks = google::protobuf::RepeatedPtrField<v1::OrderMark>;

  // The offsets say where to begin in each stream.
  OutputMerger(int64_t stdout_offset, int64_t stderr_offset);

  // Adds bytes that begin at `offset`. Bytes that were added before are
  // ignored, and a gap before `offset` is reported as skipped bytes.
  void Add(OutputStream stream, int64_t offset, std::string data,
           const Marks& marks);
  // Sets whether the stream is known to have bytes beyond those added so far.
  void SetMore(OutputStream stream, bool more) { at(stream).more = more; }
  // Sets whether standard error waits for the standard output that its marks
  // put before it, even if SetMore has announced none.
  void ExpectMarkedOutput(bool expect) { expect_marked_output_ = expect; }

  // Fills in every field of the next piece but `attempt`. Returns false if more
  // bytes must be added first.
  bool Next(size_t max_bytes, v1::ReadOutputResponse& piece);

  // Returns the offset just past the bytes added so far.
  int64_t end(OutputStream stream) const { return at(stream).end; }
  size_t buffered(OutputStream stream) const { return at(stream).buffered; }
  bool has_more() const { return streams_[0].more || streams_[1].more; }

 private:
  struct Chunk {
    int64_t offset;
    std::string data;
  };

  struct Buffer {
    std::deque<Chunk> chunks;
    // How many bytes of the first chunk Next has returned.
    size_t used = 0;
    // How many bytes of all chunks Next has yet to return.
    size_t buffered = 0;
    // The offsets just past the last byte returned and the last byte added.
    int64_t returned = 0;
    int64_t end = 0;
    bool more = false;

    int64_t next() const {
      return chunks.front().offset + static_cast<int64_t>(used);
    }
  };

  struct Mark {
    int64_t stderr_offset;
    int64_t stdout_offset;
  };

  Buffer& at(OutputStream stream) {
    return streams_[stream == v1::ReadOutputResponse::STDERR ? 1 : 0];
  }
  const Buffer& at(OutputStream stream) const {
    return streams_[stream == v1::ReadOutputResponse::STDERR ? 1 : 0];
  }
  // Moves bytes into `piece`, stopping at the offset `until` or at a gap.
  void Take(OutputStream stream, int64_t until, size_t max_bytes,
            v1::ReadOutputResponse& piece);

  std::array<Buffer, 2> streams_;
  // In order of offset. Next drops the marks that it has passed, so that the
  // first applies to the next byte of standard error.
  std::deque<Mark> marks_;
  bool expect_marked_output_ = false;
};

}  // namespace drover
