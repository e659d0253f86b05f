#include "server/store/removal_planner.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "server/model/packed.h"
#include "server/model/spec.h"
#include "server/store/entry_table.h"

namespace drover {
namespace {

// A round is kept small, because it holds up the commits that follow it.
constexpr size_t kEventsPerRound = 16'384;
constexpr int64_t kBytesPerRound = 64 * kMiB;
constexpr size_t kRetainedPerRound = 2048;
constexpr size_t kWorkersPerRound = 256;

// Estimates the space that is freed along with an event, including its job's
// spec and output.
absl::StatusOr<int64_t> BytesFreedWith(JobReader& reader,
                                       record::Change& event) {
  constexpr size_t kTypicalEventBytes = 80;
  const int64_t kept = event.has_keep_output_bytes() ? event.keep_output_bytes()
                                                     : kDefaultKeptOutputBytes;
  size_t bytes = kTypicalEventBytes;
  // A damaged row counts as empty, and is removed with its job like any other.
  if (event.details_apart()) {
    const absl::Status loaded = reader.LoadDetails(event);
    if (!absl::IsDataLoss(loaded)) DROVER_RETURN_IF_ERROR(loaded);
    bytes += event.ByteSizeLong();
  }
  if (IsFinished(event.state())) {
    const absl::StatusOr<size_t> spec = reader.SpecBytes(JobId(event.job_id()));
    if (!absl::IsDataLoss(spec.status())) DROVER_RETURN_IF_ERROR(spec.status());
    bytes += spec.value_or(0);
  }
  return static_cast<int64_t>(bytes) +
         std::clamp<int64_t>(event.result().stdout_bytes(), 0, kept) +
         std::clamp<int64_t>(event.result().stderr_bytes(), 0, kept);
}

// Moves `removal.horizon` past the events that are too old, or that must go to
// bring the store under its size cap. Returns the jobs that finished in those
// events.
absl::StatusOr<std::vector<JobId>> AdvanceHorizon(JobReader& reader,
                                                  const RetentionRules& rules,
                                                  WallTime now,
                                                  const DiskSpace& space,
                                                  Removal& removal) {
  DROVER_ASSIGN_OR_RETURN(const int64_t stored, reader.snapshot().Bytes());
  const int64_t cap = rules.SizeCap(space.disk_bytes);
  const int64_t excess = cap > 0 ? stored - cap : 0;
  // Removing rows takes disk space at first, because the database writes their
  // pages to its write-ahead log.
  const int64_t max_bytes = std::min(kBytesPerRound, space.free_bytes / 4);
  std::vector<JobId> finished;
  int64_t bytes = 0;
  for (size_t count = 0; count < kEventsPerRound && bytes <= max_bytes;) {
    ChangeId next = removal.horizon;
    DROVER_ASSIGN_OR_RETURN(auto events, reader.EventsAfter(next));
    if (events.empty()) break;
    const Duration age = now - FromMicros(events.back().time_us());
    const bool old = rules.keep_for > Duration(0) && age >= rules.keep_for;
    // If the clock has been set back, an event can have a negative age. Such an
    // event must not stop the size cap from working.
    const bool over_cap =
        bytes < excess && std::chrono::abs(age) >= rules.keep_at_least;
    if (!old && !over_cap) break;

    removal.horizon = next;
    count += events.size();
    for (record::Change& event : events) {
      const JobId job(event.job_id());
      if (event.details_apart())
        removal.events_with_details.emplace_back(job, ChangeId(event.id()));
      // The job was queued again here, so its earlier attempts' output can go.
      if (event.state() == v1::Job::ACCEPTED && event.attempt() > 1)
        removal.old_attempts[job] = event.attempt();
      if (IsFinished(event.state())) finished.push_back(job);
      DROVER_ASSIGN_OR_RETURN(const int64_t freed,
                              BytesFreedWith(reader, event));
      bytes += freed;
    }
  }
  SortDistinct(finished);
  return finished;
}

// Returns which of these sorted jobs are the dependency in a link that is newer
// than the horizon, and so must be retained. The result may also include jobs
// that were not asked about.
absl::StatusOr<absl::flat_hash_set<JobId>> FindLinkedDependencies(
    Snapshot& snapshot, std::span<const JobId> jobs, ChangeId horizon) {
  constexpr size_t kLinksPerQuery = 64;
  absl::flat_hash_set<JobId> linked;
  // The first key that has not been read. One query may cover several jobs.
  std::string from;
  DependencyLink dependency_link;
  for (const JobId job : jobs) {
    const std::string end = KeyOfJob(job + 1);
    while (from < end && !linked.contains(job)) {
      DROVER_ASSIGN_OR_RETURN(
          const auto rows,
          snapshot.Entries(EntryKind::kDependencyLink,
                           std::max(from, KeyOfJob(job)), "", kLinksPerQuery));
      for (const EntryRow& row : rows) {
        DROVER_RETURN_IF_ERROR(ParseStored(row.value, dependency_link));
        if (ChangeId(dependency_link.change()) > horizon)
          linked.insert(JobOfKey(row.key));
      }
      if (rows.size() < kLinksPerQuery) return linked;
      from = rows.back().key + '\0';
    }
  }
  return linked;
}

// Returns which of these sorted jobs are finished and have had no event since
// the horizon.
absl::StatusOr<std::vector<JobId>> FindExpired(JobReader& reader,
                                               std::span<const JobId> jobs,
                                               ChangeId horizon) {
  std::vector<JobId> expired;
  DROVER_RETURN_IF_ERROR(
      reader.VisitKnown(jobs, [&](const record::Change& last) -> absl::Status {
        const JobId job(last.job_id());
        if (!IsFinished(last.state())) return absl::OkStatus();
        ChangeId last_event(last.id());
        if (last.hidden()) {
          DROVER_ASSIGN_OR_RETURN(const History history, reader.HistoryOf(job));
          for (const record::Change& change : history) {
            if (!change.hidden()) last_event = ChangeId(change.id());
          }
        }
        if (last_event <= horizon) expired.push_back(job);
        return absl::OkStatus();
      }));
  std::ranges::sort(expired);
  return expired;
}

}  // namespace

absl::StatusOr<std::optional<Removal>> RemovalPlanner::Plan(
    JobReader& reader, const RetentionRules& rules, WallTime now,
    DropNeededJobs drop_needed, const DiskSpace& space) {
  Removal removal{.horizon = reader.head().horizon};
  DROVER_ASSIGN_OR_RETURN(std::vector<JobId> jobs,
                          AdvanceHorizon(reader, rules, now, space, removal));

  // The next few retained jobs are candidates too, unless they are still
  // needed.
  DROVER_ASSIGN_OR_RETURN(
      const auto rows, reader.snapshot().Entries(EntryKind::kRetainedJob,
                                                 KeyOfJob(next_retained_), "",
                                                 kRetainedPerRound));
  next_retained_ =
      rows.size() < kRetainedPerRound ? JobId() : JobOfKey(rows.back().key) + 1;
  for (const EntryRow& row : rows)
    removal.no_longer_retained.push_back(JobOfKey(row.key));
  drop_needed(removal.no_longer_retained);
  jobs.insert(jobs.end(), removal.no_longer_retained.begin(),
              removal.no_longer_retained.end());
  SortDistinct(jobs);

  DROVER_ASSIGN_OR_RETURN(
      const auto linked,
      FindLinkedDependencies(reader.snapshot(), jobs, removal.horizon));
  const auto is_linked = [&](JobId job) { return linked.contains(job); };
  std::erase_if(removal.no_longer_retained, is_linked);
  DROVER_RETURN_IF_ERROR(FindGoneWorkers(reader, removal));
  if (removal.horizon == reader.head().horizon &&
      removal.no_longer_retained.empty() && removal.workers.empty())
    return std::nullopt;

  std::ranges::copy_if(jobs, std::back_inserter(removal.retained), is_linked);
  std::erase_if(jobs, is_linked);
  DROVER_ASSIGN_OR_RETURN(removal.jobs,
                          FindExpired(reader, jobs, removal.horizon));
  return removal;
}

absl::Status RemovalPlanner::FindGoneWorkers(JobReader& reader,
                                             Removal& removal) {
  DROVER_ASSIGN_OR_RETURN(const auto rows, reader.snapshot().Entries(
                                               EntryKind::kWorker, next_worker_,
                                               "", kWorkersPerRound));
  next_worker_ = rows.size() < kWorkersPerRound ? "" : rows.back().key + '\0';
  std::vector<record::Worker> gone;
  for (const EntryRow& row : rows) {
    record::Worker worker;
    DROVER_RETURN_IF_ERROR(ParseStored(row.value, worker));
    newest_worker_ = std::max(newest_worker_, WorkerId(worker.id()));
    if (worker.gone()) gone.push_back(std::move(worker));
  }
  if (gone.empty()) return absl::OkStatus();
  ChangeId position = removal.horizon;
  DROVER_ASSIGN_OR_RETURN(const auto kept, reader.EventsAfter(position));
  for (const record::Worker& worker : gone) {
    if (WorkerId(worker.id()) < newest_worker_ &&
        (kept.empty() || worker.last_change() < kept.front().id()))
      removal.workers.emplace_back(worker.id());
  }
  return absl::OkStatus();
}

}  // namespace drover
