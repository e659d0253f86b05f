#include "server/store/commit_to_rows.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "server/model/packed.h"
#include "server/store/entry_table.h"
#include "server/store/job_reader.h"
#include "server/store/pruner.h"
#include "server/store/repeated_output.h"

namespace drover {
namespace {

using record::Change;

// A page is rewritten with each change to any of its jobs, so a larger result
// goes into the table of details.
constexpr size_t kMaxInlineDetailsBytes = 256;
constexpr size_t kFullEventRowBytes = size_t{32} << 10;
// The histories in a page are trimmed each time that one of its jobs has had
// this many more changes.
constexpr uint32_t kTrimEveryChanges = 64;

class RowsBuilder {
 public:
  explicit RowsBuilder(const StoreHead& head) { rows_.head = head; }

  void Add(Commit& commit) {
    for (const AcceptedBatch& batch : commit.batches) Add(batch);
    for (const Change& change : commit.changes) Add(change);
    for (OutputChunk& chunk : commit.output) {
      if (chunk.may_repeat) {
        repeated_.push_back(std::move(chunk));
      } else {
        Add(std::move(chunk));
      }
    }
    for (const record::Worker& worker : commit.workers) {
      rows_.entries.push_back({EntryKind::kWorker, absl::StrCat(worker.id()),
                               worker.SerializeAsString()});
    }
    for (const record::Resource& resource : commit.resources) {
      rows_.entries.push_back({EntryKind::kResource, resource.name()});
      // `gates` are the counts of hangs. A resource with none is removed.
      if (!resource.gates().empty())
        rows_.entries.back().value = resource.SerializeAsString();
    }
    for (const record::RunTimes& run_times : commit.run_times) {
      rows_.entries.push_back({EntryKind::kRunTimes, run_times.kind()});
      if (!run_times.recent_us().empty())
        rows_.entries.back().value = run_times.SerializeAsString();
    }
    for (const auto& [queue, paused] : commit.pauses) {
      rows_.entries.push_back({EntryKind::kPausedQueue, queue});
      if (paused) rows_.entries.back().value = "";
    }
    for (const SavedStateWrite& write : commit.saved_states) Add(write);
    for (const DependencyLinkWrite& write : commit.dependency_links) Add(write);
    for (const Removal& removal : commit.removals)
      removals_.push_back(&removal);
  }

  absl::StatusOr<Rows> Finish(Store& store) && {
    if (!repeated_.empty()) DROVER_RETURN_IF_ERROR(AddRepeatedOutput(store));
    if (!pages_to_trim_.empty() || !removals_.empty())
      DROVER_RETURN_IF_ERROR(
          Prune(store, pages_to_trim_, removals_, pages_, rows_));
    for (auto& [page, write] : pages_) rows_.pages.push_back(std::move(write));
    for (const auto& [key, cut] : cuts_) rows_.cuts.push_back(cut);
    return std::move(rows_);
  }

 private:
  void Add(const AcceptedBatch& batch) {
    const Submission& submission = *batch.submission;
    const bool has_defaults =
        !submission.defaults.empty() && !submission.jobs.empty();
    if (has_defaults)
      rows_.defaults.push_back({batch.first, submission.defaults});
    JobId next = batch.first;
    for (const Submission::Chunk& chunk : submission.chunks) {
      rows_.specs.push_back(
          {next, has_defaults ? batch.first : JobId(), chunk.specs});
      next = next + chunk.count;
    }
    rows_.head.last_job = next - 1;
    if (submission.request_id.empty()) return;
    rows_.requests.push_back({submission.request_id,
                              {batch.first, next - batch.first},
                              batch.time,
                              batch.duplicates.SerializeAsString()});
    rows_.requests_expire = batch.time - kRequestIdLifetime;
  }

  void Add(const SavedStateWrite& write) {
    rows_.entries.push_back({EntryKind::kSavedState, write.key});
    if (!write.value) return;
    SavedState saved_state;
    saved_state.set_value(*write.value);
    for (const JobId job : write.jobs) saved_state.add_jobs(job.value());
    rows_.entries.back().value = saved_state.SerializeAsString();
  }

  void Add(const DependencyLinkWrite& write) {
    rows_.entries.push_back(
        {EntryKind::kDependencyLink,
         KeyOfDependencyLink(write.dependency, write.dependant)});
    if (!write.change) return;
    DependencyLink dependency_link;
    dependency_link.set_change(write.change.value());
    dependency_link.set_decisive(write.decisive);
    rows_.entries.back().value = dependency_link.SerializeAsString();
  }

  // Moves a diagnosis or a large result to a row of details.
  void Add(const Change& change) {
    rows_.head.last_change = ChangeId(change.id());
    // The change that marks a round of retention only advances the change id.
    if (change.job_id() == 0 && change.hidden()) return;
    // The other fields of a result are numbers, and so are always small.
    const v1::Result& result = change.result();
    if (!change.has_diagnosis() && result.killed_leftovers().empty() &&
        result.payload().size() + result.failure().message().size() <=
            kMaxInlineDetailsBytes) {
      return Append(change);
    }
    Change brief = change;
    Change details;
    details.set_allocated_result(brief.release_result());
    details.set_allocated_diagnosis(brief.release_diagnosis());
    if (details.result().has_failure()) {
      brief.mutable_result()->mutable_failure()->set_reason(
          details.result().failure().reason());
    }
    brief.set_details_apart(true);
    rows_.details.push_back(
        {ChangeId(change.id()), details.SerializeAsString()});
    Append(brief);
  }

  // Appends a change to its job's page and, unless it is hidden, to the events.
  // A resource's event belongs to no job, and so to no page.
  void Append(const Change& change) {
    if (change.has_resource()) {
      Pack(change, EventRowFor(change));
      return;
    }
    const PageId id = PageOf(JobId(change.job_id()));
    if (last_page_ == nullptr || last_page_->page != id) {
      last_page_ = &pages_[id];
      last_page_->page = id;
    }
    const std::string_view packed = Pack(change, last_page_->log);
    if (!change.hidden()) EventRowFor(change) += packed;
    last_page_->states |= StateBit(change.state());
    const bool is_new_or_reopened = change.revision() == 1 || change.revived();
    if (is_new_or_reopened) ++last_page_->opened;
    if (!IsOpen(change)) --last_page_->opened;
    if (change.revision() % kTrimEveryChanges == 0) pages_to_trim_.insert(id);
  }

  std::string& EventRowFor(const Change& change) {
    if (rows_.events.empty() ||
        rows_.events.back().bytes.size() >= kFullEventRowBytes) {
      // A write that has filled one row is likely to fill the next one too.
      const size_t capacity =
          rows_.events.empty()
              ? 0
              : kFullEventRowBytes + 2 * kMaxInlineDetailsBytes;
      rows_.events.emplace_back().bytes.reserve(capacity);
    }
    rows_.events.back().id = ChangeId(change.id());
    return rows_.events.back().bytes;
  }

  // Adds a chunk of output. If the stream has outgrown its limit, this also
  // cuts out the bytes between the head and the tail that are kept.
  void Add(OutputChunk chunk) {
    const int64_t end = chunk.offset + std::ssize(chunk.data);
    const auto [head, tail] = chunk.limit;
    // A chunk that crosses the end of the head is split there, because a cut
    // affects only the chunks that begin at or after its start.
    if (chunk.offset < head && end > head) {
      const size_t in_head = head - chunk.offset;
      rows_.output.push_back({chunk.key, chunk.offset,
                              chunk.data.substr(0, in_head), chunk.marks});
      chunk.data.erase(0, in_head);
      chunk.offset = head;
    }
    if (end > head + tail) {
      OutputCut& cut = cuts_[chunk.key];
      cut = {chunk.key, head, std::max(cut.to, end - tail)};
    }
    rows_.output.push_back(std::move(chunk));
  }

  absl::Status AddRepeatedOutput(Store& store) {
    DROVER_ASSIGN_OR_RETURN(const auto snapshot, store.Read());
    for (OutputChunk& chunk : repeated_) {
      DROVER_ASSIGN_OR_RETURN(
          std::vector<OutputChunk> parts,
          NewPartsOf(std::move(chunk), *snapshot, rows_.output));
      for (OutputChunk& part : parts) Add(std::move(part));
    }
    return absl::OkStatus();
  }

  Rows rows_;
  std::map<PageId, PageWrite> pages_;
  // The element of `pages_` that was written last, which saves most lookups.
  PageWrite* last_page_ = nullptr;
  std::set<PageId> pages_to_trim_;
  std::vector<const Removal*> removals_;
  std::map<OutputKey, OutputCut> cuts_;
  // The chunks that have `may_repeat`, which are added after all others.
  std::vector<OutputChunk> repeated_;
};

}  // namespace

absl::StatusOr<Rows> CommitsToRows(std::span<Commit* const> commits,
                                   const StoreHead& head, Store& store) {
  RowsBuilder builder(head);
  for (Commit* commit : commits) builder.Add(*commit);
  return std::move(builder).Finish(store);
}

}  // namespace drover
