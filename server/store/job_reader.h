// From rows to jobs.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/model/history.h"
#include "server/store/store.h"

namespace drover {

// Whether the scheduler keeps the job in mind after this change.
bool IsOpen(const record::Change& change);

// The histories in a page's log.
absl::StatusOr<std::map<JobId, History>> SplitPage(std::string_view log);

// The defaults of a job's batch.
struct BatchDefaults {
  // The batch's first job. It may be none if the defaults are empty.
  JobId first;
  const v1::JobSpec* spec = nullptr;
};

// Reads one snapshot, and caches a little of it. An unknown job is NOT_FOUND.
// Changes come without their large details until LoadDetails is called.
class JobReader {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const record::Change& last)>;

  // Where a scan stands. It is done when `next` is none.
  struct Scan {
    JobId next;
    bool descending = false;
  };

  static absl::StatusOr<JobReader> Open(Store& store);

  const StoreHead& head() const { return snapshot_->head(); }
  Snapshot& snapshot() { return *snapshot_; }

  absl::StatusOr<History> HistoryOf(JobId job);
  // Visits each job's last change, in no particular order. `jobs` must be
  // sorted and distinct.
  absl::Status VisitLast(std::span<const JobId> jobs, Visitor visit);
  // The same, but passes over unknown jobs.
  absl::Status VisitKnown(std::span<const JobId> jobs, Visitor visit);
  absl::Status LoadDetails(record::Change& change);

  // With its defaults and its queue filled in, and its dependencies as ids. Of
  // its environment it has only the names.
  absl::StatusOr<v1::JobSpec> SpecOf(JobId job);
  // The spec as it is stored. The defaults are good until the next call.
  absl::StatusOr<BatchDefaults> ReadOwnSpec(JobId job, v1::JobSpec& spec);
  // Whether its queue and labels meet the filter.
  absl::StatusOr<bool> SpecMatches(const v1::JobFilter& filter, JobId job);
  absl::StatusOr<StoredJob> ForScheduler(const record::Change& last);

  // The size of its own spec.
  absl::StatusOr<size_t> SpecBytes(JobId job);

  // As clients see it, but for what only the scheduler knows.
  absl::StatusOr<v1::Job> DescribeJob(JobId id);
  // Without its cursor.
  absl::Status DescribeEvent(record::Change& change, bool with_result,
                             v1::Event& event);

  // Looks at a bounded number of jobs, and returns those that match, at most
  // `limit`.
  absl::StatusOr<std::vector<JobId>> Find(const v1::JobFilter& filter,
                                          size_t limit, Scan& scan);
  // Visits the last change of every open job, in order of id.
  absl::Status VisitOpen(Visitor visit);

  // Some of the events after `position`, which it advances. None if there are
  // no more.
  absl::StatusOr<std::vector<record::Change>> EventsAfter(ChangeId& position);

 private:
  struct CachedSpecs {
    SpecRow row;
    std::vector<std::string_view> per_job;
    std::shared_ptr<const v1::JobSpec> defaults;
    size_t defaults_bytes = 0;
  };

  explicit JobReader(std::unique_ptr<Snapshot> snapshot)
      : snapshot_(std::move(snapshot)) {}

  // Parses the job's own spec, and returns its row, which is good until the
  // next call.
  absl::StatusOr<const CachedSpecs*> ParseSpec(JobId job, v1::JobSpec& spec);
  absl::StatusOr<const CachedSpecs*> LoadSpecs(JobId job);
  // The first job of the first page beyond the query's reach, if there is one.
  absl::StatusOr<JobId> NextJobBeyond(const PageQuery& query);
  absl::Status LoadWorkerName(WorkerId worker);
  // Returns the first job that is unknown, if any.
  absl::StatusOr<std::optional<JobId>> VisitAndFindUnknown(
      std::span<const JobId> jobs, Visitor visit);
  absl::Status NotFoundError(JobId job) const;

  std::unique_ptr<Snapshot> snapshot_;
  std::optional<PageId> cached_page_;
  std::map<JobId, History> cached_histories_;
  std::map<JobId, CachedSpecs> cached_specs_;
  size_t cached_spec_bytes_ = 0;
  size_t spec_bytes_read_ = 0;
  std::map<WorkerId, std::string> worker_names_;
};

}  // namespace drover
