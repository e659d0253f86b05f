#include "server/process/memory/resident.h"

#include <string_view>

#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/tree.h"

namespace drover::process {
namespace {

int64_t LabelledKibibytes(std::string_view text, std::string_view label) {
  return static_cast<int64_t>(LabelledNumber(text, label) * 1024);
}

}  // namespace

Resident ReadResident(const std::string& folder) {
  const std::string text = ReadProcFile(folder + "/status");
  return {.anonymous = LabelledKibibytes(text, "RssAnon:") +
                       LabelledKibibytes(text, "VmSwap:"),
          .shared = LabelledKibibytes(text, "RssShmem:"),
          .mapped_files = LabelledKibibytes(text, "RssFile:")};
}

int64_t ResidentBelow(pid_t root) {
  int64_t sum = 0;
  for (const pid_t pid : Descendants(root))
    sum += ReadResident(ProcessFolder(pid)).used();
  return sum;
}

std::optional<int64_t> ReadProportional(const std::string& folder) {
  const std::string text = ReadProcFile(folder + "/smaps_rollup");
  if (LabelledText(text, "Pss_Anon:").empty()) return std::nullopt;
  return LabelledKibibytes(text, "Pss_Anon:") +
         LabelledKibibytes(text, "Pss_Shmem:") +
         LabelledKibibytes(text, "SwapPss:");
}

}  // namespace drover::process
