// Saved state lets a feed or an attachment store its own data, if need be in
// the same commit as the jobs that it submits.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/model/ids.h"
#include "server/model/record.pb.h"

namespace drover {

using SavedState = record::Memo;

// Puts or deletes one SavedState.
struct SavedStateWrite {
  std::string key;
  // No value means that the key is deleted.
  std::optional<std::string> value;
  // Retention keeps `jobs` while this state exists. It also keeps `index_count`
  // jobs, from `first_index` on, of the batch that is committed with it.
  std::vector<JobId> jobs;
  int first_index = 0;
  int index_count = 0;
};

// Checks the limits, and that the indexes lie within a batch of `batch_size`.
absl::Status ValidateSavedStates(std::span<const SavedStateWrite> saved_states,
                                 int batch_size);

}  // namespace drover
