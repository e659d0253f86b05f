// Asks NVIDIA's management library (NVML) whether a process is using a GPU. The
// library comes with the driver, and is loaded when it is first needed.
#pragma once

#include <sys/types.h>

#include <chrono>

#include "server/process/progress/descriptors.h"

namespace drover::process {

// Whether the process, whose descriptors are given, has kept a GPU busy within
// the last `period`. It is false if NVML cannot be loaded. Thread-safe, and may
// block on a faulty driver.
bool UsedGpu(pid_t pid, const Descriptors& descriptors,
             std::chrono::nanoseconds period);

}  // namespace drover::process
