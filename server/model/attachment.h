// The part of an attachment that is stored, so that it survives a restart.
#pragma once

#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "server/model/ids.h"
#include "server/model/record.pb.h"

namespace drover {

// An attachment is stored as a SavedState. The key is this prefix followed by
// the attachment's name, and the value is a record::Attachment.
inline constexpr std::string_view kAttachmentSavedStatePrefix = "attachment/";

// A set of job ids, kept as ranges so that consecutive ids take little memory.
// Each range includes both of its ends.
class JobIdRanges {
 public:
  JobIdRanges() = default;
  explicit JobIdRanges(const record::Attachment& stored);
  void Store(record::Attachment& stored) const;

  void Add(JobId first, JobId last);
  void Remove(JobId first, JobId last);

  bool Contains(JobId job) const;
  // Returns the ids in the set, in order, up to and including `last`.
  std::vector<JobId> Ids(JobId last) const;
  // Maps the first id of each range to its last.
  const absl::btree_map<JobId, JobId>& ranges() const { return ranges_; }

 private:
  // No two ranges overlap or touch.
  absl::btree_map<JobId, JobId> ranges_;
};

}  // namespace drover
