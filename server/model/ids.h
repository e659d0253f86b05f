// The kinds of number that name things, as types that cannot be mixed up.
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

// Zero, the default, names nothing.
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
// One life of one worker process, as one store knows it.
using WorkerId = Id<struct WorkerTag, uint32_t>;
// A change's place in the store's history. It rises by one with each change.
using ChangeId = Id<struct ChangeTag, int64_t>;
// One term of one master over a store. A commit from an earlier term is
// refused.
using Epoch = Id<struct EpochTag, int64_t>;

inline void SortDistinct(std::vector<JobId>& jobs) {
  std::ranges::sort(jobs);
  jobs.erase(std::ranges::unique(jobs).begin(), jobs.end());
}

// The ids first, first + 1, ... of one Schedule.
struct JobRange {
  JobId first;
  int64_t count = 0;

  bool operator==(const JobRange&) const = default;
};

// For tables of jobs, which are mostly visited in order of id. It keeps each
// run of 16 ids together in an Abseil table, whose low 7 bits are no part of
// the position, and so spares most of the cache misses.
struct RunHash {
  size_t operator()(JobId job) const {
    const auto id = static_cast<uint64_t>(job.value());
    return absl::Hash<uint64_t>()(id >> 4) ^ ((id & 15) * 0x81);
  }
};

}  // namespace drover
