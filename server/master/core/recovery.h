// Builds a scheduler from what a store holds. The master does this when it
// starts, and after a commit has failed. The code is inline so that the
// simulation and the scheduler's tests can run it without linking the master.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "absl/functional/function_ref.h"
#include "client/base/status_macros.h"
#include "server/log/log.h"
#include "server/scheduler/scheduler.h"
#include "server/store/entry_table.h"
#include "server/store/job_reader.h"

namespace drover {

// `head` is the result of the Store::BeginEpoch that began the caller's epoch,
// or of its last write since. `same_process` says that the previous scheduler
// ran in this process, so that its built-in worker may reconnect. `counters`
// must outlive the scheduler.
inline absl::StatusOr<std::unique_ptr<Scheduler>> RecoverScheduler(
    Store& store, const StoreHead& head, const SchedulerOptions& options,
    const std::shared_ptr<const Catalog>& catalog,
    absl::FunctionRef<Instant()> clock, bool same_process,
    JobCounters& counters) {
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  DROVER_ASSIGN_OR_RETURN(RecoveredState state,
                          ReadRecoveredState(reader.snapshot()));
  state.head = head;
  state.same_process = same_process;
  // Workers' leases start at this time, so it is taken after the reads.
  auto scheduler =
      std::make_unique<Scheduler>(options, catalog, state, clock(), counters);
  std::map<KeyId, int64_t> jobs_by_missing_key;
  DROVER_RETURN_IF_ERROR(
      reader.VisitOpen([&](const record::Change& last) -> absl::Status {
        DROVER_ASSIGN_OR_RETURN(const StoredJob job,
                                reader.ReadStoredJob(last));
        scheduler->Restore(job);
        if (catalog->LacksKeyFor(job.job_class))
          ++jobs_by_missing_key[job.job_class.key];
        return absl::OkStatus();
      }));
  for (const auto& [key, jobs] : jobs_by_missing_key) {
    Log(LogLevel::kError,
        "jobs wait for the key that their environments are encrypted with; "
        "append it to the key file",
        {{"jobs", jobs},
         {"key", FormatKeyId(key)},
         {"file", catalog->keys.file()}});
  }
  return scheduler;
}

}  // namespace drover
