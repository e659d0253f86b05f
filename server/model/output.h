// Jobs' standard output and error as they are stored, and how much is kept.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <limits>
#include <string>

#include "client/base/limits.h"
#include "drover/v1/work_manager.pb.h"
#include "server/model/ids.h"

namespace drover {

// How much the store keeps of one stream of one attempt: the first `head_bytes`
// and the last `tail_bytes`.
struct OutputLimit {
  // Divides JobSpec.keep_output_bytes between the head and the tail.
  static constexpr OutputLimit Of(int64_t keep_bytes) {
    const int64_t tail = std::min(keep_bytes / 2, kMaxOutputTailBytes);
    return {.head_bytes = keep_bytes - tail, .tail_bytes = tail};
  }
  // Keeps the whole stream.
  static constexpr OutputLimit None() {
    return {.head_bytes = std::numeric_limits<int64_t>::max() / 2};
  }

  int64_t head_bytes = 0;
  int64_t tail_bytes = 0;
};

using OutputStream = v1::ReadOutputResponse::Stream;

struct OutputKey {
  JobId job;
  int32_t attempt = 0;
  OutputStream stream = v1::ReadOutputResponse::STDOUT;

  auto operator<=>(const OutputKey&) const = default;
};

struct OutputChunk {
  OutputKey key;
  int64_t offset = 0;
  std::string data;
  // A serialized record::OrderMarks, which says how the two streams were
  // interleaved. It may also have marks for bytes before and after `data`.
  std::string marks;
  // The limit that the store applies to the stream when it writes this chunk.
  // The limit itself is not stored.
  OutputLimit limit = OutputLimit::Of(kDefaultKeptOutputBytes);
  // Whether some of the bytes may have come before, in chunks with other
  // boundaries. Those bytes are then not written again.
  bool may_repeat = false;
};

}  // namespace drover
