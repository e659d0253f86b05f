// The checks that a master makes on each message from a worker, against the
// rules in worker_channel.proto.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

#include "absl/status/status.h"
#include "drover/v1/worker_channel.pb.h"

namespace drover {

// Cuts each job's part of the message down to the limits, so that one oversized
// job does not get its worker's channel closed. Text and diagnoses are
// truncated, a result that is too large becomes a failure, and a suspect that
// is not a valid name is dropped.
void ApplyJobLimits(v1::WorkerMessage& message);

// Calls ApplyJobLimits, then returns INVALID_ARGUMENT naming the rule that the
// message breaks, if any. A message that passes is safe to store and to show.
absl::Status CheckProtocol(v1::WorkerMessage& message, bool is_first);

// Counts the messages that a worker has sent on one channel and that the master
// has not yet acknowledged. Not thread-safe.
class UnacknowledgedMessages {
 public:
  // Records a message whose encoded size is `bytes`. Returns INVALID_ARGUMENT
  // if it breaks the rules on size, sequence or output credit.
  absl::Status Add(const v1::WorkerMessage& message, size_t bytes);
  void Acknowledge(uint64_t sequence);

  // Whether the master should stop reading until it has acknowledged more.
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
