#include "server/master/calls/watch_calls.h"

#include <algorithm>
#include <deque>
#include <string>
#include <utility>

#include "client/base/status_macros.h"
#include "server/master/calls/tracked_jobs.h"
#include "server/master/core/store_stream.h"
#include "server/model/cursor.h"
#include "server/model/packed.h"
#include "server/model/validation.h"
#include "server/store/job_reader.h"

namespace drover {
namespace {

using record::Change;

constexpr int kRowsPerPull = 16;
// A response is limited by its size in memory. This estimates what an event's
// timestamp and strings take beyond their serialized size.
constexpr size_t kEventOverheadBytes = 128;
constexpr size_t kFullPackedEventsBytes = size_t{32} * 1024;

// Streams events from the store's event log. A watch with ids or a filter is
// woken only by events that may concern it, and skips the log between those.
class Watch final : public StoreStream<v1::WatchResponse> {
 public:
  Watch(CallContext& context, v1::WatchRequest request)
      : StoreStream(context),
        attachments_(context.attachments),
        summaries_(context.event_summaries),
        request_(std::move(request)) {}

 private:
  absl::StatusOr<PullResult> Pull(v1::WatchResponse& response) override {
    const bool first = !jobs_;
    if (first) {
      DROVER_RETURN_IF_ERROR(ValidateFilter(request_.filter()));
      DROVER_ASSIGN_OR_RETURN(std::vector<JobId> ids,
                              DistinctIds(request_.job_ids()));
      jobs_.emplace(std::move(ids));
      if (!by_ids() && has_filter())
        compiled_filter_ = CompiledFilter::Of(request_.filter());
      DROVER_RETURN_IF_ERROR(compiled_filter_ ? Subscribe(*compiled_filter_)
                                              : Subscribe(jobs_->ids()));
    } else if (by_ids() || compiled_filter_) {
      SkipToNotifiedEvents();
      if (caught_up()) {
        response.set_cursor(FormatCursor(first_head_, position_));
        return jobs_are_done() ? PullResult::kEnd : PullResult::kCaughtUp;
      }
    }
    DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(context_.store));
    if (first) DROVER_RETURN_IF_ERROR(Begin(reader));
    if (!by_ids() && (first || !compiled_filter_))
      read_until_ = reader.head().last_change;

    const size_t room = FullMessageBytes();
    size_t bytes = 0;
    for (int rows = 0; !caught_up() && rows < kRowsPerPull && bytes < room;) {
      if (unsent_.empty()) {
        DROVER_RETURN_IF_ERROR(packed_events_.empty() ? ReadRow(reader)
                                                      : UnpackEvents());
        ++rows;
        continue;
      }
      DROVER_ASSIGN_OR_RETURN(const bool wanted,
                              MatchesFilter(reader, unsent_.front()));
      if (wanted) {
        v1::Event& event = *response.add_events();
        DROVER_RETURN_IF_ERROR(reader.DescribeEvent(
            unsent_.front(), request_.include_results(), event));
        event.set_cursor(
            FormatCursor(reader.head(), ChangeId(unsent_.front().id())));
        bytes += sizeof(event) + kEventOverheadBytes + event.ByteSizeLong();
      }
      unsent_.pop_front();
    }
    if (unsent_.empty() && !packed_events_.empty())
      DROVER_RETURN_IF_ERROR(UnpackEvents());
    response.set_cursor(FormatCursor(
        reader.head(),
        unsent_.empty() ? position_ : ChangeId(unsent_.front().id() - 1)));
    // The client may not read again for a long time, so pack the remaining
    // events.
    if (!unsent_.empty()) packed_events_.emplace_front();
    for (const Change& event : unsent_) Pack(event, packed_events_.front());
    unsent_.clear();
    if (first || !response.events().empty()) return PullResult::kMessage;
    // If the jobs are done, the next Pull ends the stream.
    return !caught_up() || jobs_are_done() ? PullResult::kPullAgain
                                           : PullResult::kCaughtUp;
  }

  bool by_ids() const { return !jobs_->ids().empty(); }
  bool jobs_are_done() const { return by_ids() && jobs_->all_finished(); }
  bool has_filter() const {
    return !request_.filter().states().empty() || NeedsSpec(request_.filter());
  }
  bool attached() const { return !request_.attachment().empty(); }
  bool caught_up() const {
    return unsent_.empty() && packed_events_.empty() &&
           position_ >= read_until_;
  }

  // Sets the starting position. Without a cursor that is the end of the log,
  // and the past events of the requested ids are sent first.
  absl::Status Begin(JobReader& reader) {
    first_head_ = reader.head();
    position_ = first_head_.last_change;
    if (!request_.cursor().empty()) {
      StoreHead head = reader.head();
      // An attached client's cursor does not expire; see QueueRemovedEvents.
      if (attached()) head.horizon = ChangeId();
      DROVER_ASSIGN_OR_RETURN(position_, ParseCursor(head, request_.cursor()));
      return reader.VisitLast(jobs_->ids(), [this](const Change& last) {
        jobs_->Apply(last);
        read_until_ = std::max(read_until_, ChangeId(last.id()));
        return absl::OkStatus();
      });
    }
    return QueueFromHistories(reader, jobs_->ids(), ChangeId(), position_);
  }

  // Queues the events in (after, until], reading them from the jobs' histories
  // and not from the event log.
  absl::Status QueueFromHistories(JobReader& reader,
                                  std::span<const JobId> jobs, ChangeId after,
                                  ChangeId until) {
    std::vector<std::pair<ChangeId, std::string>> past;
    for (const JobId job : jobs) {
      const absl::StatusOr<History> history = reader.HistoryOf(job);
      // An attachment may keep ids that no job has.
      if (absl::IsNotFound(history.status()) && !by_ids()) continue;
      if (!history.ok()) return history.status();
      for (const Change& change : *history) {
        const ChangeId id(change.id());
        if (id <= after || id > until) continue;
        jobs_->Apply(change);
        if (!change.hidden()) Pack(change, past.emplace_back(id, "").second);
      }
    }
    std::ranges::sort(past);
    for (const auto& [id, packed] : past) {
      if (packed_events_.empty() ||
          packed_events_.back().size() + packed.size() > kFullPackedEventsBytes)
        packed_events_.emplace_back();
      packed_events_.back() += packed;
    }
    return absl::OkStatus();
  }

  absl::Status UnpackEvents() {
    DROVER_ASSIGN_OR_RETURN(const auto events, Unpack(packed_events_.front()));
    for (const std::string_view bytes : events)
      DROVER_RETURN_IF_ERROR(ParseStored(bytes, unsent_.emplace_back()));
    packed_events_.pop_front();
    return absl::OkStatus();
  }

  // Moves past the events that the commit bus has found not to concern this
  // watch.
  void SkipToNotifiedEvents() {
    // Read the bus's position before taking the notifications. The bus notifies
    // before it advances, so no event up to `published` can be missed.
    const ChangeId published = compiled_filter_
                                   ? context_.commit_bus.matched()
                                   : context_.commit_bus.published();
    const ChangeSpan notified = TakeNotifiedSpan();
    if (caught_up())
      position_ =
          std::max(position_, notified.first ? notified.first - 1 : published);
    read_until_ = std::max(read_until_, notified.last);
  }

  // Reads the next row of the event log into `unsent_`, or skips it.
  absl::Status ReadRow(JobReader& reader) {
    if (position_ < reader.head().horizon) return QueueRemovedEvents(reader);
    // The commit bus has not matched events from before this watch began, so
    // the summaries rule those out instead.
    if (compiled_filter_ && position_ < first_head_.last_change) {
      DROVER_ASSIGN_OR_RETURN(
          const ChangeId skipped_to,
          summaries_.Skip(reader, *compiled_filter_, position_));
      if (std::exchange(position_, skipped_to) != skipped_to)
        return absl::OkStatus();
    }
    DROVER_ASSIGN_OR_RETURN(std::vector<Change> events,
                            reader.EventsAfter(position_));
    for (Change& event : events) {
      if (!by_ids() || jobs_->Apply(event)) unsent_.push_back(std::move(event));
    }
    return absl::OkStatus();
  }

  // Handles a position that retention has removed from the log. An attachment's
  // jobs are retained, so their events can still be read from their histories.
  absl::Status QueueRemovedEvents(JobReader& reader) {
    if (!attached()) return CursorExpired();
    const StoreHead& head = reader.head();
    const absl::StatusOr<std::vector<JobId>> jobs =
        by_ids() ? jobs_->ids()
                 : attachments_.JobsOf(request_.attachment(), head.last_job);
    if (!jobs.ok()) return CursorExpired();
    return QueueFromHistories(
        reader, *jobs, std::exchange(position_, head.horizon), head.horizon);
  }

  absl::StatusOr<bool> MatchesFilter(JobReader& reader,
                                     const Change& event) const {
    const v1::JobFilter& filter = request_.filter();
    // Retention may have removed the job since the event was read.
    if (!event.has_resource() &&
        ChangeId(event.id()) <= reader.head().horizon) {
      const absl::Status kept =
          reader.HistoryOf(JobId(event.job_id())).status();
      if (absl::IsNotFound(kept) && attached()) return false;
      if (!kept.ok()) return absl::IsNotFound(kept) ? CursorExpired() : kept;
    }
    if (event.has_resource()) return !has_filter();
    if (!MatchesState(filter, event.state())) return false;
    return reader.SpecMatches(filter, JobId(event.job_id()));
  }

  const Attachments& attachments_;
  EventSummaries& summaries_;
  const v1::WatchRequest request_;
  // The requested ids, which may be none. It is set by the first Pull.
  std::optional<TrackedJobs> jobs_;
  // Set only if the request has a filter and no ids.
  std::optional<CompiledFilter> compiled_filter_;
  // The store's head at the first Pull. The commit bus reports later changes.
  StoreHead first_head_;
  // Each event up to `position_` has been sent, or waits in `unsent_`, followed
  // by `packed_events_`. Between pulls all waiting events are packed, which
  // takes far less memory.
  std::deque<Change> unsent_;
  std::deque<std::string> packed_events_;
  ChangeId position_;
  // The last change that is known to be worth reading.
  ChangeId read_until_;
};

}  // namespace

std::shared_ptr<Stream<v1::WatchResponse>> StartWatch(
    CallContext& context, const v1::WatchRequest& request) {
  return std::make_shared<Watch>(context, request);
}

}  // namespace drover
