#include "server/model/cursor.h"

#include <cstdint>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace drover {

std::string FormatCursor(const StoreHead& head, ChangeId change) {
  return absl::StrCat(absl::Hex(head.store_id), "-", absl::Hex(change.value()));
}

absl::Status CursorExpired() {
  return absl::OutOfRangeError(
      "cursor has expired: the events that follow it have been removed");
}

absl::StatusOr<ChangeId> ParseCursor(const StoreHead& head,
                                     const std::string& cursor) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(cursor, absl::MaxSplits('-', 1));
  uint32_t store_id = 0;
  int64_t change = 0;
  if (!absl::SimpleHexAtoi(parts.first, &store_id) ||
      !absl::SimpleHexAtoi(parts.second, &change) || change < 0) {
    return absl::InvalidArgumentError("cursor is not one that Watch gave");
  }
  if (store_id != head.store_id || ChangeId(change) > head.last_change) {
    return absl::OutOfRangeError(
        "cursor is from another store, or from before this one was restored");
  }
  if (ChangeId(change) < head.horizon) return CursorExpired();
  return ChangeId(change);
}

}  // namespace drover
