#include "server/feeds/folder/folder_feed.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/feeds/folder/own_output.h"
#include "server/model/spec.h"

namespace drover::feeds {
namespace {

constexpr size_t kItemsPerSchedule = 2'000;
// Each may carry 128 KiB of error text.
constexpr size_t kOrdersPerRequest = 200;
constexpr int kRestPerWork = 9;
constexpr Duration kLongestRest = std::chrono::seconds(5);
// How soon a folder that could not be read is tried again.
constexpr Duration kRetryPause = std::chrono::seconds(2);

SteadyTime SteadyNow() { return Instant::Now().steady; }

wire::Layout LayoutOf(const FolderOptions& options) {
  wire::Layout layout;
  layout.set_path(options.path);
  layout.mutable_globs()->Add(options.globs.begin(), options.globs.end());
  layout.mutable_excludes()->Add(options.excludes.begin(),
                                 options.excludes.end());
  layout.set_ignore_case(options.ignore_case);
  layout.set_recurse(options.subfolders == Subfolders::kRecurse);
  layout.set_subfolders_are_items(options.subfolders == Subfolders::kItems);
  layout.set_output(options.output);
  if (options.on_success == Fate::kMove) layout.add_destinations(options.done);
  if (options.on_failure == Fate::kMove) {
    layout.add_destinations(options.failed);
  }
  return layout;
}

template <typename Take>
absl::Status InParts(std::span<FolderState::Item* const> items, size_t most,
                     const Take& take) {
  while (!items.empty()) {
    const size_t count = std::min(most, items.size());
    DROVER_RETURN_IF_ERROR(take(items.first(count)));
    items = items.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace

FolderFeed::FolderFeed(std::string name, FolderOptions options,
                       BlockingMasterClient desk)
    : options_(std::move(options)),
      desk_(desk),
      ledger_(name, desk),
      scout_(LayoutOf(options_)) {
  status_.set_name(std::move(name));
  status_.set_kind(v1::Feed::FOLDER);
  status_.set_source(Printable(options_.path.native()));
  status_.set_task(options_.task);
}

absl::Status FolderFeed::Advance(pool::Context& context) {
  const SteadyTime start = SteadyNow();
  if (start < resting_until_) return absl::OkStatus();
  absl::Status status = Step(context);
  const SteadyTime end = SteadyNow();
  resting_until_ = end + std::min((end - start) * kRestPerWork, kLongestRest);
  if (!status.ok()) {
    loaded_ = false;
    resting_until_ = next_scan_ = {};
  }
  return status;
}

absl::Status FolderFeed::Step(pool::Context& context) {
  if (!loaded_) DROVER_RETURN_IF_ERROR(ledger_.Load());
  loaded_ = true;
  DROVER_RETURN_IF_ERROR(FollowRescheduledJobs());
  DROVER_RETURN_IF_ERROR(FollowJobs());
  if (SteadyNow() < next_scan_) {
    DROVER_ASSIGN_OR_RETURN(const wire::Reply reply, scout_.Ask({}, context));
    if (!reply.stirred()) return absl::OkStatus();
  }
  return Scan(context);
}

absl::Status FolderFeed::FollowJobs() {
  if (status_.unfinished() == 0) return absl::OkStatus();
  const SteadyTime now = SteadyNow();
  std::vector<JobId> ids;
  for (const auto& [name, entry] : ledger_.entries()) {
    if (entry.job && now >= entry.retry_time) ids.push_back(entry.job);
  }
  DROVER_ASSIGN_OR_RETURN(const auto states, desk_.StatesOf(ids));
  for (auto& [name, entry] : ledger_.entries()) {
    if (!entry.job || now < entry.retry_time) continue;
    const auto found = states.find(entry.job);
    const v1::Job::State state =
        found == states.end() ? v1::Job::CANCELLED : found->second;
    if (!IsFinished(state)) continue;
    entry.outcome = state;
    next_scan_ = now;
  }
  return absl::OkStatus();
}

absl::Status FolderFeed::FollowRescheduledJobs() {
  if (SteadyNow() < next_look_for_rescheduled_) return absl::OkStatus();
  next_look_for_rescheduled_ = SteadyNow() + options_.rescan_after;
  Batch items;
  std::vector<JobId> ids;
  for (FolderState::Item& item : ledger_.entries()) {
    const auto& record = item.second.record;
    if (!record || record->unsuccessful_job_id() == 0) continue;
    items.push_back(&item);
    ids.emplace_back(record->unsuccessful_job_id());
  }
  DROVER_ASSIGN_OR_RETURN(const auto states, desk_.StatesOf(ids));
  for (size_t i = 0; i < ids.size(); ++i) {
    Entry& entry = items[i]->second;
    if (const auto found = states.find(ids[i]); found != states.end()) {
      if (IsFinished(found->second) && FateOf(found->second) == Fate::kKeep) {
        continue;
      }
      entry.job = ids[i];
      next_scan_ = {};
    }
    entry.record->clear_unsuccessful_job_id();
    ledger_.Save(*items[i]);
  }
  return ledger_.Commit();
}

absl::Status FolderFeed::Scan(pool::Context& context) {
  wire::Request request;
  request.set_scan(true);
  scan_start_ = SteadyNow();
  DROVER_ASSIGN_OR_RETURN(const wire::Reply reply,
                          scout_.Ask(request, context));
  const wire::Listing& listing = reply.listing();
  folder_inode_ = listing.folder_inode();
  scan_was_whole_ = listing.problem().empty();
  ledger_.Observe(listing, Instant::Now());
  next_scan_ = SteadyNow() + (listing.items().empty() && !scan_was_whole_
                                  ? std::min(kRetryPause, options_.rescan_after)
                                  : options_.rescan_after);

  DROVER_RETURN_IF_ERROR(WithdrawOutdatedJobs(context));
  const std::string& feed = status_.name();
  DROVER_RETURN_IF_ERROR(StopLoops(feed, ledger_, desk_));
  std::set<const Entry*> undecided;
  if (options_.output.empty()) {
    DROVER_ASSIGN_OR_RETURN(undecided, SetNamesakesAside(feed, ledger_, desk_));
  }
  DROVER_RETURN_IF_ERROR(Conclude(context));
  DROVER_RETURN_IF_ERROR(SubmitNew(undecided, context));
  TakeStock(listing.problem());
  return ledger_.Commit();
}

// Files' own times prove nothing: a copy keeps them, and a file server has its
// own clock.
bool FolderFeed::HasSettled(const Entry& entry) const {
  return entry.seen && scan_start_ - entry.seen->since >= options_.settle_after;
}

Fate FolderFeed::FateOf(v1::Job::State state) const {
  if (state == v1::Job::COMPLETED) return options_.on_success;
  return state == v1::Job::FAILED ? options_.on_failure : Fate::kKeep;
}

absl::Status FolderFeed::WithdrawOutdatedJobs(pool::Context& context) {
  Batch touched;
  for (FolderState::Item& item : ledger_.entries()) {
    const Entry& entry = item.second;
    if (entry.job && !entry.outcome && entry.seen &&
        (entry.is_new() ||
         entry.seen->signature != entry.record->signature())) {
      touched.push_back(&item);
    }
  }
  return InParts(touched, kItemsPerSchedule, [&](const auto items) {
    context.Heartbeat();
    return Withdraw(items);
  });
}

absl::Status FolderFeed::Withdraw(std::span<FolderState::Item* const> items) {
  std::vector<JobId> ids;
  for (FolderState::Item* item : items) {
    Entry& entry = item->second;
    DROVER_ASSIGN_OR_RETURN(const v1::Job job, desk_.Get(entry.job));
    if (job.state() != v1::Job::ACCEPTED) continue;
    // What an earlier attempt did to the item must not earn it fresh attempts.
    if (!job.attempts().empty() &&
        entry.seen->change_time <= FromProto(job.update_time())) {
      continue;
    }
    entry.record->clear_version();
    ledger_.Save(*item);
    ids.push_back(entry.job);
  }
  if (ids.empty()) return absl::OkStatus();
  // First, or after a crash the job would seem to be one that a user cancelled.
  DROVER_RETURN_IF_ERROR(ledger_.Commit());
  return desk_.Cancel(ids);
}

absl::Status FolderFeed::Conclude(pool::Context& context) {
  Batch due;
  for (FolderState::Item& item : ledger_.entries()) {
    Entry& entry = item.second;
    if (!entry.outcome) continue;
    if (FateOf(*entry.outcome) == Fate::kKeep) {
      LeaveInPlace(item);
    } else if (entry.seen ? entry.is_new() || HasSettled(entry)
                          : scan_was_whole_) {
      // Also one that is gone or has changed, whose deletion may be half done.
      due.push_back(&item);
    } else {
      entry.outcome.reset();
      entry.retry_time =
          entry.seen ? entry.seen->since + options_.settle_after : next_scan_;
    }
  }
  return InParts(due, kOrdersPerRequest,
                 [&](const auto items) { return Dispose(items, context); });
}

void FolderFeed::LeaveInPlace(FolderState::Item& item) {
  Entry& entry = item.second;
  const bool could_go =
      options_.on_success != Fate::kKeep || options_.on_failure != Fate::kKeep;
  if (could_go && entry.outcome != v1::Job::COMPLETED && !entry.is_new()) {
    entry.record->set_unsuccessful_job_id(entry.job.value());
  } else if (FateOf(*entry.outcome) == Fate::kKeep && !entry.is_new()) {
    entry.record->clear_stamp();
  }
  entry = {.seen = entry.seen, .record = std::move(entry.record)};
  ledger_.Save(item);
}

absl::Status FolderFeed::Dispose(std::span<FolderState::Item* const> items,
                                 pool::Context& context) {
  wire::Request request;
  for (const FolderState::Item* item : items) {
    const auto& [name, entry] = *item;
    wire::Order& order = *request.add_orders();
    order.set_job_id(entry.job.value());
    order.mutable_item()->set_name(name);
    order.mutable_item()->set_version(entry.record->version());
    order.mutable_item()->set_stamp(entry.record->stamp());
    if (entry.seen) order.mutable_item()->set_signature(entry.seen->signature);
    if (FateOf(*entry.outcome) == Fate::kDelete) continue;
    const bool failed = entry.outcome == v1::Job::FAILED;
    order.set_destination(failed ? options_.failed : options_.done);
    if (failed) {
      DROVER_ASSIGN_OR_RETURN(*order.mutable_error_text(),
                              desk_.ErrorText(entry.job));
      context.Heartbeat();
    }
  }
  DROVER_ASSIGN_OR_RETURN(const wire::Reply reply,
                          scout_.Ask(request, context));
  for (int i = 0; i < reply.receipts_size(); ++i) {
    Record(*items[i], reply.receipts(i));
  }
  return ledger_.Commit();
}

void FolderFeed::Record(FolderState::Item& item, const wire::Receipt& receipt) {
  Entry& entry = item.second;
  const wire::Receipt::Outcome outcome = receipt.outcome();
  if (outcome == wire::Receipt::CHANGED) return LeaveInPlace(item);
  if (outcome == wire::Receipt::DONE ||
      (outcome == wire::Receipt::GONE &&
       entry.record->folder_inode() == folder_inode_)) {
    entry = {};
    return ledger_.Save(item);
  }
  entry.outcome.reset();
  entry.problem = receipt.problem();
  entry.retry_time = SteadyNow() + (outcome == wire::Receipt::UNSETTLED
                                        ? options_.settle_after
                                        : options_.rescan_after);
}

absl::Status FolderFeed::SubmitNew(const std::set<const Entry*>& undecided,
                                   pool::Context& context) {
  Batch due;
  for (FolderState::Item& item : ledger_.entries()) {
    const Entry& entry = item.second;
    if (entry.is_new() && !entry.job && HasSettled(entry) &&
        !undecided.contains(&entry)) {
      due.push_back(&item);
    }
  }
  std::ranges::sort(due, [](const auto* a, const auto* b) {
    return strverscmp(a->first.c_str(), b->first.c_str()) < 0;
  });
  return InParts(due, kItemsPerSchedule,
                 [&](const auto items) { return Submit(items, context); });
}

absl::Status FolderFeed::Submit(std::span<FolderState::Item* const> items,
                                pool::Context& context) {
  wire::Request question;
  for (const FolderState::Item* item : items) question.add_names(item->first);
  DROVER_ASSIGN_OR_RETURN(const wire::Reply reply,
                          scout_.Ask(question, context));

  const Instant now = Instant::Now();
  v1::ScheduleRequest request;
  Batch submitted;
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
    const bool text = std::ranges::all_of(
        args, [](const std::string& arg) { return Printable(arg) == arg; });
    (text ? task.mutable_args() : task.mutable_raw_args())
        ->Add(args.begin(), args.end());
  }
  if (submitted.empty()) return absl::OkStatus();
  DROVER_RETURN_IF_ERROR(ledger_.Submit(std::move(request), submitted));
  status_.set_last_job_id(submitted.back()->second.job.value());
  return absl::OkStatus();
}

void FolderFeed::TakeStock(std::string problem) {
  int64_t settling = 0;
  int64_t unfinished = 0;
  int64_t set_aside = 0;
  std::string first_set_aside;
  for (const auto& [name, entry] : ledger_.entries()) {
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
