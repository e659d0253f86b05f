// Reads the items of `drover map`, from standard input or from after ":::".
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/input/item_template.h"
#include "client/cli/input/lines.h"

namespace drover::cli {

// Reads only as items are taken, so the input may be endless. Not thread-safe.
class MapInput {
 public:
  // If `words` contains ":::", this removes it and the items after it from
  // `words`. Otherwise the items are read from `fd`, which the caller still
  // owns.
  static absl::StatusOr<MapInput> Open(std::vector<std::string>& words, int fd,
                                       Separator separator);

  // Returns up to `most` items. It waits, for up to 100 ms, only if no item is
  // ready, so that a slow input never delays the items already read.
  std::vector<Item> Take(size_t most);

  // Ends the input, and drops the items that have not been taken.
  void Close(absl::Status why = absl::OkStatus());

  // Whether Take may return more items.
  bool open() const { return reader_ || !ready_.empty(); }
  bool is_reading_fd() const { return reader_.has_value(); }
  // The error that ended the input, if any. It is OK until all of the items
  // before the error have been taken.
  absl::Status status() const { return open() ? absl::OkStatus() : status_; }
  // What Item::position counts: "line", "item" or "argument".
  const char* unit() const { return unit_; }

 private:
  MapInput() = default;

  std::optional<LineReader> reader_;
  std::deque<Line> ready_;
  absl::Status status_;
  const char* unit_ = "argument";
  int64_t taken_ = 0;
};

}  // namespace drover::cli
