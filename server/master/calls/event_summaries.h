// A cache of the states, queues and labels that each stored row of events
// concerns. After a restart, many watches catch up on the same rows. With this
// cache, a row that matches none of their filters is read only once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/mutex.h"
#include "server/master/core/compiled_filter.h"
#include "server/store/job_reader.h"

namespace drover {

// The cache holds up to 16 MiB. Thread-safe.
class EventSummaries {
 public:
  // Returns the position, `position` or later, to which a watch can skip
  // without missing an event that matches `filter`. Reads at most one row of
  // events.
  absl::StatusOr<ChangeId> Skip(JobReader& reader, const CompiledFilter& filter,
                                ChangeId position);

 private:
  struct Summary {
    // The summary covers the events after this change.
    ChangeId after;
    // A StateBit for the state of each event.
    uint32_t states = 0;
    // The terms of the events' jobs, sorted and distinct.
    std::vector<FilterTerm> terms;
  };

  Mutex mutex_;
  // The key is the last change that a summary covers.
  std::map<ChangeId, Summary> summaries_ DROVER_GUARDED_BY(mutex_);
  size_t bytes_ DROVER_GUARDED_BY(mutex_) = 0;
};

}  // namespace drover
