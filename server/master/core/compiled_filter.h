// Reduces a job filter, and a job's queue and labels, to hashes that are quick
// to compare. The comparison can give false positives, so it only serves to
// rule events out.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/model/commit.h"
#include "server/store/store.h"

namespace drover {

// A *term* is the hash of a queue's name, or of a label's key and value.
using FilterTerm = Id<struct FilterTermTag, uint64_t>;

// The states and terms that a JobFilter requires.
struct CompiledFilter {
  // The filter must be valid.
  static CompiledFilter Of(const v1::JobFilter& filter);

  // Returns false only if the filter cannot match any event whose state is in
  // `event_states` and whose job's terms are all in `job_terms`, which must be
  // sorted.
  bool MayMatch(uint32_t event_states,
                std::span<const FilterTerm> job_terms) const;

  auto operator<=>(const CompiledFilter&) const = default;

  // The StateBit of each state that matches.
  uint32_t states = 0;
  // A job must have all of these. They are sorted.
  std::vector<FilterTerm> terms;
};

// Finds the terms of jobs by scanning their serialized specs, which is cheaper
// than parsing them. It caches about 16 MiB of terms. Not thread-safe.
class JobTerms {
 public:
  // Supplies a snapshot of the store. It is called only on a cache miss.
  using SnapshotSource = absl::FunctionRef<absl::StatusOr<Snapshot*>()>;

  // Caches the terms of a new batch, so that `Of` need not read the store for
  // them.
  absl::Status Add(const AcceptedBatch& batch);

  // Returns the job's terms, sorted. They are valid until the next call. They
  // may include a label from the batch's defaults that the job overrides.
  absl::StatusOr<std::span<const FilterTerm>> Of(JobId job,
                                                 SnapshotSource snapshot);

 private:
  // The terms of the jobs in one SpecRow of the store.
  struct Row {
    std::vector<FilterTerm> terms;
    // For each job, where its terms begin and how many there are.
    std::vector<std::pair<uint32_t, uint32_t>> term_ranges;
  };

  absl::Status AddRow(JobId first, std::string_view specs,
                      std::string_view defaults);
  // Points `row_` at the job's row. Returns false if the row is not cached.
  bool Seek(JobId job);

  // The cached rows, by their first job.
  absl::btree_map<JobId, Row> rows_;
  size_t bytes_ = 0;
  // The row that was used last, or null, and its first job.
  JobId first_;
  const Row* row_ = nullptr;
};

}  // namespace drover
