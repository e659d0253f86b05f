#include "client/parts.h"

#include <algorithm>

#include "absl/numeric/int128.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/base/limits.h"
#include "google/protobuf/io/coded_stream.h"

namespace drover::client {
namespace {

// Returns the size of `spec` as a field of a request, with its tag and length.
size_t FieldBytes(const v1::JobSpec& spec) {
  const size_t bytes = spec.ByteSizeLong();
  return 1 + google::protobuf::io::CodedOutputStream::VarintSize64(bytes) +
         bytes;
}

// Returns the FNV-1a hash in hexadecimal. Abseil's hashes will not do, because
// they differ from one process to the next.
std::string StableHash(const std::string& bytes) {
  constexpr absl::uint128 kPrime = absl::MakeUint128(0x1000000, 0x13b);
  absl::uint128 hash =
      absl::MakeUint128(0x6c62272e07bb0142, 0x62b821756295c58d);
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * kPrime;
  return absl::StrFormat("%032x", hash);
}

}  // namespace

std::string RequestIdOfPart(const std::string& whole, int begin) {
  if (begin == 0) return whole;
  const std::string suffix = absl::StrCat("+", begin);
  const bool fits = whole.size() + suffix.size() <= kMaxRequestIdBytes;
  return (fits ? whole : StableHash(whole)) + suffix;
}

int EndOfPart(const v1::ScheduleRequest& request, int begin) {
  // The field's tag and length take 3 bytes.
  constexpr size_t kRequestIdBytes = 3 + kMaxRequestIdBytes;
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
    parts.push_back(ids.first(std::min<size_t>(ids.size(), kMaxIdsPerCall)));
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
