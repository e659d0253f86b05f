// Telling a worker that keeps to worker_channel.proto from one that does not.
#pragma once

#include "absl/status/status.h"
#include "drover/v1/worker_channel.pb.h"

namespace drover {

// Says how the message breaks the protocol, if it does. Otherwise cuts its free
// text to the limits, so that it can be stored and shown as it is.
absl::Status CheckProtocol(v1::WorkerMessage& message, bool is_first);

}  // namespace drover
