#include "server/master/core/recovery.h"

#include <cstdint>
#include <map>
#include <utility>

#include "client/base/status_macros.h"
#include "server/log/log.h"
#include "server/store/entries.h"
#include "server/store/job_reader.h"

namespace drover {

absl::StatusOr<Recovered> Recover(Store& store, const SchedulerOptions& options,
                                  const std::shared_ptr<const Catalog>& catalog,
                                  bool same_process, JobCounters& counters) {
  DROVER_ASSIGN_OR_RETURN(const StoreHead head, store.Lead());
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  DROVER_ASSIGN_OR_RETURN(RecoveredState recovered_state,
                          ReadRecoveredState(reader.snapshot()));
  recovered_state.head = head;
  recovered_state.same_process = same_process;
  auto scheduler = std::make_unique<Scheduler>(
      options, catalog, recovered_state, Instant::Now(), counters);
  std::map<KeyId, int64_t> missing_keys;
  DROVER_RETURN_IF_ERROR(
      reader.VisitOpen([&](const record::Change& last) -> absl::Status {
        DROVER_ASSIGN_OR_RETURN(const StoredJob job, reader.ForScheduler(last));
        scheduler->Restore(job);
        if (catalog->LacksKeyFor(job.job_class))
          ++missing_keys[job.job_class.key];
        return absl::OkStatus();
      }));
  for (const auto& [key, jobs] : missing_keys) {
    Log(LogLevel::kError,
        "jobs wait for the key that their environments are encrypted with; "
        "append it to the key file",
        {{"jobs", jobs},
         {"key", FormatKeyId(key)},
         {"file", catalog->keys.file()}});
  }
  return Recovered{recovered_state.head, std::move(scheduler)};
}

}  // namespace drover
