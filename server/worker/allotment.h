// A worker's account of its memory and GPUs, which all of its masters share.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "drover/v1/worker_channel.pb.h"
#include "server/model/size.h"

namespace drover::worker {

// What the assignment's job takes: one slot, unless it has asked for CPUs.
Size SizeOf(const v1::Assignment& assignment);

// What an attempt has from its arrival to its end, even while it is stuck.
struct Allotment {
  Size size() const {
    return {.memory_bytes = memory_bytes, .gpus = std::ssize(gpus)};
  }

  int64_t memory_bytes = 0;
  std::vector<std::string> gpus;  // See WorkerConfig::gpus.
};

// Used only on the dispatcher thread.
class Allotter {
 public:
  // Allotments stay valid even if they do not fit the new capacity.
  void SetCapacity(int64_t memory_bytes, std::vector<std::string> gpus);

  // Reserves the memory and GPUs of `size`, if they are free.
  std::optional<Allotment> Allot(const Size& size);
  // Reserves exactly this, free or not, for an attempt that is already running.
  void Reserve(const Allotment& allotment);
  void Release(const Allotment& allotment);

  // These two have no CPUs.
  Size capacity() const { return all_.size(); }
  const Size& reserved() const { return reserved_; }

 private:
  Allotment all_;
  Size reserved_;
  std::multiset<std::string> reserved_gpus_;
};

}  // namespace drover::worker
