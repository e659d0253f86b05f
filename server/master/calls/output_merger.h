// Puts an attempt's two streams of output back into the order in which they
// were written.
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

// It is given a little of each stream at a time, and gives out only what is
// known to come next.
class OutputMerger {
 public:
  using Marks = google::protobuf::RepeatedPtrField<v1::OrderMark>;

  // Where each stream begins.
  OutputMerger(int64_t stdout_offset, int64_t stderr_offset);

  // Drops what has been added before. What lies between that and `offset`
  // counts as cut.
  void Add(OutputStream stream, int64_t offset, std::string data,
           const Marks& marks);
  // Says whether bytes are known to follow those that have been added.
  void SetMore(OutputStream stream, bool more) { at(stream).more = more; }
  // Whether standard error must wait for the standard output that its marks
  // name, even if no more of that is known to follow.
  void ExpectMarkedOutput(bool expect) { expect_marked_output_ = expect; }

  // Fills in all but the attempt. False if more must be added first.
  bool Next(size_t max_bytes, v1::ReadOutputResponse& piece);

  // Where the next bytes to be added belong.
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
    // How much of the first chunk has been given out.
    size_t used = 0;
    size_t buffered = 0;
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
  // Gives out bytes that lie before `until`, up to the next cut.
  void Take(OutputStream stream, int64_t until, size_t max_bytes,
            v1::ReadOutputResponse& piece);

  std::array<Buffer, 2> streams_;
  // Rising. The first holds for the next byte of standard error, if any does.
  std::deque<Mark> marks_;
  bool expect_marked_output_ = false;
};

}  // namespace drover
