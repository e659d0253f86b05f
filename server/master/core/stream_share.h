// Divides a memory budget among the open streams, by limiting the size of their
// messages.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "server/master/core/call_context.h"

namespace drover {

// Each stream holds one StreamShare. A client that stops reading leaves one
// message in the server's memory, so the more streams the process has, the
// smaller their messages are.
class StreamShare {
 public:
  StreamShare() { ++streams_; }
  ~StreamShare() { --streams_; }
  StreamShare(const StreamShare&) = delete;
  StreamShare& operator=(const StreamShare&) = delete;

  // The size at which a stream stops adding to a message.
  size_t bytes() const {
    return std::clamp(kTotalBytes / streams_, kMinBytes, kFullReplyBytes);
  }

 private:
  static constexpr size_t kTotalBytes = 16 * kMiB;
  static constexpr size_t kMinBytes = 8192;
  static inline std::atomic<size_t> streams_ = 0;
};

}  // namespace drover
