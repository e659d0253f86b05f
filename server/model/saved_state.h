// Small durable records for the parts of the server that submit jobs.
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
  // None deletes the memo.
  std::optional<std::string> value;
  // The jobs that it names, and so keeps from being removed: these, and then
  // those at these places of the batch that it is committed with.
  std::vector<JobId> jobs;
  int first_place = 0;
  int places = 0;
};

absl::Status ValidateSavedStates(std::span<const SavedStateWrite> saved_states,
                                 int batch_size);

}  // namespace drover
