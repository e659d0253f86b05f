#include "server/model/attachment.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace drover {

JobIdRanges::JobIdRanges(const record::Attachment& stored) {
  JobId last;
  for (int i = 0; i + 1 < stored.ranges_size(); i += 2) {
    const JobId first = last + stored.ranges(i);
    last = first + stored.ranges(i + 1);
    Add(first, last);
  }
}

void JobIdRanges::Store(record::Attachment& stored) const {
  JobId before;
  for (const auto& [first, last] : ranges_) {
    stored.add_ranges(first - std::exchange(before, last));
    stored.add_ranges(last - first);
  }
}

void JobIdRanges::Add(JobId first, JobId last) {
  auto next = ranges_.upper_bound(first);
  if (next != ranges_.begin() && std::prev(next)->second >= first - 1) --next;
  while (next != ranges_.end() && next->first - 1 <= last) {
    first = std::min(first, next->first);
    last = std::max(last, next->second);
    next = ranges_.erase(next);
  }
  ranges_.emplace_hint(next, first, last);
}

void JobIdRanges::Remove(JobId first, JobId last) {
  // Adding the ids first puts them all in one range, which is simple to cut.
  Add(first, last);
  const auto whole = std::prev(ranges_.upper_bound(first));
  const auto [begin, end] = *whole;
  ranges_.erase(whole);
  if (begin < first) ranges_.emplace(begin, first - 1);
  if (end > last) ranges_.emplace(last + 1, end);
}

bool JobIdRanges::Contains(JobId job) const {
  const auto after = ranges_.upper_bound(job);
  return after != ranges_.begin() && std::prev(after)->second >= job;
}

std::vector<JobId> JobIdRanges::Ids(JobId last) const {
  std::vector<JobId> ids;
  for (const auto& [first, end] : ranges_) {
    for (JobId id = first; id <= std::min(end, last); ++id) ids.push_back(id);
  }
  return ids;
}

}  // namespace drover
