// The queue that carries every input to the scheduler loop: clients' calls,
// workers' messages, closed channels and new catalogs.
#pragma once

#include <condition_variable>
#include <optional>
#include <vector>

#include "client/base/mutex.h"
#include "server/master/core/call.h"
#include "server/scheduler/step.h"

namespace drover {

struct QueuedInput {
  Input input;
  // Receives the scheduler's reply. Null unless the input is a call.
  Done<Reply> done;
};

// Thread-safe. Any thread may post, and only the scheduler loop takes. Workers
// share ownership of the queue, so they may still post after the master is
// gone.
class InputQueue {
 public:
  // Drops the input and returns false if the queue is closed.
  bool Post(QueuedInput queued);

  // Waits for inputs and returns all of them, oldest first. The list is empty
  // if the deadline passes first. Returns nullopt once the queue is closed and
  // empty.
  std::optional<std::vector<QueuedInput>> TakeAll(
      std::optional<SteadyTime> deadline);

  void Close();
  bool closed() const;

 private:
  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::vector<QueuedInput> inputs_ DROVER_GUARDED_BY(mutex_);
  bool closed_ DROVER_GUARDED_BY(mutex_) = false;
};

}  // namespace drover
