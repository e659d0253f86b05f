#include "server/config/gpus.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <future>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/log/log.h"

namespace drover {
namespace {

using GpuIds = std::vector<std::string>;

// A driver that is not in persistence mode takes about a second for each GPU.
constexpr std::chrono::seconds kDriverWait{10};

// Returns UUIDs, because NVML and CUDA may number the GPUs differently. This
// hangs if the driver does.
GpuIds AskNvml() {
  void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return {};
  const auto bind = [library]<typename Function>(Function*& function,
                                                 const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    return function != nullptr;
  };
  constexpr int kSuccess = 0;
  constexpr uint32_t kUuidBytes = 96;
  int (*init)() = nullptr;
  int (*get_count)(uint32_t*) = nullptr;
  int (*get_handle)(uint32_t, void**) = nullptr;
  int (*get_uuid)(void*, char*, uint32_t) = nullptr;
  int (*shut_down)() = nullptr;
  if (!bind(init, "nvmlInit_v2") || !bind(get_count, "nvmlDeviceGetCount_v2") ||
      !bind(get_handle, "nvmlDeviceGetHandleByIndex_v2") || init() != kSuccess)
    return {};
  uint32_t count = 0;
  if (get_count(&count) != kSuccess) count = 0;
  GpuIds ids;
  for (uint32_t index = 0; index < count; ++index) {
    // There is no handle for a device that the container may not open.
    void* handle = nullptr;
    if (get_handle(index, &handle) != kSuccess) continue;
    std::array<char, kUuidBytes> uuid{};
    const bool has_uuid = bind(get_uuid, "nvmlDeviceGetUUID") &&
                          get_uuid(handle, uuid.data(), kUuidBytes) == kSuccess;
    ids.push_back(has_uuid ? uuid.data() : absl::StrCat(ids.size()));
  }
  // This closes the devices, which would otherwise count as being in use.
  if (bind(shut_down, "nvmlShutdown")) shut_down();
  return ids;
}

GpuIds FindGpus() {
  static const std::shared_future<GpuIds> kAnswer = [] {
    std::packaged_task<GpuIds()> ask(AskNvml);
    std::shared_future<GpuIds> answer = ask.get_future();
    std::thread(std::move(ask)).detach();
    answer.wait_for(kDriverWait);
    return answer;
  }();
  if (kAnswer.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    return kAnswer.get();
  Log(LogLevel::kWarn,
      "the GPU driver does not answer, so no GPU was found; reload once "
      "nvidia-smi works");
  return {};
}

// Like CUDA, this stops at the first entry that names no device. If the driver
// has found none, any number passes.
GpuIds ParseVisibleDevices(const CudaVariables& variables,
                           const GpuIds& found) {
  GpuIds entries = absl::StrSplit(std::string(*variables.visible_devices), ',');
  GpuIds ids;
  for (std::string& id : entries) {
    absl::StripAsciiWhitespace(&id);
    size_t number = 0;
    if (absl::SimpleAtoi(id, &number)) {
      if (!found.empty() && number >= found.size()) break;
      // A job does not get the worker's CUDA_DEVICE_ORDER.
      if (!found.empty() && variables.in_bus_order) id = found[number];
    } else if (!id.starts_with("GPU-") && !id.starts_with("MIG-")) {
      break;
    }
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

}  // namespace

absl::StatusOr<GpuIds> ChooseGpus(GpuIds found, const CudaVariables& variables,
                                  std::optional<int> count) {
  if (!count && found.empty()) return GpuIds();
  GpuIds ids = variables.visible_devices ? ParseVisibleDevices(variables, found)
                                         : std::move(found);
  if (!count) return ids;
  if (variables.visible_devices && std::ssize(ids) < *count) {
    return absl::InvalidArgumentError(absl::StrCat(
        "gpus is ", *count, ", but CUDA_VISIBLE_DEVICES allows ", ids.size()));
  }
  while (std::ssize(ids) < *count) ids.push_back(absl::StrCat(ids.size()));
  ids.resize(static_cast<size_t>(*count));
  return ids;
}

absl::StatusOr<GpuIds> AvailableGpus(std::optional<int> count) {
  if (count == 0) return GpuIds();
  CudaVariables variables;
  if (const char* value = std::getenv("CUDA_VISIBLE_DEVICES"))
    variables.visible_devices = value;
  if (const char* value = std::getenv("CUDA_DEVICE_ORDER"))
    variables.in_bus_order = std::string_view(value) == "PCI_BUS_ID";
  return ChooseGpus(FindGpus(), variables, count);
}

}  // namespace drover
