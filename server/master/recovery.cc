#include "server/master/recovery.h"

#include <utility>

#include "server/model/propagate.h"
#include "server/store/entries.h"
#include "server/store/job_reader.h"

namespace drover {

absl::StatusOr<Recovered> Recover(Store& store, const SchedulerOptions& options,
                                  std::shared_ptr<const Catalog> catalog,
                                  bool same_process, Tally& tally) {
  DROVER_ASSIGN_OR_RETURN(const Head head, store.Lead());
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  DROVER_ASSIGN_OR_RETURN(Inheritance inheritance,
                          ReadInheritance(reader.snapshot()));
  inheritance.head = head;
  inheritance.same_process = same_process;
  auto scheduler = std::make_unique<Scheduler>(
      options, std::move(catalog), inheritance, Instant::Now(), tally);
  DROVER_RETURN_IF_ERROR(
      reader.VisitOpen([&](const record::Change& last) -> absl::Status {
        DROVER_ASSIGN_OR_RETURN(const StoredJob job, reader.ForScheduler(last));
        scheduler->Restore(job);
        return absl::OkStatus();
      }));
  return Recovered{inheritance.head, std::move(scheduler)};
}

}  // namespace drover
