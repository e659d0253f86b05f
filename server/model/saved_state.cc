#include "server/model/saved_state.h"

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"

namespace drover {

absl::Status ValidateMemos(std::span<const MemoWrite> memos, int batch_size) {
  if (memos.size() > kMaxMemosPerCall) {
    return absl::InvalidArgumentError(
        absl::StrCat("the limit is ", kMaxMemosPerCall, " memos a call"));
  }
  for (const MemoWrite& memo : memos) {
    if (memo.key.empty() || memo.key.size() > kMaxMemoKeyBytes) {
      return absl::InvalidArgumentError(absl::StrCat(
          "a memo's key must have from 1 to ", kMaxMemoKeyBytes, " bytes"));
    }
    if (memo.value && memo.value->size() > kMaxMemoValueBytes) {
      return absl::InvalidArgumentError(absl::StrCat(
          "a memo's value is longer than ", kMaxMemoValueBytes, " bytes"));
    }
    if (memo.first_place < 0 || memo.places < 0 ||
        memo.places > batch_size - memo.first_place) {
      return absl::InvalidArgumentError(
          "a memo names places that its batch does not have");
    }
  }
  return absl::OkStatus();
}

}  // namespace drover
