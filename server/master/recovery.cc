#include "server/master/recovery.h"

#include <utility>
#include <vector>

#include "server/model/packed.h"
#include "server/model/propagate.h"
#include "server/store/job_reader.h"

namespace drover {
namespace {

template <typename Record>
absl::Status ReadEntries(Snapshot& snapshot, EntryKind kind,
                         std::vector<Record>& records) {
  DROVER_ASSIGN_OR_RETURN(const std::vector<std::string> entries,
                          snapshot.Entries(kind));
  for (const std::string& entry : entries)
    DROVER_RETURN_IF_ERROR(ParseStored(entry, records.emplace_back()));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Recovered> Recover(Store& store, const SchedulerOptions& options,
                                  std::shared_ptr<const Catalog> catalog,
                                  bool same_process, Tally& tally) {
  Inheritance inheritance{.same_process = same_process};
  DROVER_ASSIGN_OR_RETURN(inheritance.head, store.Lead());
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  DROVER_RETURN_IF_ERROR(
      ReadEntries(reader.snapshot(), EntryKind::kWorker, inheritance.workers));
  DROVER_RETURN_IF_ERROR(ReadEntries(reader.snapshot(), EntryKind::kResource,
                                     inheritance.resources));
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
