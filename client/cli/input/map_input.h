// Where the items of `drover map` come from: standard input, or what follows
// ":::".
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/input/item_template.h"
#include "client/cli/input/lines.h"

namespace drover::cli {

// Holds one buffer of the input at most. Not thread-safe.
class MapInput {
 public:
  // Takes ":::" and the items that follow it out of `words`. Without it the
  // items are read from `fd`, which it does not own.
  static absl::StatusOr<MapInput> Open(std::vector<std::string>& words, int fd,
                                       Separator separator);

  // Up to `most` items. It waits up to `timeout` only if there are none, so no
  // item waits for the next.
  std::vector<Item> Take(size_t most, std::chrono::milliseconds timeout);

  // An item that `check` refuses is a bad one, and closes the input.
  void set_check(std::function<absl::Status(const Item&)> check) {
    check_ = std::move(check);
  }

  // Drops the items that are left.
  void Close(absl::Status why = absl::OkStatus());

  bool open() const { return reader_ || !ready_.empty(); }
  bool reading() const { return reader_.has_value(); }
  // Why it was closed early. The items before a bad one are given first.
  absl::Status status() const { return open() ? absl::OkStatus() : status_; }
  // What Item::place counts: "line", "item" or "argument".
  const char* unit() const { return unit_; }

 private:
  MapInput() = default;

  std::optional<LineReader> reader_;
  std::deque<Line> ready_;
  std::function<absl::Status(const Item&)> check_;
  absl::Status status_;
  const char* unit_ = "argument";
  int64_t taken_ = 0;
};

}  // namespace drover::cli
