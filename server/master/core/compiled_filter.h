// A filter and a job's queue and labels, in a form that is quick to compare.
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

// The hash of a queue's name, or of a label's key and value.
using FilterTerm = Id<struct TermTag, uint64_t>;

// What a filter asks for.
struct CompiledFilter {
  // The filter must be valid.
  static CompiledFilter Of(const v1::JobFilter& filter);

  // False only if no event meets the filter that has one of these states, and
  // whose job has some of these sorted terms.
  bool MayMatch(uint32_t event_states,
                std::span<const FilterTerm> job_terms) const;

  auto operator<=>(const CompiledFilter&) const = default;

  // A StateBit for each.
  uint32_t states = 0;
  // Sorted.
  std::vector<FilterTerm> terms;
};

// Finds jobs' terms without parsing their specs, and caches 16 MiB of them.
class JobTerms {
 public:
  using SnapshotSource = absl::FunctionRef<absl::StatusOr<Snapshot*>()>;

  // Spares `Of` from reading these jobs.
  absl::Status Add(const AcceptedBatch& batch);

  // Sorted, and good until the next call. They may include a label of the
  // batch's defaults that the job overrides.
  absl::StatusOr<std::span<const FilterTerm>> Of(JobId job,
                                                 SnapshotSource snapshot);

 private:
  // Of one row of specs.
  struct Row {
    std::vector<FilterTerm> terms;
    // For each job, where its terms begin and how many there are.
    std::vector<std::pair<uint32_t, uint32_t>> term_ranges;
  };

  absl::Status AddRow(JobId first, std::string_view specs,
                      std::string_view defaults);
  // Makes the job's row the current one. False if it is not cached.
  bool Seek(JobId job);

  absl::btree_map<JobId, Row> rows_;
  size_t bytes_ = 0;
  // The row that was last used, if any.
  JobId first_;
  const Row* row_ = nullptr;
};

}  // namespace drover
