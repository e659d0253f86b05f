#include "server/model/size.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "client/base/quantities.h"

namespace drover {

int64_t ToMillicpus(double cpus) {
  return std::llround(cpus * kMillicpusPerSlot);
}

v1::Size ToProto(const Size& size) {
  v1::Size message;
  message.set_millicpus(size.millicpus);
  message.set_memory_bytes(size.memory_bytes);
  message.set_gpus(static_cast<int32_t>(size.gpus));
  return message;
}

Size FromProto(const v1::Size& size) {
  return {size.millicpus(), size.memory_bytes(), size.gpus()};
}

std::string DescribeSize(const Size& size, const Size& relevant) {
  const int64_t millicpus = std::max<int64_t>(size.millicpus, 0);
  std::string text = absl::StrCat(
      FormatCpus(millicpus), millicpus == kMillicpusPerSlot ? " CPU" : " CPUs");
  if (relevant.memory_bytes > 0) {
    absl::StrAppend(&text, relevant.gpus > 0 ? ", " : " and ",
                    FormatSize(std::max<int64_t>(size.memory_bytes, 0)),
                    " of memory");
  }
  if (relevant.gpus > 0) {
    absl::StrAppend(&text, " and ", std::max<int64_t>(size.gpus, 0),
                    size.gpus == 1 ? " GPU" : " GPUs");
  }
  return text;
}

}  // namespace drover
