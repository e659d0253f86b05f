// Copies bytes both ways between pairs of connected sockets, on one thread.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <stop_token>
#include <thread>

#include "absl/status/status.h"
#include "client/base/descriptor.h"
#include "client/base/mutex.h"

namespace drover {

// It keeps no bytes of its own: what one socket cannot take yet stays unread in
// the other. The thread starts with the first pair. Thread-safe.
class Forwarder {
 public:
  // Passes on the bytes that have arrived, and closes all sockets.
  ~Forwarder();

  // Forwards until either socket reaches its end, and then closes both.
  absl::Status Add(Descriptor one, Descriptor other);

 private:
  using Pair = std::array<Descriptor, 2>;

  absl::Status Start() DROVER_REQUIRES(mutex_);
  void Run(const std::stop_token& stop, int events);
  // Makes epoll report the pair's next change, and its state now.
  bool Watch(int operation, uint64_t id, const Pair& pair)
      DROVER_REQUIRES(mutex_);
  void Serve(uint64_t id) DROVER_REQUIRES(mutex_);

  Mutex mutex_;
  Descriptor epoll_ DROVER_GUARDED_BY(mutex_);
  Descriptor wake_ DROVER_GUARDED_BY(mutex_);
  // The ids begin at 1, and 0 stands for `wake_`.
  std::map<uint64_t, Pair> pairs_ DROVER_GUARDED_BY(mutex_);
  uint64_t last_id_ DROVER_GUARDED_BY(mutex_) = 0;
  std::jthread thread_;
};

}  // namespace drover
