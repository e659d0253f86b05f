#include "server/store/job_reader.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "server/model/packed.h"
#include "server/model/spec.h"
#include "server/model/validation.h"

namespace drover {
namespace {

using record::Change;
// A set of jobs of one page, by IndexInPage.
using JobMask = std::bitset<kJobsPerPage>;

constexpr size_t kMaxCachedSpecBytes = 8 * kMiB;
constexpr int kPagesPerQuery = 64;
// These two bound the work of one call of Find. The first is needed because no
// index serves a query by state.
constexpr int64_t kPagesPerScanByState = 4096;
constexpr size_t kSpecBytesPerScan = 16 * kMiB;

size_t IndexInPage(int64_t job) {
  return static_cast<size_t>(job) % kJobsPerPage;
}

// Visits the last change of each wanted job. It parses the log backwards, and
// stops as soon as it has seen them all. Returns the jobs that it did not find.
absl::StatusOr<JobMask> VisitLastInPage(std::string_view log, JobMask wanted,
                                        JobReader::Visitor visit) {
  DROVER_ASSIGN_OR_RETURN(const auto packed, Unpack(log));
  Change change;
  for (auto bytes = packed.rbegin(); bytes != packed.rend() && wanted.any();
       ++bytes) {
    DROVER_RETURN_IF_ERROR(ParseStored(*bytes, change));
    if (!wanted[IndexInPage(change.job_id())]) continue;
    wanted.reset(IndexInPage(change.job_id()));
    DROVER_RETURN_IF_ERROR(visit(change));
  }
  return wanted;
}

// Returns the last change of each job in a page's log, in order of job id.
absl::StatusOr<std::vector<Change>> LastChanges(std::string_view log) {
  std::vector<Change> last(kJobsPerPage);
  const auto keep = [&](const Change& change) {
    last[IndexInPage(change.job_id())] = change;
    return absl::OkStatus();
  };
  DROVER_RETURN_IF_ERROR(VisitLastInPage(log, JobMask().set(), keep).status());
  std::erase_if(last,
                [](const Change& change) { return change.job_id() == 0; });
  return last;
}

PageQuery QueryFor(const v1::JobFilter& filter, const JobReader::Scan& scan) {
  PageQuery query{.from = PageOf(scan.next),
                  .descending = scan.descending,
                  .limit = kPagesPerQuery};
  // Every job has been ACCEPTED, so that state selects every page.
  if (filter.states().empty()) query.states = StateBit(v1::Job::ACCEPTED);
  for (const int number : filter.states()) {
    // Only open jobs can be in an unfinished state, and their pages are
    // indexed.
    const auto state = static_cast<v1::Job::State>(number);
    query.open = query.open || !IsFinished(state);
    query.states |= IsFinished(state) ? StateBit(state) : 0;
  }
  if (query.states != 0) query.max_distance = kPagesPerScanByState;
  return query;
}

}  // namespace

bool IsOpen(const Change& change) {
  return !IsFinished(change.state()) || change.hold() != Change::NOT_HELD;
}

absl::StatusOr<std::map<JobId, History>> SplitPage(std::string_view log) {
  DROVER_ASSIGN_OR_RETURN(const auto packed, Unpack(log));
  std::map<JobId, History> histories;
  for (const std::string_view bytes : packed) {
    Change change;
    DROVER_RETURN_IF_ERROR(ParseStored(bytes, change));
    histories[JobId(change.job_id())].push_back(std::move(change));
  }
  return histories;
}

absl::StatusOr<JobReader> JobReader::Open(Store& store) {
  DROVER_ASSIGN_OR_RETURN(auto snapshot, store.Read());
  return JobReader(std::move(snapshot));
}

absl::StatusOr<History> JobReader::HistoryOf(JobId job) {
  if (cached_page_ != PageOf(job)) {
    DROVER_ASSIGN_OR_RETURN(const std::string log,
                            snapshot_->Page(PageOf(job)));
    DROVER_ASSIGN_OR_RETURN(cached_histories_, SplitPage(log));
    cached_page_ = PageOf(job);
  }
  const auto history = cached_histories_.find(job);
  if (history == cached_histories_.end()) return NotFoundError(job);
  return history->second;
}

absl::Status JobReader::NotFoundError(JobId job) const {
  if (job <= JobId() || job > head().last_job) return UnknownJob(job);
  return absl::NotFoundError(
      absl::StrCat(UnknownJob(job).message(),
                   " any more: it has been removed since it finished, or was "
                   "lost in a restore"));
}

absl::StatusOr<std::optional<JobId>> JobReader::VisitAndFindUnknown(
    std::span<const JobId> jobs, Visitor visit) {
  std::optional<JobId> unknown;
  if (!jobs.empty() && jobs.front() <= JobId()) unknown = jobs.front();
  jobs = {std::ranges::upper_bound(jobs, JobId()), jobs.end()};
  while (!jobs.empty()) {
    const PageId page = PageOf(jobs.front());
    JobMask wanted;
    size_t count = 0;
    while (count < jobs.size() && PageOf(jobs[count]) == page)
      wanted.set(IndexInPage(jobs[count++].value()));
    DROVER_ASSIGN_OR_RETURN(const std::string log, snapshot_->Page(page));
    DROVER_ASSIGN_OR_RETURN(const JobMask missing,
                            VisitLastInPage(log, wanted, visit));
    for (const JobId job : jobs.first(count)) {
      if (!unknown && missing[IndexInPage(job.value())]) unknown = job;
    }
    jobs = jobs.subspan(count);
  }
  return unknown;
}

absl::Status JobReader::VisitLast(std::span<const JobId> jobs, Visitor visit) {
  DROVER_ASSIGN_OR_RETURN(const auto unknown, VisitAndFindUnknown(jobs, visit));
  return unknown ? NotFoundError(*unknown) : absl::OkStatus();
}

absl::Status JobReader::VisitKnown(std::span<const JobId> jobs, Visitor visit) {
  return VisitAndFindUnknown(jobs, visit).status();
}

absl::Status JobReader::LoadDetails(Change& change) {
  if (!change.details_apart()) return absl::OkStatus();
  DROVER_ASSIGN_OR_RETURN(const std::string bytes,
                          snapshot_->Details(ChangeId(change.id())));
  Change details;
  DROVER_RETURN_IF_ERROR(ParseStored(bytes, details));
  change.set_allocated_result(details.release_result());
  change.set_allocated_diagnosis(details.release_diagnosis());
  change.set_details_apart(false);
  return absl::OkStatus();
}

absl::StatusOr<const JobReader::CachedSpecs*> JobReader::LoadSpecs(JobId job) {
  auto cached = cached_specs_.upper_bound(job);
  const CachedSpecs* before =
      cached == cached_specs_.begin() ? nullptr : &std::prev(cached)->second;
  if (before != nullptr && before->Has(job)) return before;

  CachedSpecs loaded;
  DROVER_ASSIGN_OR_RETURN(loaded.row, snapshot_->Specs(job));
  // The rows of one batch share its parsed defaults.
  if (before != nullptr && before->row.defaults == loaded.row.defaults) {
    loaded.defaults = before->defaults;
    loaded.defaults_bytes = before->defaults_bytes;
  } else {
    auto defaults = std::make_shared<v1::JobSpec>();
    if (loaded.row.defaults) {
      DROVER_ASSIGN_OR_RETURN(const std::string bytes,
                              snapshot_->Defaults(loaded.row.defaults));
      DROVER_RETURN_IF_ERROR(ParseStored(bytes, *defaults));
      loaded.defaults_bytes = bytes.size();
      spec_bytes_read_ += bytes.size();
    }
    loaded.defaults = std::move(defaults);
  }
  if (cached_spec_bytes_ > kMaxCachedSpecBytes) {
    cached_specs_.clear();
    cached_spec_bytes_ = 0;
  }
  cached_spec_bytes_ +=
      sizeof(CachedSpecs) + loaded.row.specs.size() + loaded.defaults_bytes;
  spec_bytes_read_ += loaded.row.specs.size();
  const JobId first = loaded.row.first;
  CachedSpecs& specs = cached_specs_[first] = std::move(loaded);
  DROVER_ASSIGN_OR_RETURN(specs.per_job, Unpack(specs.row.specs));
  if (!specs.Has(job)) return UnknownJob(job);
  return &specs;
}

absl::StatusOr<v1::JobSpec> JobReader::SpecOf(JobId job) {
  v1::JobSpec spec;
  DROVER_ASSIGN_OR_RETURN(const BatchDefaults batch, ReadOwnSpec(job, spec));
  const auto dependencies = DependenciesOf(job, spec, *batch.spec);
  ApplyDefaults(*batch.spec, spec);
  spec.clear_depends_on_index();
  spec.clear_depends_on();
  for (const JobId dependency : dependencies)
    spec.add_depends_on(dependency.value());
  if (spec.queue().empty()) spec.set_queue(kDefaultQueue);
  return spec;
}

absl::StatusOr<BatchDefaults> JobReader::ReadOwnSpec(JobId job,
                                                     v1::JobSpec& spec) {
  DROVER_ASSIGN_OR_RETURN(const CachedSpecs* specs, LoadSpecs(job));
  DROVER_RETURN_IF_ERROR(ParseStored(specs->Of(job), spec));
  return BatchDefaults{specs->row.defaults, specs->defaults.get()};
}

absl::StatusOr<bool> JobReader::SpecMatches(const v1::JobFilter& filter,
                                            JobId job) {
  if (!NeedsSpec(filter)) return true;
  v1::JobSpec spec;
  DROVER_ASSIGN_OR_RETURN(const BatchDefaults batch, ReadOwnSpec(job, spec));
  const v1::JobSpec& defaults = *batch.spec;
  spec.mutable_labels()->insert(defaults.labels().begin(),
                                defaults.labels().end());
  if (spec.queue().empty())
    spec.set_queue(defaults.queue().empty() ? kDefaultQueue : defaults.queue());
  return MatchesSpec(filter, spec);
}

absl::StatusOr<StoredJob> JobReader::ReadStoredJob(const Change& last) {
  const JobId job(last.job_id());
  v1::JobSpec spec;
  DROVER_ASSIGN_OR_RETURN(const CachedSpecs* specs, LoadSpecs(job));
  DROVER_RETURN_IF_ERROR(ParseStored(specs->Of(job), spec));
  const size_t bytes = specs->Of(job).size() + specs->defaults_bytes;
  if (last.confined()) spec.set_confined(true);
  return StoredJob{last, JobClassOf(spec, *specs->defaults),
                   static_cast<uint32_t>(bytes),
                   UniqueKeyOf(spec, *specs->defaults),
                   DependenciesOf(job, spec, *specs->defaults)};
}

absl::StatusOr<size_t> JobReader::SpecBytes(JobId job) {
  DROVER_ASSIGN_OR_RETURN(const CachedSpecs* specs, LoadSpecs(job));
  return specs->Of(job).size();
}

absl::Status JobReader::LoadWorkerName(WorkerId worker) {
  if (!worker || worker_names_.contains(worker)) return absl::OkStatus();
  DROVER_ASSIGN_OR_RETURN(
      const std::string bytes,
      snapshot_->Entry(EntryKind::kWorker, absl::StrCat(worker.value())));
  record::Worker identity;
  DROVER_RETURN_IF_ERROR(ParseStored(bytes, identity));
  worker_names_[worker] = identity.name();
  return absl::OkStatus();
}

absl::StatusOr<v1::Job> JobReader::DescribeJob(JobId id) {
  DROVER_ASSIGN_OR_RETURN(History history, HistoryOf(id));
  for (Change& change : history) {
    DROVER_RETURN_IF_ERROR(LoadDetails(change));
    DROVER_RETURN_IF_ERROR(LoadWorkerName(WorkerId(change.worker())));
  }
  v1::Job job;
  Describe(
      history, [this](WorkerId worker) { return worker_names_[worker]; }, job);
  DROVER_ASSIGN_OR_RETURN(*job.mutable_spec(), SpecOf(id));
  if (history.back().confined()) job.mutable_spec()->set_confined(true);
  HideSecrets(*job.mutable_spec());
  return job;
}

absl::Status JobReader::DescribeEvent(Change& change, bool with_result,
                                      v1::Event& event) {
  // Only the event of a completed job can do without its details.
  if (with_result || change.state() != v1::Job::COMPLETED)
    DROVER_RETURN_IF_ERROR(LoadDetails(change));
  DROVER_RETURN_IF_ERROR(LoadWorkerName(WorkerId(change.worker())));
  Describe(
      change, with_result,
      [this](WorkerId worker) { return worker_names_[worker]; }, event);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<JobId>> JobReader::Find(const v1::JobFilter& filter,
                                                   size_t limit, Scan& scan) {
  const PageQuery query = QueryFor(filter, scan);
  DROVER_ASSIGN_OR_RETURN(const auto pages, snapshot_->Pages(query));
  const size_t read_limit = spec_bytes_read_ + kSpecBytesPerScan;
  std::vector<JobId> found;
  for (const PageRow& page : pages) {
    DROVER_ASSIGN_OR_RETURN(std::vector<Change> changes, LastChanges(page.log));
    if (scan.descending) std::ranges::reverse(changes);
    for (const Change& last : changes) {
      const JobId job(last.job_id());
      if (scan.descending ? job > scan.next : job < scan.next) continue;
      scan.next = job;
      if (spec_bytes_read_ >= read_limit) return found;
      if (MatchesState(filter, last.state())) {
        DROVER_ASSIGN_OR_RETURN(const bool matches, SpecMatches(filter, job));
        if (matches && found.size() == limit) return found;
        if (matches) found.push_back(job);
      }
      scan.next = scan.descending ? job - 1 : job + 1;
    }
  }
  // With fewer pages than its limit, the query has covered its whole range.
  if (std::ssize(pages) < kPagesPerQuery) {
    DROVER_ASSIGN_OR_RETURN(scan.next, NextJobBeyond(query));
  }
  return found;
}

absl::StatusOr<JobId> JobReader::NextJobBeyond(const PageQuery& query) {
  const PageId from = query.last() + (query.descending ? -1 : 1);
  if (from < PageId() || (!query.descending && from > PageOf(head().last_job)))
    return JobId();
  DROVER_ASSIGN_OR_RETURN(
      const auto pages, snapshot_->Pages({.from = from,
                                          .descending = query.descending,
                                          .states = StateBit(v1::Job::ACCEPTED),
                                          .limit = 1}));
  if (pages.empty()) return JobId();
  return JobId(pages.front().page.value() * kJobsPerPage +
               (query.descending ? kJobsPerPage - 1 : 0));
}

absl::Status JobReader::VisitOpen(Visitor visit) {
  PageQuery query{.open = true, .limit = kPagesPerQuery};
  while (true) {
    DROVER_ASSIGN_OR_RETURN(const auto pages, snapshot_->Pages(query));
    if (pages.empty()) return absl::OkStatus();
    for (const PageRow& page : pages) {
      DROVER_ASSIGN_OR_RETURN(const auto changes, LastChanges(page.log));
      for (const Change& last : changes) {
        if (IsOpen(last)) DROVER_RETURN_IF_ERROR(visit(last));
      }
    }
    query.from = pages.back().page + 1;
  }
}

absl::StatusOr<std::vector<Change>> JobReader::EventsAfter(ChangeId& position) {
  DROVER_ASSIGN_OR_RETURN(const ChangeRow row, snapshot_->Events(position));
  DROVER_ASSIGN_OR_RETURN(const auto packed, Unpack(row.bytes));
  std::vector<Change> events;
  events.reserve(packed.size());
  for (const std::string_view bytes : packed) {
    DROVER_RETURN_IF_ERROR(ParseStored(bytes, events.emplace_back()));
    if (events.back().id() <= position.value()) events.pop_back();
  }
  position = row.id ? row.id : head().last_change;
  return events;
}

}  // namespace drover
