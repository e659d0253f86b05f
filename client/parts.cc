#include "client/parts.h"

#include <algorithm>

#include "google/protobuf/io/coded_stream.h"

namespace drover::client {
namespace {

// With its tag and its length.
size_t FieldBytes(const v1::JobSpec& spec) {
  const size_t bytes = spec.ByteSizeLong();
  return 1 + google::protobuf::io::CodedOutputStream::VarintSize64(bytes) +
         bytes;
}

}  // namespace

int EndOfPart(const v1::ScheduleRequest& request, int begin) {
  constexpr size_t kRequestIdBytes = 3 + 128;
  size_t bytes = kRequestIdBytes + FieldBytes(request.defaults());
  int end = begin;
  while (end < request.jobs_size() && end - begin < kMaxJobsPerSchedule) {
    bytes += FieldBytes(request.jobs(end));
    if (bytes > kMaxScheduleBytes && end > begin) break;
    ++end;
  }
  return end;
}

std::vector<std::span<const JobId>> SplitIds(std::span<const JobId> ids) {
  std::vector<std::span<const JobId>> parts;
  while (!ids.empty()) {
    parts.push_back(ids.first(std::min(ids.size(), kMaxIdsPerCall)));
    ids = ids.subspan(parts.back().size());
  }
  return parts;
}

std::vector<JobId> DistinctIds(std::span<const JobId> ids) {
  std::vector<JobId> distinct(ids.begin(), ids.end());
  if (!std::ranges::is_sorted(distinct)) std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  return distinct;
}

}  // namespace drover::client
