#include "server/feeds/folder/folder_feed.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/feeds/folder/own_output.h"
#include "server/model/spec.h"

namespace drover::feeds {
namespace {

constexpr size_t kItemsPerSchedule = 2'000;
// This is small because each removal may carry 128 KiB of error text.
constexpr size_t kRemovalsPerRequest = 200;
// After a round, the feed rests for this many times as long as the round took.
constexpr int kRestPerWork = 9;
constexpr Duration kLongestRest = std::chrono::seconds(5);
// How soon a folder that could not be read is tried again.
constexpr Duration kRetryPause = std::chrono::seconds(2);

SteadyTime SteadyNow() { return Instant::Now().steady; }

wire::ScanOptions ScanOptionsOf(const FolderOptions& options) {
  wire::ScanOptions scan_options;
  scan_options.set_path(options.path);
  scan_options.mutable_globs()->Add(options.globs.begin(), options.globs.end());
  scan_options.mutable_excludes()->Add(options.excludes.begin(),
                                       options.excludes.end());
  scan_options.set_ignore_case(options.ignore_case);
  scan_options.set_recurse(options.subfolders == Subfolders::kRecurse);
  scan_options.set_subfolders_are_items(options.subfolders ==
                                        Subfolders::kItems);
  scan_options.set_output(options.output);
  if (options.on_success == ItemAction::kMove)
    scan_options.add_destinations(options.done);
  if (options.on_failure == ItemAction::kMove)
    scan_options.add_destinations(options.failed);
  return scan_options;
}

template <typename Take>
absl::Status InChunks(FolderState::Items items, size_t chunk_size,
                      const Take& take) {
  while (!items.empty()) {
    const size_t count = std::min(chunk_size, items.size());
    DROVER_RETURN_IF_ERROR(take(items.first(count)));
    items = items.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace

FolderFeed::FolderFeed(std::string name, FolderOptions options,
                       BlockingMasterClient master)
    : options_(std::move(options)),
      state_(name, master),
      process_(ScanOptionsOf(options_)) {
  status_.set_name(std::move(name));
  status_.set_kind(v1::Feed::FOLDER);
  status_.set_source(Printable(options_.path.native()));
  status_.set_task(options_.task);
}

absl::Status FolderFeed::Advance(pool::Context& context) {
  const SteadyTime start = SteadyNow();
  if (start < resting_until_) return absl::OkStatus();
  absl::Status status = RunRound(context);
  const SteadyTime end = SteadyNow();
  resting_until_ = end + std::min((end - start) * kRestPerWork, kLongestRest);
  if (!status.ok()) {
    loaded_ = false;
    resting_until_ = next_scan_ = {};
  }
  return status;
}

absl::Status FolderFeed::RunRound(pool::Context& context) {
  if (!loaded_) DROVER_RETURN_IF_ERROR(state_.Load());
  loaded_ = true;
  DROVER_RETURN_IF_ERROR(PollRescheduledJobs());
  DROVER_RETURN_IF_ERROR(PollJobs());
  if (SteadyNow() < next_scan_) {
    DROVER_ASSIGN_OR_RETURN(const wire::Reply reply,
                            process_.Call({}, context));
    if (!reply.saw_changes()) return absl::OkStatus();
  }
  return ScanAndAct(context);
}

absl::Status FolderFeed::PollJobs() {
  if (status_.unfinished() == 0) return absl::OkStatus();
  const SteadyTime now = SteadyNow();
  std::vector<JobId> ids;
  for (const auto& [name, entry] : state_.entries()) {
    if (entry.job && now >= entry.retry_time) ids.push_back(entry.job);
  }
  DROVER_ASSIGN_OR_RETURN(const auto states, state_.master().StatesOf(ids));
  for (auto& [name, entry] : state_.entries()) {
    if (!entry.job || now < entry.retry_time) continue;
    const auto found = states.find(entry.job);
    // A job that retention has removed counts as cancelled.
    const v1::Job::State state =
        found == states.end() ? v1::Job::CANCELLED : found->second;
    if (!IsFinished(state)) continue;
    entry.final_state = state;
    next_scan_ = now;
  }
  return absl::OkStatus();
}

absl::Status FolderFeed::PollRescheduledJobs() {
  if (SteadyNow() < next_reschedule_poll_) return absl::OkStatus();
  next_reschedule_poll_ = SteadyNow() + options_.rescan_after;
  std::vector<Item*> items;
  std::vector<JobId> ids;
  for (Item& item : state_.entries()) {
    const auto& record = item.second.record;
    if (!record || record->unsuccessful_job_id() == 0) continue;
    items.push_back(&item);
    ids.emplace_back(record->unsuccessful_job_id());
  }
  DROVER_ASSIGN_OR_RETURN(const auto states, state_.master().StatesOf(ids));
  for (size_t i = 0; i < ids.size(); ++i) {
    ItemState& entry = items[i]->second;
    if (const auto found = states.find(ids[i]); found != states.end()) {
      if (IsFinished(found->second) &&
          ActionFor(found->second) == ItemAction::kKeep) {
        continue;
      }
      entry.job = ids[i];
      next_scan_ = {};
    }
    entry.record->clear_unsuccessful_job_id();
    state_.Save(*items[i]);
  }
  return state_.Commit();
}

absl::Status FolderFeed::ScanAndAct(pool::Context& context) {
  wire::Request request;
  request.set_scan(true);
  scan_start_ = SteadyNow();
  DROVER_ASSIGN_OR_RETURN(const wire::Reply reply,
                          process_.Call(std::move(request), context));
  const wire::Listing& listing = reply.listing();
  folder_inode_ = listing.folder_inode();
  scan_was_complete_ = listing.problem().empty();
  state_.ApplyScan(listing, Instant::Now());
  const bool unreadable = listing.items().empty() && !scan_was_complete_;
  next_scan_ =
      SteadyNow() + (unreadable ? std::min(kRetryPause, options_.rescan_after)
                                : options_.rescan_after);

  DROVER_RETURN_IF_ERROR(CancelOutdatedJobs(context));
  DROVER_RETURN_IF_ERROR(StopLoops(state_));
  // With no `output` folder, jobs are likely to write beside their items.
  std::set<const ItemState*> undecided;
  if (options_.output.empty()) {
    DROVER_ASSIGN_OR_RETURN(undecided, SetAsideSameStemOutput(state_));
  }
  DROVER_RETURN_IF_ERROR(ActOnFinishedJobs(context));
  DROVER_RETURN_IF_ERROR(SubmitNew(undecided, context));
  UpdateStatus(listing.problem());
  return state_.Commit();
}

// An item has settled when scans have found it unchanged for `settle_after`.
// File times cannot tell that, because a copy may preserve them and a file
// server has its own clock.
bool FolderFeed::HasSettled(const ItemState& entry) const {
  return entry.seen && scan_start_ - entry.seen->since >= options_.settle_after;
}

ItemAction FolderFeed::ActionFor(v1::Job::State state) const {
  if (state == v1::Job::COMPLETED) return options_.on_success;
  return state == v1::Job::FAILED ? options_.on_failure : ItemAction::kKeep;
}

absl::Status FolderFeed::CancelOutdatedJobs(pool::Context& context) {
  std::vector<Item*> touched;
  for (Item& item : state_.entries()) {
    const ItemState& entry = item.second;
    if (entry.job && !entry.final_state && entry.seen &&
        (entry.is_new() ||
         entry.seen->signature != entry.record->signature())) {
      touched.push_back(&item);
    }
  }
  return InChunks(touched, kItemsPerSchedule, [&](Items items) {
    context.Heartbeat();
    return CancelIfWaiting(items);
  });
}

absl::Status FolderFeed::CancelIfWaiting(Items items) {
  std::vector<JobId> ids;
  for (Item* item : items) {
    ItemState& entry = item->second;
    DROVER_ASSIGN_OR_RETURN(const v1::Job job, state_.master().Get(entry.job));
    if (job.state() != v1::Job::ACCEPTED) continue;
    // Ignore changes that an earlier attempt may have made. Otherwise a failing
    // job that touches its item would get fresh attempts for ever.
    if (!job.attempts().empty() &&
        entry.seen->change_time <= FromProto(job.update_time())) {
      continue;
    }
    // With no version recorded, the item counts as new and is submitted again.
    entry.record->clear_version();
    state_.Save(*item);
    ids.push_back(entry.job);
  }
  if (ids.empty()) return absl::OkStatus();
  // Commit before cancelling. Otherwise, after a crash, the job would look as
  // if a user had cancelled it.
  DROVER_RETURN_IF_ERROR(state_.Commit());
  return state_.master().Cancel(ids);
}

absl::Status FolderFeed::ActOnFinishedJobs(pool::Context& context) {
  std::vector<Item*> due;
  for (Item& item : state_.entries()) {
    ItemState& entry = item.second;
    if (!entry.final_state) continue;
    if (ActionFor(*entry.final_state) == ItemAction::kKeep) {
      LeaveInPlace(item);
    } else if (entry.seen ? entry.is_new() || HasSettled(entry)
                          : scan_was_complete_) {
      // A removal waits for the item to settle. It is also tried for an item
      // that is gone or has changed, whose deletion may be half done.
      due.push_back(&item);
    } else {
      // PollJobs finds the job finished again after `retry_time`.
      entry.final_state.reset();
      entry.retry_time =
          entry.seen ? entry.seen->since + options_.settle_after : next_scan_;
    }
  }
  return InChunks(due, kRemovalsPerRequest,
                  [&](Items items) { return RemoveItems(items, context); });
}

void FolderFeed::LeaveInPlace(Item& item) {
  ItemState& entry = item.second;
  const bool items_are_removed = options_.on_success != ItemAction::kKeep ||
                                 options_.on_failure != ItemAction::kKeep;
  if (items_are_removed && entry.final_state != v1::Job::COMPLETED &&
      !entry.is_new()) {
    entry.record->set_unsuccessful_job_id(entry.job.value());
  } else if (ActionFor(*entry.final_state) == ItemAction::kKeep &&
             !entry.is_new()) {
    // From now on, a change of ctime alone does not make the item new.
    entry.record->clear_stamp();
  }
  entry = {.seen = entry.seen, .record = std::move(entry.record)};
  state_.Save(item);
}

absl::Status FolderFeed::RemoveItems(Items items, pool::Context& context) {
  wire::Request request;
  for (const Item* item : items) {
    const auto& [name, entry] = *item;
    wire::Removal& removal = *request.add_removals();
    removal.set_job_id(entry.job.value());
    removal.mutable_item()->set_name(name);
    removal.mutable_item()->set_version(entry.record->version());
    removal.mutable_item()->set_stamp(entry.record->stamp());
    if (entry.seen)
      removal.mutable_item()->set_signature(entry.seen->signature);
    if (ActionFor(*entry.final_state) == ItemAction::kDelete) continue;
    const bool failed = entry.final_state == v1::Job::FAILED;
    removal.set_destination(failed ? options_.failed : options_.done);
    if (failed) {
      DROVER_ASSIGN_OR_RETURN(*removal.mutable_error_text(),
                              state_.master().ErrorText(entry.job));
      context.Heartbeat();
    }
  }
  DROVER_ASSIGN_OR_RETURN(const wire::Reply reply,
                          process_.Call(std::move(request), context));
  for (int i = 0; i < reply.results_size(); ++i) {
    RecordRemoval(*items[i], reply.results(i));
  }
  return state_.Commit();
}

void FolderFeed::RecordRemoval(Item& item, const wire::RemovalResult& result) {
  ItemState& entry = item.second;
  const wire::RemovalResult::Code code = result.code();
  if (code == wire::RemovalResult::CHANGED) return LeaveInPlace(item);
  // If the folder was unmounted or replaced, a missing item may come back.
  const bool gone_for_good = code == wire::RemovalResult::GONE &&
                             entry.record->folder_inode() == folder_inode_;
  if (code == wire::RemovalResult::DONE || gone_for_good) {
    entry = {};
    return state_.Save(item);
  }
  entry.final_state.reset();
  entry.problem = result.problem();
  entry.retry_time = SteadyNow() + (code == wire::RemovalResult::UNSETTLED
                                        ? options_.settle_after
                                        : options_.rescan_after);
}

absl::Status FolderFeed::SubmitNew(const std::set<const ItemState*>& undecided,
                                   pool::Context& context) {
  std::vector<Item*> due;
  for (Item& item : state_.entries()) {
    const ItemState& entry = item.second;
    if (entry.is_new() && !entry.job && HasSettled(entry) &&
        !undecided.contains(&entry)) {
      due.push_back(&item);
    }
  }
  std::ranges::sort(due, [](const auto* a, const auto* b) {
    return strverscmp(a->first.c_str(), b->first.c_str()) < 0;
  });
  return InChunks(due, kItemsPerSchedule,
                  [&](Items items) { return Submit(items, context); });
}

absl::Status FolderFeed::Submit(Items items, pool::Context& context) {
  wire::Request writer_check;
  for (const Item* item : items) writer_check.add_names(item->first);
  DROVER_ASSIGN_OR_RETURN(const wire::Reply reply,
                          process_.Call(std::move(writer_check), context));

  const Instant now = Instant::Now();
  v1::ScheduleRequest request;
  std::vector<Item*> submitted;
  for (int i = 0; i < reply.being_written_size(); ++i) {
    auto& [name, entry] = *items[i];
    if (reply.being_written(i)) {
      entry.seen->since = now.steady;
      continue;
    }
    const int32_t rewrites = entry.record ? entry.record->rewrites() : 0;
    record::FolderItem& record = entry.record.emplace();
    record.set_version(entry.seen->version);
    record.set_stamp(entry.seen->stamp);
    record.set_signature(entry.seen->signature);
    record.set_generation(entry.seen->generation.value_or(0));
    record.set_submit_time_us(ToMicros(now.wall));
    record.set_folder_inode(folder_inode_);
    record.set_rewrites(rewrites);
    submitted.push_back(items[i]);

    v1::Task& task = *request.add_jobs()->mutable_task();
    task.set_name(options_.task);
    std::vector<std::string> args = {options_.path / name, options_.output};
    args.resize(options_.arguments);
    const bool printable = std::ranges::all_of(
        args, [](const std::string& arg) { return Printable(arg) == arg; });
    (printable ? task.mutable_args() : task.mutable_raw_args())
        ->Add(args.begin(), args.end());
  }
  if (submitted.empty()) return absl::OkStatus();
  DROVER_RETURN_IF_ERROR(state_.Submit(std::move(request), submitted));
  status_.set_last_job_id(submitted.back()->second.job.value());
  return absl::OkStatus();
}

void FolderFeed::UpdateStatus(std::string problem) {
  int64_t settling = 0;
  int64_t unfinished = 0;
  int64_t set_aside = 0;
  std::string first_set_aside;
  for (const auto& [name, entry] : state_.entries()) {
    if (entry.job) ++unfinished;
    if (problem.empty()) problem = entry.problem;
    if (!entry.is_new()) {
      if (entry.seen && entry.record->set_aside() && ++set_aside == 1) {
        first_set_aside = name;
      }
      continue;
    }
    ++settling;
    if (!HasSettled(entry)) {
      next_scan_ =
          std::min(next_scan_, entry.seen->since + options_.settle_after);
    }
  }
  if (problem.empty() && set_aside > 0) {
    problem = absl::StrCat(
        "taken for a job's own output, and not submitted until touched: ",
        first_set_aside,
        set_aside > 1 ? absl::StrCat(" and ", set_aside - 1, " more") : "");
  }
  status_.set_settling(settling);
  status_.set_unfinished(unfinished);
  status_.set_problem(Printable(problem));
}

}  // namespace drover::feeds
