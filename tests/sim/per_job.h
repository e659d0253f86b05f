// A table with one value for each job that has been accepted.
#pragma once

#include <cstdint>
#include <iterator>
#include <vector>

#include "server/model/ids.h"

namespace drover::sim {

// Job ids have no gaps, so the table is a vector.
template <typename Value>
class PerJob {
 public:
  // Adds the value of the next job id.
  Value& Add() { return values_.emplace_back(); }

  JobId last() const { return JobId(std::ssize(values_)); }
  bool contains(JobId id) const { return id >= JobId(1) && id <= last(); }
  Value& at(JobId id) { return values_.at(id.value() - 1); }
  const Value& at(JobId id) const { return values_.at(id.value() - 1); }

 private:
  std::vector<Value> values_;
};

}  // namespace drover::sim
