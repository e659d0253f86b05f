#include "server/model/saved_state.h"

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"

namespace drover {

absl::Status ValidateSavedStates(std::span<const SavedStateWrite> saved_states,
                                 int batch_size) {
  if (saved_states.size() > kMaxSavedStatesPerCall) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the limit is ", kMaxSavedStatesPerCall, " saved states a call"));
  }
  for (const SavedStateWrite& saved_state : saved_states) {
    if (saved_state.key.empty() ||
        saved_state.key.size() > kMaxSavedStateKeyBytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("a saved state's key must have from 1 to ",
                       kMaxSavedStateKeyBytes, " bytes"));
    }
    if (saved_state.value &&
        saved_state.value->size() > kMaxSavedStateValueBytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("a saved state's value is longer than ",
                       kMaxSavedStateValueBytes, " bytes"));
    }
    if (saved_state.first_index < 0 || saved_state.index_count < 0 ||
        saved_state.index_count > batch_size - saved_state.first_index) {
      return absl::InvalidArgumentError(
          "a saved state names indexes that its batch does not have");
    }
  }
  return absl::OkStatus();
}

}  // namespace drover
