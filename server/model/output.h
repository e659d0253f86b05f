// What jobs write, and how much of it is kept.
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

// What the store keeps of one stream of one attempt: its first `head_bytes` and
// its last `tail_bytes`.
struct OutputLimit {
  // As JobSpec.keep_output_bytes describes.
  static constexpr OutputLimit Of(int64_t keep_bytes) {
    const int64_t tail = std::min(keep_bytes / 2, kMaxOutputTailBytes);
    return {.head_bytes = keep_bytes - tail, .tail_bytes = tail};
  }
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
  // A serialized record::OrderMarks. It may have marks for bytes on either side
  // of `data` too.
  std::string marks;
  // Applied to the stream when the chunk is written. It is not stored.
  OutputLimit limit = OutputLimit::Of(kDefaultKeptOutputBytes);
};

}  // namespace drover
