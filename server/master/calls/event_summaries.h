// What each stored row of events is about. After a restart many watches catch
// up on the same rows, and with this only one of them reads a row that concerns
// none.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "server/master/core/compiled_filter.h"
#include "server/store/job_reader.h"

namespace drover {

// It caches 16 MiB. Thread-safe.
class EventSummaries {
 public:
  // A position, not before `position`, up to which no event is of the topic. It
  // reads one row at most.
  absl::StatusOr<ChangeId> Skip(JobReader& reader, const CompiledFilter& filter,
                                ChangeId position);

 private:
  struct Summary {
    // It covers the events after this one.
    ChangeId after;
    uint32_t states = 0;
    // Sorted and distinct.
    std::vector<FilterTerm> terms;
  };

  std::mutex mutex_;
  // By the last change that each covers.
  std::map<ChangeId, Summary> summaries_;  // Guarded by mutex_.
  size_t bytes_ = 0;                       // Guarded by mutex_.
};

}  // namespace drover
