#include "server/master/watch.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/master/follower.h"
#include "server/master/tracked_jobs.h"
#include "server/model/propagate.h"
#include "server/model/validation.h"
#include "server/store/job_reader.h"

namespace drover {
namespace {

using record::Change;

constexpr int kRowsPerPull = 16;

// The store's id is in a cursor so that one from another store, such as a
// memory store's before a restart, is not taken for a place in this one.
std::string FormatCursor(const Head& head, ChangeId change) {
  return absl::StrCat(absl::Hex(head.store_id), "-", absl::Hex(change.value()));
}

absl::Status CursorExpired() {
  return absl::OutOfRangeError(
      "cursor has expired: the events that follow it have been removed");
}

absl::StatusOr<ChangeId> ParseCursor(const Head& head,
                                     const std::string& cursor) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(cursor, absl::MaxSplits('-', 1));
  uint32_t store_id = 0;
  int64_t change = 0;
  if (!absl::SimpleHexAtoi(parts.first, &store_id) ||
      !absl::SimpleHexAtoi(parts.second, &change) || change < 0) {
    return absl::InvalidArgumentError("cursor is not one that Watch gave");
  }
  if (store_id != head.store_id || ChangeId(change) > head.last_change) {
    return absl::OutOfRangeError(
        "cursor is from another store, or from before this one was restored");
  }
  if (ChangeId(change) < head.horizon) return CursorExpired();
  return ChangeId(change);
}

// Follows the store's event log. A watch of ids reads only the stretches that
// concern its jobs.
class Watch final : public Follower<v1::WatchResponse> {
 public:
  Watch(const Context& context, v1::WatchRequest request)
      : Follower(context), request_(std::move(request)) {}

 private:
  absl::StatusOr<Pulled> Pull(v1::WatchResponse& response) override {
    const bool first = !jobs_;
    if (first) {
      DROVER_RETURN_IF_ERROR(ValidateFilter(request_.filter()));
      DROVER_ASSIGN_OR_RETURN(std::vector<JobId> ids,
                              DistinctIds(request_.job_ids()));
      DROVER_RETURN_IF_ERROR(Subscribe(jobs_.emplace(std::move(ids)).ids()));
    } else if (by_ids()) {
      SkipToNews();
      if (caught_up() && jobs_->all_finished()) return Pulled::kEnd;
    }
    DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(context_.store));
    if (first) DROVER_RETURN_IF_ERROR(Begin(reader));
    if (!by_ids()) read_until_ = reader.head().last_change;

    size_t bytes = 0;
    for (int rows = 0;
         !caught_up() && rows < kRowsPerPull && bytes < kFullReplyBytes;) {
      if (unsent_.empty()) {
        DROVER_RETURN_IF_ERROR(ReadRow(reader));
        ++rows;
        continue;
      }
      DROVER_ASSIGN_OR_RETURN(const bool wanted,
                              Wants(reader, unsent_.front()));
      if (wanted) {
        v1::Event& event = *response.add_events();
        DROVER_RETURN_IF_ERROR(reader.DescribeEvent(
            unsent_.front(), request_.include_results(), event));
        event.set_cursor(
            FormatCursor(reader.head(), ChangeId(unsent_.front().id())));
        bytes += event.ByteSizeLong();
      }
      unsent_.pop_front();
    }
    response.set_cursor(FormatCursor(
        reader.head(),
        unsent_.empty() ? position_ : ChangeId(unsent_.front().id() - 1)));
    if (first || !response.events().empty()) return Pulled::kMessage;
    return !caught_up() || (by_ids() && jobs_->all_finished())
               ? Pulled::kPullAgain
               : Pulled::kCaughtUp;
  }

  bool by_ids() const { return !jobs_->ids().empty(); }
  bool caught_up() const { return unsent_.empty() && position_ >= read_until_; }

  absl::Status Begin(JobReader& reader) {
    position_ = reader.head().last_change;
    if (!request_.cursor().empty()) {
      DROVER_ASSIGN_OR_RETURN(position_,
                              ParseCursor(reader.head(), request_.cursor()));
      return reader.VisitLast(jobs_->ids(), [this](const Change& last) {
        jobs_->Apply(last);
        read_until_ = std::max(read_until_, ChangeId(last.id()));
        return absl::OkStatus();
      });
    }
    for (const JobId job : jobs_->ids()) {
      DROVER_ASSIGN_OR_RETURN(History history, reader.HistoryOf(job));
      jobs_->Apply(history.back());
      std::erase_if(history,
                    [](const Change& change) { return change.hidden(); });
      std::ranges::move(history, std::back_inserter(unsent_));
    }
    std::ranges::sort(unsent_, {}, &Change::id);
    return absl::OkStatus();
  }

  void SkipToNews() {
    // In this order: whatever is published has been notified.
    const ChangeId published = context_.feed.published();
    const News news = TakeNews();
    if (caught_up())
      position_ = std::max(position_, news.first ? news.first - 1 : published);
    read_until_ = std::max(read_until_, news.last);
  }

  absl::Status ReadRow(JobReader& reader) {
    if (position_ < reader.head().horizon) return CursorExpired();
    DROVER_ASSIGN_OR_RETURN(std::vector<Change> events,
                            reader.EventsAfter(position_));
    for (Change& event : events) {
      if (!by_ids() || jobs_->Apply(event)) unsent_.push_back(std::move(event));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Wants(JobReader& reader, const Change& event) const {
    const v1::JobFilter& filter = request_.filter();
    // Its job may have been removed since the event was read.
    if (!event.has_resource() &&
        ChangeId(event.id()) <= reader.head().horizon) {
      const absl::Status kept =
          reader.HistoryOf(JobId(event.job_id())).status();
      if (!kept.ok()) return absl::IsNotFound(kept) ? CursorExpired() : kept;
    }
    if (event.has_resource())
      return filter.states().empty() && !NeedsSpec(filter);
    if (!MatchesState(filter, event.state())) return false;
    return reader.SpecMatches(filter, JobId(event.job_id()));
  }

  const v1::WatchRequest request_;
  std::optional<TrackedJobs> jobs_;
  // Events up to `position_` have been sent, or are in `unsent_`.
  std::deque<Change> unsent_;
  ChangeId position_;
  // The last change that is known to be worth reading.
  ChangeId read_until_;
};

}  // namespace

std::shared_ptr<Stream<v1::WatchResponse>> StartWatch(
    const Context& context, v1::WatchRequest request) {
  return std::make_shared<Watch>(context, std::move(request));
}

}  // namespace drover
