// Reads jobs and events from a store, by decoding the rows of a snapshot.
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

// Returns whether the job is open after this change, that is, unfinished or
// still held by a worker. The scheduler keeps only open jobs in memory.
bool IsOpen(const record::Change& change);

// `log` is the packed changes that one page holds.
absl::StatusOr<std::map<JobId, History>> SplitPage(std::string_view log);

struct BatchDefaults {
  // The batch's first job, or 0 if the batch has no defaults.
  JobId first;
  const v1::JobSpec* spec = nullptr;
};

// Reads one snapshot, and caches the last page and some specs. Its methods
// return NOT_FOUND for an unknown job. A change comes without its large result
// and diagnosis until LoadDetails is called on it.
class JobReader {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const record::Change& last)>;

  // The position of a search with Find. `next` is 0 when the search is over.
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
  // Does the same as VisitLast, but skips unknown jobs.
  absl::Status VisitKnown(std::span<const JobId> jobs, Visitor visit);
  absl::Status LoadDetails(record::Change& change);

  // Returns the job's spec with the batch's defaults and the queue filled in,
  // and its dependencies given as job ids. The environment has only the
  // variables' names.
  absl::StatusOr<v1::JobSpec> SpecOf(JobId job);
  // Reads the job's spec as it is stored, and returns its batch's defaults
  // separately. The defaults are valid until the next call on this reader.
  absl::StatusOr<BatchDefaults> ReadOwnSpec(JobId job, v1::JobSpec& spec);
  // Returns whether the job's queue and labels match the filter.
  absl::StatusOr<bool> SpecMatches(const v1::JobFilter& filter, JobId job);
  // Combines a job's last change with what the scheduler needs from its spec.
  absl::StatusOr<StoredJob> ReadStoredJob(const record::Change& last);

  // Returns the stored size of the job's spec, without its batch's defaults.
  absl::StatusOr<size_t> SpecBytes(JobId job);

  // Returns the job as clients see it, without the fields that only the
  // scheduler knows.
  absl::StatusOr<v1::Job> DescribeJob(JobId id);
  // Converts a change into the event that clients see, without its cursor.
  absl::Status DescribeEvent(record::Change& change, bool with_result,
                             v1::Event& event);

  // Returns up to `limit` jobs that match the filter, and advances `scan`. One
  // call does a bounded amount of work, so it may return no jobs although the
  // search is not over.
  absl::StatusOr<std::vector<JobId>> Find(const v1::JobFilter& filter,
                                          size_t limit, Scan& scan);
  // Visits the last change of every open job, in order of id.
  absl::Status VisitOpen(Visitor visit);

  // Returns the next few events after `position`, and advances `position` past
  // them. The result is empty if there are no more events.
  absl::StatusOr<std::vector<record::Change>> EventsAfter(ChangeId& position);

 private:
  // A row of specs, split by job, along with its batch's parsed defaults.
  struct CachedSpecs {
    bool Has(JobId job) const {
      return job >= row.first && job - row.first < std::ssize(per_job);
    }
    std::string_view Of(JobId job) const { return per_job[job - row.first]; }

    SpecRow row;
    std::vector<std::string_view> per_job;
    std::shared_ptr<const v1::JobSpec> defaults;
    size_t defaults_bytes = 0;
  };

  explicit JobReader(std::unique_ptr<Snapshot> snapshot)
      : snapshot_(std::move(snapshot)) {}

  // Returns the row that holds the job's spec. It is valid until the next call
  // on this reader.
  absl::StatusOr<const CachedSpecs*> LoadSpecs(JobId job);
  // Returns the job id at which a search continues after the range that `query`
  // covered, or 0 if there are no more pages.
  absl::StatusOr<JobId> NextJobBeyond(const PageQuery& query);
  absl::Status LoadWorkerName(WorkerId worker);
  // Returns the first unknown job, if there is one.
  absl::StatusOr<std::optional<JobId>> VisitAndFindUnknown(
      std::span<const JobId> jobs, Visitor visit);
  absl::Status NotFoundError(JobId job) const;

  std::unique_ptr<Snapshot> snapshot_;
  std::optional<PageId> cached_page_;
  std::map<JobId, History> cached_histories_;
  std::map<JobId, CachedSpecs> cached_specs_;
  size_t cached_spec_bytes_ = 0;
  // The total that has been read from the store, by which Find limits its work.
  size_t spec_bytes_read_ = 0;
  std::map<WorkerId, std::string> worker_names_;
};

}  // namespace drover
