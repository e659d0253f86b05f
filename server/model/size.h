// An amount of CPUs, memory and GPUs: what a job needs, or what a worker has.
#pragma once

#include <cstdint>
#include <string>

#include "client/base/limits.h"
#include "drover/v1/job.pb.h"

namespace drover {

inline constexpr int64_t kMillicpusPerSlot = 1000;

struct Size {
  // Whether none of the three amounts is more than `room` has. An amount of
  // zero always fits, even if `room` is overdrawn.
  bool FitsIn(const Size& room) const {
    return (millicpus == 0 || millicpus <= room.millicpus) &&
           (memory_bytes == 0 || memory_bytes <= room.memory_bytes) &&
           (gpus == 0 || gpus <= room.gpus);
  }

  Size& operator+=(const Size& other) {
    millicpus += other.millicpus;
    memory_bytes += other.memory_bytes;
    gpus += other.gpus;
    return *this;
  }
  Size& operator-=(const Size& other) {
    millicpus -= other.millicpus;
    memory_bytes -= other.memory_bytes;
    gpus -= other.gpus;
    return *this;
  }
  friend Size operator+(Size a, const Size& b) { return a += b; }
  friend Size operator-(Size a, const Size& b) { return a -= b; }
  bool operator==(const Size&) const = default;

  int64_t millicpus = 0;
  int64_t memory_bytes = 0;
  int64_t gpus = 0;
};

// The size of a job that asks for nothing.
inline constexpr Size kOneSlot{.millicpus = kMillicpusPerSlot};

// Rounds to the nearest thousandth. `cpus` must be within the limits.
int64_t ToMillicpus(double cpus);

v1::Size ToProto(const Size& size);
Size FromProto(const v1::Size& size);

// For example, "1 CPU" or "4 CPUs, 8 GiB of memory and 1 GPU". Memory and GPUs
// are named only if `relevant` has some. A negative amount is shown as 0.
std::string DescribeSize(const Size& size, const Size& relevant);
inline std::string DescribeSize(const Size& size) {
  return DescribeSize(size, size);
}

}  // namespace drover
