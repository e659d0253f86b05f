// Telling a worker that keeps to worker_channel.proto from one that does not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

#include "absl/status/status.h"
#include "drover/v1/worker_channel.pb.h"

namespace drover {

// Brings what the message says of each job within the limits, so that one job
// cannot cost a worker its channel. Text and diagnoses are cut, and a result
// that is too large becomes a failure.
void ApplyJobLimits(v1::WorkerMessage& message);

// Applies those limits, and says how the message breaks the protocol, if it
// does. Otherwise it can be stored and shown as it is.
absl::Status CheckProtocol(v1::WorkerMessage& message, bool is_first);

// What a worker has sent on one channel and has not had acknowledged. Not
// thread-safe.
class UnacknowledgedMessages {
 public:
  // Says how the message, of that many bytes, breaks the rules on size,
  // sequence or output credit, if it does.
  absl::Status Add(const v1::WorkerMessage& message, size_t bytes);
  void Acknowledge(uint64_t sequence);

  // The master should read no more until it has acknowledged some.
  bool full() const;

 private:
  struct Item {
    uint64_t sequence;
    size_t bytes;
    size_t output_bytes;
  };

  std::deque<Item> items_;
  uint64_t last_sequence_ = 0;
  size_t bytes_ = 0;
  size_t output_bytes_ = 0;
};

}  // namespace drover
