// Ids as distinct types, so that one kind cannot be passed for another.
#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"

namespace drover {

// A number that identifies one kind of thing. The default, zero, means none.
template <typename Tag, typename Number>
class Id {
 public:
  constexpr Id() = default;
  constexpr explicit Id(Number value) : value_(value) {}

  constexpr Number value() const { return value_; }
  constexpr explicit operator bool() const { return value_ != 0; }
  constexpr Id operator+(Number steps) const { return Id(value_ + steps); }
  constexpr Id operator-(Number steps) const { return Id(value_ - steps); }
  constexpr Number operator-(Id other) const { return value_ - other.value_; }
  constexpr Id& operator++() {
    ++value_;
    return *this;
  }
  constexpr auto operator<=>(const Id&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, Id id) {
    return Hash::combine(std::move(hash), id.value_);
  }
  friend std::ostream& operator<<(std::ostream& out, Id id) {
    return out << id.value_;
  }

 private:
  Number value_ = 0;
};

using JobId = Id<struct JobTag, int64_t>;
// Identifies one run of a worker process within a store. A worker that restarts
// gets a new id.
using WorkerId = Id<struct WorkerTag, uint32_t>;
// A change's position in the store's history. Each change gets the next number.
using ChangeId = Id<struct ChangeTag, int64_t>;
// Counts how often a scheduler has been started on a store. The store refuses a
// commit from an earlier epoch, so a replaced master cannot write.
using Epoch = Id<struct EpochTag, int64_t>;

template <typename T>
void SortDistinct(std::vector<T>& items) {
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
}

// The consecutive ids that one Schedule call was given.
struct JobRange {
  JobId first;
  int64_t count = 0;

  bool operator==(const JobRange&) const = default;
};

// A hash for tables of jobs, which are mostly visited in order of id. It puts
// each 16 consecutive ids next to each other, which avoids most cache misses.
// Multiplying by 0x81 copies the id's low 4 bits into both parts of an Abseil
// hash: the lowest 7 bits (the tag), and those above (the position).
struct JobIdHash {
  size_t operator()(JobId job) const {
    const auto id = static_cast<uint64_t>(job.value());
    return absl::Hash<uint64_t>()(id >> 4) ^ ((id & 15) * 0x81);
  }
};

}  // namespace drover
