// Helpers for tests that use a store. They throw on any error, which fails the
// test.
#pragma once

#include <span>
#include <stdexcept>
#include <utility>

#include "absl/status/statusor.h"
#include "server/store/commit_to_rows.h"

namespace drover {

inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename Value>
Value Must(absl::StatusOr<Value> value) {
  Must(value.status());
  return *std::move(value);
}

// Writes the commits as one transaction, and advances `head`.
inline void MustWrite(std::span<Commit* const> commits, StoreHead& head,
                      Store& store) {
  Rows rows = Must(CommitsToRows(commits, head, store));
  head = rows.head;
  Must(store.Write(std::move(rows)));
}

}  // namespace drover
