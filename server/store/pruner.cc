#include "server/store/pruner.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "server/model/packed.h"
#include "server/store/entry_table.h"
#include "server/store/job_reader.h"

namespace drover {
namespace {

bool HasChange(const History& history, ChangeId change) {
  return std::ranges::binary_search(history, change.value(), {},
                                    &record::Change::id);
}

// Both a job's history and an event can refer to a row of details. The row is
// removed when the second of those references goes.
class Pruner {
 public:
  Pruner(JobReader& reader, std::map<PageId, PageWrite>& writes, Rows& rows)
      : reader_(reader), writes_(writes), rows_(rows) {}

  absl::Status TrimPage(PageId id) {
    DROVER_ASSIGN_OR_RETURN(Page * page, Load(id));
    page->edited = true;
    for (auto& [job, history] : page->histories) {
      // These are the changes whose details no stored event refers to.
      std::vector<ChangeId> without_event;
      for (const record::Change& change : history) {
        if (change.details_apart() &&
            (change.hidden() || ChangeId(change.id()) <= rows_.head.horizon)) {
          without_event.emplace_back(change.id());
        }
      }
      Trim(history);
      for (const ChangeId change : without_event) {
        if (!HasChange(history, change))
          rows_.removed_details.push_back(change);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Remove(const Removal& removal) {
    rows_.head.horizon = std::max(rows_.head.horizon, removal.horizon);
    for (const auto& [job, change] : removal.events_with_details) {
      DROVER_ASSIGN_OR_RETURN(const Page* page, Load(PageOf(job)));
      const auto history = page->histories.find(job);
      if (history == page->histories.end() ||
          !HasChange(history->second, change))
        rows_.removed_details.push_back(change);
    }
    for (const JobId job : removal.jobs) DROVER_RETURN_IF_ERROR(RemoveJob(job));
    DROVER_RETURN_IF_ERROR(RemoveSpecs(removal.jobs));
    for (const auto& [job, attempt] : removal.old_attempts)
      rows_.removed_output.push_back({job, job, attempt});
    for (const JobId job : removal.no_longer_retained)
      rows_.entries.push_back({EntryKind::kRetainedJob, KeyOfJob(job)});
    for (const JobId job : removal.retained)
      rows_.entries.push_back({EntryKind::kRetainedJob, KeyOfJob(job), ""});
    for (const WorkerId worker : removal.workers)
      rows_.entries.push_back(
          {EntryKind::kWorker, absl::StrCat(worker.value())});
    return absl::OkStatus();
  }

  // Turns each edited page into a write that replaces the stored page.
  void Finish() {
    for (const auto& [id, page] : pages_) {
      if (!page.edited) continue;
      PageWrite& write = writes_[id];
      write.page = id;
      write.replace = true;
      write.log.clear();
      for (const auto& [job, history] : page.histories) {
        for (const record::Change& change : history) Pack(change, write.log);
      }
    }
  }

 private:
  struct Page {
    std::map<JobId, History> histories;
    bool edited = false;
  };

  // Returns the page as it will be after the write that is being built.
  absl::StatusOr<Page*> Load(PageId id) {
    const auto [entry, added] = pages_.try_emplace(id);
    if (added) {
      DROVER_ASSIGN_OR_RETURN(std::string log, reader_.snapshot().Page(id));
      if (const auto write = writes_.find(id); write != writes_.end())
        log += write->second.log;
      DROVER_ASSIGN_OR_RETURN(entry->second.histories, SplitPage(log));
    }
    return &entry->second;
  }

  absl::Status RemoveJob(JobId job) {
    DROVER_ASSIGN_OR_RETURN(Page * page, Load(PageOf(job)));
    const auto removed = page->histories.extract(job);
    if (removed.empty()) return absl::OkStatus();
    page->edited = true;
    const History& history = removed.mapped();
    for (const record::Change& change : history) {
      if (change.details_apart())
        rows_.removed_details.emplace_back(change.id());
    }

    constexpr int32_t kEveryAttempt = std::numeric_limits<int32_t>::max();
    std::vector<OutputRemoval>& output = rows_.removed_output;
    // Consecutive jobs share one removal.
    if (output.empty() || output.back().last + 1 != job)
      output.push_back({.first = job});
    output.back().last = job;
    output.back().end_attempt = kEveryAttempt;

    // Only a job that finished while it waited for dependencies (`blocked`) has
    // links.
    if (!history.back().blocked()) return absl::OkStatus();
    const absl::StatusOr<StoredJob> stored =
        reader_.ReadStoredJob(history.back());
    // A damaged spec cannot name the links, but must not stop retention.
    if (absl::IsDataLoss(stored.status())) return absl::OkStatus();
    DROVER_RETURN_IF_ERROR(stored.status());
    for (const JobId dependency : stored->dependencies)
      rows_.entries.push_back(
          {EntryKind::kDependencyLink, KeyOfDependencyLink(dependency, job)});
    return absl::OkStatus();
  }

  // Removes each row of specs that holds one of these removed jobs and no job
  // that remains.
  absl::Status RemoveSpecs(std::span<const JobId> jobs) {
    JobId end;
    for (const JobId job : jobs) {
      if (job < end) continue;
      const absl::StatusOr<SpecRow> row = reader_.snapshot().Specs(job);
      if (absl::IsDataLoss(row.status())) {
        end = FurthestDamagedJob(job, 1) + 1;
        DROVER_RETURN_IF_ERROR(
            RemoveDamagedSpecs(FurthestDamagedJob(job, -1), end));
        continue;
      }
      DROVER_RETURN_IF_ERROR(row.status());
      DROVER_ASSIGN_OR_RETURN(const auto specs, Unpack(row->specs));
      end = row->first + std::ssize(specs);
      DROVER_ASSIGN_OR_RETURN(const bool used, HasJobBetween(row->first, end));
      if (!used) rows_.removed_specs.push_back({row->first, row->defaults});
    }
    return absl::OkStatus();
  }

  // Removes the damaged specs of the jobs in [first, end), if none of those
  // jobs remains. Any of them may be the key of a row, so all are tried.
  absl::Status RemoveDamagedSpecs(JobId first, JobId end) {
    DROVER_ASSIGN_OR_RETURN(const bool used, HasJobBetween(first, end));
    for (JobId job = first; !used && job < end; ++job)
      rows_.removed_specs.push_back({job});
    return absl::OkStatus();
  }

  // Returns the furthest job from `job`, in `direction` (1 or -1), whose spec
  // cannot be read either. A damaged row cannot say which jobs it holds, so
  // this is how its extent is found.
  JobId FurthestDamagedJob(JobId job, int direction) {
    constexpr int kMaxSpecsInRow = 256;
    for (int i = 1;
         i < kMaxSpecsInRow &&
         absl::IsDataLoss(reader_.snapshot().Specs(job + direction).status());
         ++i) {
      job = job + direction;
    }
    return job;
  }

  // Returns whether any job in [first, end) remains after this write.
  absl::StatusOr<bool> HasJobBetween(JobId first, JobId end) {
    for (PageId id = PageOf(first); id <= PageOf(end - 1); ++id) {
      DROVER_ASSIGN_OR_RETURN(const Page* page, Load(id));
      const auto next = page->histories.lower_bound(first);
      if (next != page->histories.end() && next->first < end) return true;
    }
    return false;
  }

  JobReader& reader_;
  std::map<PageId, PageWrite>& writes_;
  Rows& rows_;
  std::map<PageId, Page> pages_;
};

}  // namespace

absl::Status Prune(Store& store, const std::set<PageId>& pages_to_trim,
                   std::span<const Removal* const> removals,
                   std::map<PageId, PageWrite>& pages, Rows& rows) {
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  Pruner pruner(reader, pages, rows);
  for (const PageId page : pages_to_trim)
    DROVER_RETURN_IF_ERROR(pruner.TrimPage(page));
  for (const Removal* removal : removals)
    DROVER_RETURN_IF_ERROR(pruner.Remove(*removal));
  pruner.Finish();
  return absl::OkStatus();
}

}  // namespace drover
