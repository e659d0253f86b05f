// How large the messages of a stream may be.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "server/master/core/call_context.h"

namespace drover {

// A reader that stops leaves a message in memory, so the more streams the
// process has, the smaller their messages are. Each holds one of these.
class StreamShare {
 public:
  StreamShare() { ++streams_; }
  ~StreamShare() { --streams_; }
  StreamShare(const StreamShare&) = delete;
  StreamShare& operator=(const StreamShare&) = delete;

  // A message takes no more once it has this much.
  size_t bytes() const {
    return std::clamp(kAmongAll / streams_, kLeast, kFullReplyBytes);
  }

 private:
  static constexpr size_t kAmongAll = 16 * kMiB;
  static constexpr size_t kLeast = 8192;
  static inline std::atomic<size_t> streams_ = 0;
};

}  // namespace drover
