// Finds the NVIDIA GPUs that a worker may give to its jobs.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace drover {

// What CUDA's variables say in the worker's own environment.
struct CudaVariables {
  std::optional<std::string_view> visible_devices;
  // CUDA_DEVICE_ORDER makes CUDA number the GPUs as the driver does.
  bool in_bus_order = false;
};

// Returns ChooseGpus for this machine and this process's environment.
// The driver is asked once. If it takes over 10 seconds, this logs a warning
// and goes on without its answer, which a later call may have. Thread-safe.
absl::StatusOr<std::vector<std::string>> AvailableGpus(
    std::optional<int> count);

// Returns the ids of a worker's GPUs, as CUDA_VISIBLE_DEVICES takes them. They
// are those that the driver has `found`, or the `visible_devices` if
// that is set. `count` overrides how many there are: further ones are numbered,
// but none is added to the `visible_devices`.
absl::StatusOr<std::vector<std::string>> ChooseGpus(
    std::vector<std::string> found, const CudaVariables& variables,
    std::optional<int> count);

}  // namespace drover
