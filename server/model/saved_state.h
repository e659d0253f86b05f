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

// A key and a value that a feed or an attachment keeps in the store. The
// message keeps its released name, as it is part of the stored format.
using SavedState = record::Memo;

// Puts or deletes one SavedState.
struct SavedStateWrite {
  std::string key;
  // No value means that the key is deleted.
  std::optional<std::string> value;
  // The jobs that this state refers to, which retention does not remove while
  // it exists. They are `jobs`, followed by a run of the batch that is
  // committed with this write, given by its first index and its length.
  std::vector<JobId> jobs;
  int first_index = 0;
  int index_count = 0;
};

// Checks the limits, and that the indexes lie within a batch of `batch_size`.
absl::Status ValidateSavedStates(std::span<const SavedStateWrite> saved_states,
                                 int batch_size);

}  // namespace drover
