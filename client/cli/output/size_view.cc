#include "client/cli/output/size_view.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/base/quantities.h"
#include "client/cli/output/text.h"

namespace drover::cli {
namespace {

const char* MemoryControlPhrase(v1::Worker::MemoryControl control) {
  switch (control) {
    case v1::Worker::CGROUP:
      return "by cgroup v2";
    case v1::Worker::SAMPLING:
      return "by sampling";
    default:
      return "not enforced";
  }
}

const char* ConfinementPhrase(v1::Worker::Confinement confinement) {
  switch (confinement) {
    case v1::Worker::MOUNT_NAMESPACE:
      return "by mount namespace";
    case v1::Worker::LANDLOCK:
      return "by Landlock";
    case v1::Worker::OTHER_USER:
      return "jobs run as another user";
    case v1::Worker::WAIVED:
      return "NONE, which allow_unconfined permits";
    default:
      return "none, so it runs only admins' commands";
  }
}

}  // namespace

std::string CountCpus(int64_t millicpus) {
  return FormatCpus(millicpus) +
         (millicpus == kMillicpusPerSlot ? " CPU" : " CPUs");
}

v1::Size SizeAskedFor(const v1::JobSpec& spec) {
  v1::Size size;
  size.set_millicpus(spec.has_cpus()
                         ? std::llround(spec.cpus() * kMillicpusPerSlot)
                         : kMillicpusPerSlot);
  size.set_memory_bytes(spec.memory_bytes());
  size.set_gpus(spec.gpus());
  return size;
}

std::string DescribeSize(const v1::Size& size) {
  std::string text = CountCpus(size.millicpus());
  if (size.memory_bytes() > 0)
    absl::StrAppend(&text, ", ", FormatSize(size.memory_bytes()), " of memory");
  if (size.gpus() > 0) absl::StrAppend(&text, ", ", Count(size.gpus(), "GPU"));
  return text;
}

std::string DescribeNeeds(const v1::Job& job) {
  const v1::Size size = job.has_size() ? job.size() : SizeAskedFor(job.spec());
  const bool is_one_slot = size.millicpus() == kMillicpusPerSlot &&
                           size.memory_bytes() == 0 && size.gpus() == 0;
  return is_one_slot ? "" : DescribeSize(size);
}

std::string DescribeAwaitedJobs(const v1::Job& job) {
  constexpr int kMostShown = 20;
  const auto& ids = job.awaited_job_ids();
  if (ids.empty()) return "";
  const int shown = std::min(ids.size(), kMostShown);
  std::string text =
      absl::StrCat(ids.size() == 1 ? "job " : "jobs ",
                   absl::StrJoin(ids.begin(), ids.begin() + shown, ", "));
  if (shown < job.awaited_job_count())
    absl::StrAppend(&text, " and ", job.awaited_job_count() - shown, " more");
  return text + ", to which it lends its CPUs";
}

std::string DescribeJobConfinement(const v1::Job& job) {
  return job.spec().confined() ? "yes, as it was submitted or rescheduled "
                                 "without an admin's rights"
                               : "";
}

std::string DescribeReserved(const v1::Worker& worker) {
  if (!worker.has_capacity()) return "";
  const v1::Size& all = worker.capacity();
  const v1::Size& reserved = worker.reserved();
  return absl::StrCat(
      "reserved: ", FormatCpus(reserved.millicpus()), " of ",
      CountCpus(all.millicpus()), ", ", FormatSize(reserved.memory_bytes()),
      " of ", FormatSize(all.memory_bytes()), " of memory, ",
      all.gpus() == 0 && reserved.gpus() == 0
          ? "no GPUs"
          : absl::StrCat(reserved.gpus(), " of ", Count(all.gpus(), "GPU")));
}

std::string DescribeEnforcement(const v1::Worker& worker) {
  if (!worker.has_capacity()) return "";
  return absl::StrCat(
      "memory limits: ", MemoryControlPhrase(worker.memory_control()),
      "; confinement: ", ConfinementPhrase(worker.confinement()));
}

}  // namespace drover::cli
