#include "server/process/progress/gpu.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

// These have the layouts of NVML's nvmlProcessUtilizationSample_t and
// nvmlUtilization_t. Every use is a percentage.
struct NvmlProcessSample {
  uint32_t pid;
  uint64_t time_us;
  std::array<uint32_t, 4> use;  // Compute, memory, encoder and decoder.
};
struct NvmlDeviceSample {
  uint32_t compute;
  uint32_t memory;
};

class Nvml {
 public:
  Nvml() {
    void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return;
    const auto bind = [library]<typename Function>(Function*& function,
                                                   const char* name) {
      function = reinterpret_cast<Function*>(dlsym(library, name));
      return function != nullptr;
    };
    int (*init)() = nullptr;
    int (*get_count)(uint32_t*) = nullptr;
    int (*get_handle)(uint32_t, void**) = nullptr;
    int (*get_minor)(void*, uint32_t*) = nullptr;
    uint32_t count = 0;
    if (!bind(init, "nvmlInit_v2") ||
        !bind(get_count, "nvmlDeviceGetCount_v2") ||
        !bind(get_handle, "nvmlDeviceGetHandleByIndex_v2") ||
        !bind(get_minor, "nvmlDeviceGetMinorNumber") ||
        !bind(get_process_use_, "nvmlDeviceGetProcessUtilization") ||
        !bind(get_device_use_, "nvmlDeviceGetUtilizationRates") ||
        init() != kSuccess || get_count(&count) != kSuccess) {
      return;
    }
    for (uint32_t index = 0; index < count; ++index) {
      void* handle = nullptr;
      uint32_t minor = 0;
      if (get_handle(index, &handle) == kSuccess &&
          get_minor(handle, &minor) == kSuccess)
        devices_.push_back({handle, absl::StrCat("/dev/nvidia", minor)});
    }
  }

  bool IsUsedBy(pid_t pid, const Descriptors& descriptors,
                std::chrono::nanoseconds period) const {
    return std::ranges::any_of(devices_, [&](const Device& device) {
      const auto is_device = [&](const auto& entry) {
        return entry.second.link == device.path;
      };
      if (std::ranges::none_of(descriptors.entries(), is_device)) return false;
      const std::optional<bool> used = UseByProcess(device, pid, period);
      return used ? *used : IsBusy(device);
    });
  }

 private:
  static constexpr int kSuccess = 0;
  static constexpr int kNoSamples = 6;  // NVML_ERROR_NOT_FOUND.

  struct Device {
    void* handle;
    std::string path;
  };

  // Returns nullopt if NVML cannot say which process used the device.
  std::optional<bool> UseByProcess(const Device& device, pid_t pid,
                                   std::chrono::nanoseconds period) const {
    // NVML knows processes by their pids on the host, which are no use in a
    // container. Only on the host is pid 2 the kernel's thread kthreadd.
    const std::optional<TaskStat> pid_two = ReadStat(ProcessFolder(2));
    if (!pid_two || pid_two->name != "kthreadd") return std::nullopt;

    // The driver takes its own samples up to a second apart.
    const auto since = std::chrono::system_clock::now().time_since_epoch() -
                       period - std::chrono::seconds(1);
    constexpr uint32_t kMaxSamples = 1024;
    std::vector<NvmlProcessSample> samples(kMaxSamples);
    uint32_t count = kMaxSamples;
    const int status = get_process_use_(device.handle, samples.data(), &count,
                                        since / std::chrono::microseconds(1));
    if (status == kNoSamples) return false;
    if (status != kSuccess) return std::nullopt;
    samples.resize(std::min(count, kMaxSamples));
    return std::ranges::any_of(samples, [pid](const NvmlProcessSample& sample) {
      return static_cast<pid_t>(sample.pid) == pid &&
             std::ranges::max(sample.use) > 0;
    });
  }

  bool IsBusy(const Device& device) const {
    NvmlDeviceSample sample = {};
    return get_device_use_(device.handle, &sample) == kSuccess &&
           sample.compute > 0;
  }

  int (*get_process_use_)(void*, NvmlProcessSample*, uint32_t*,
                          uint64_t) = nullptr;
  int (*get_device_use_)(void*, NvmlDeviceSample*) = nullptr;
  std::vector<Device> devices_;
};

}  // namespace

bool UsedGpu(pid_t pid, const Descriptors& descriptors,
             std::chrono::nanoseconds period) {
  // It is never destroyed, because a hung thread can outlive main.
  static const Nvml* const kNvml = new Nvml;
  return kNvml->IsUsedBy(pid, descriptors, period);
}

}  // namespace drover::process
