// What the server knows of an attachment that must outlive a restart.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "server/model/ids.h"
#include "server/model/record.pb.h"

namespace drover {

// The key of an attachment's memo is this and its name. The value is a
// record::Attachment.
inline constexpr std::string_view kAttachmentSavedStatePrefix = "attachment/";

// A set of jobs whose size in memory follows the number of its ranges. Each
// range includes both of its ends.
class JobIdRanges {
 public:
  JobIdRanges() = default;
  explicit JobIdRanges(const record::Attachment& stored);
  void Store(record::Attachment& stored) const;

  void Add(JobId first, JobId last);
  void Remove(JobId first, JobId last);

  bool Contains(JobId job) const;
  // In order, and none after `last`.
  std::vector<JobId> Ids(JobId last) const;
  // By the first id of each.
  const absl::btree_map<JobId, JobId>& ranges() const { return ranges_; }

 private:
  // No two overlap or touch.
  absl::btree_map<JobId, JobId> ranges_;
};

}  // namespace drover
