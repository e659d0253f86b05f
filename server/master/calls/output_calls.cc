#include "server/master/calls/output_calls.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "server/master/calls/output_merger.h"
#include "server/master/core/store_stream.h"
#include "server/model/packed.h"
#include "server/model/spec.h"
#include "server/store/job_reader.h"

namespace drover {
namespace {

using Response = v1::ReadOutputResponse;

constexpr std::array kOutputStreams = {Response::STDOUT, Response::STDERR};
// With `follow`, how long a worker may wait for new output before it answers.
constexpr std::chrono::milliseconds kWorkerWait = std::chrono::seconds(15);
// With `follow`, how soon to try again when output could not be fetched and no
// commit will signal that it can.
constexpr Duration kRetryDelay = std::chrono::milliseconds(250);

// Streams a job's output. A running attempt's output comes from its worker's
// spool, which has all of the recent bytes. Everything else comes from the
// store. StoreStream calls Pull for each message. The bytes that are fetched go
// into `merger_`, which gives the two streams back in the order of writing.
class OutputReader final : public StoreStream<Response> {
 public:
  OutputReader(CallContext& context, v1::ReadOutputRequest request)
      : StoreStream(context),
        loop_(context.loop),
        attachments_(context.attachments),
        request_(std::move(request)),
        job_(request_.job_id()),
        attempt_(request_.attempt()),
        merger_(request_.stdout_offset(), request_.stderr_offset()) {}

 private:
  // What the store had of the bytes that the merger lacked.
  enum class Stored {
    kNothing,
    kSome,      // They may all lie beyond the offset that was wanted.
    kAfterGap,  // Some were left unread, because they follow a gap.
  };

  absl::StatusOr<PullResult> Pull(Response& response) override {
    if (!std::exchange(begun_, true)) DROVER_RETURN_IF_ERROR(Begin());
    if (call_limit_reached_) return PullResult::kEnd;
    // An attached client acknowledges output by calling again with new offsets.
    if (!request_.attachment().empty() && sent_bytes_ >= kOutputBytesPerCall) {
      call_limit_reached_ = true;
      response.set_call_again(true);
      return PullResult::kMessage;
    }
    if (NextPiece(response)) return PullResult::kMessage;
    if (fetched_all_) return PullResult::kEnd;

    if (asking_) {
      std::optional<v1::Finding> finding = TakeAnswer();
      if (!finding) return PullResult::kCaughtUp;
      asking_ = false;
      if (finding->has_output())
        return PullFromWorker(*finding->mutable_output(), response);
      worker_gave_no_output_ = true;
      return PullFromStore(response);
    }
    const std::optional<AttemptLocation> location = loop_.LocationOf(job_);
    // Only a worker that manages streams has a spool to read from.
    const bool worker_serves_output =
        location && location->attempt == attempt_ && location->channel &&
        location->manages_streams;
    if (!worker_serves_output || worker_gave_no_output_)
      return PullFromStore(response);
    Ask(*location);
    return PullResult::kCaughtUp;
  }

  absl::Status Begin() {
    if (attempt_ < 0 || request_.stdout_offset() < 0 ||
        request_.stderr_offset() < 0) {
      return absl::InvalidArgumentError(
          "attempt, stdout_offset and stderr_offset may not be negative");
    }
    // A call without `follow` subscribes too, so that it counts against the
    // limit on open streams.
    DROVER_RETURN_IF_ERROR(Subscribe({&job_, 1}));
    DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(context_.store));
    DROVER_ASSIGN_OR_RETURN(const record::Change last, LastChange(reader));
    // An attempt that has only been sent to a worker has not started yet.
    const int32_t started =
        last.attempt() - (last.hold() == record::Change::SENT ? 1 : 0);
    if (attempt_ == 0) attempt_ = std::max(started, 1);
    first_attempt_ = attempt_;
    attachments_.NoteReading(request_.attachment(), job_, attempt_);
    const bool follows_next_attempt = request_.follow() &&
                                      !IsFinished(last.state()) &&
                                      attempt_ == started + 1;
    if (attempt_ <= std::max(last.attempt(), 1) || follows_next_attempt)
      return absl::OkStatus();
    return absl::NotFoundError(
        absl::StrCat("job ", job_.value(), " has no attempt ", attempt_));
  }

  absl::StatusOr<record::Change> LastChange(JobReader& reader) const {
    record::Change last;
    DROVER_RETURN_IF_ERROR(
        reader.VisitLast({&job_, 1}, [&](const record::Change& change) {
          last = change;
          return absl::OkStatus();
        }));
    return last;
  }

  bool NextPiece(Response& response) {
    if (!merger_.Next(FullMessageBytes(), response)) return false;
    response.set_attempt(attempt_);
    sent_bytes_ += std::ssize(response.data());
    return true;
  }

  // Returns how many more bytes of the stream the merger may buffer.
  size_t RoomFor(OutputStream stream) const {
    const size_t share = FullMessageBytes();
    return share - std::min(share, merger_.buffered(stream));
  }

  // Asks the attempt's worker for more output. The answer arrives in
  // `worker_answer_`.
  void Ask(const AttemptLocation& location) {
    v1::Inspection inspection;
    inspection.set_job_id(job_.value());
    v1::OutputQuery& query = *inspection.mutable_read_output();
    query.set_ticket(location.ticket);
    if (request_.follow())
      query.set_wait_ms(static_cast<int32_t>(kWorkerWait.count()));
    // Only the job's own client acknowledges output, by the offsets in its
    // request.
    const bool acknowledges = !location.attachment.empty() &&
                              location.attachment == request_.attachment() &&
                              attempt_ == first_attempt_;
    const auto fill = [&](OutputStream stream, int64_t received,
                          v1::OutputQuery::Part& part) {
      part.set_offset(merger_.end(stream));
      part.set_max_bytes(static_cast<int32_t>(RoomFor(stream)));
      if (acknowledges) part.set_acknowledged(received);
    };
    fill(Response::STDOUT, request_.stdout_offset(),
         *query.mutable_stdout_part());
    fill(Response::STDERR, request_.stderr_offset(),
         *query.mutable_stderr_part());
    asking_ = true;
    context_.worker_requests.Ask(
        location.channel, std::move(inspection),
        [this, alive = weak_from_this()](v1::Finding finding) {
          const auto self = alive.lock();
          if (self == nullptr) return;
          {
            const MutexLock lock(answer_mutex_);
            worker_answer_ = std::move(finding);
          }
          Notify({});
        });
  }

  std::optional<v1::Finding> TakeAnswer() {
    const MutexLock lock(answer_mutex_);
    return std::exchange(worker_answer_, std::nullopt);
  }

  absl::StatusOr<PullResult> PullFromWorker(v1::OutputAnswer& answer,
                                            Response& response) {
    // Without `follow`, the call ends at what had been written when the worker
    // first answered.
    if (!request_.follow() && !written_at_start_) {
      written_at_start_ = {answer.stdout_part().written(),
                           answer.stderr_part().written()};
    }
    // The spool has both streams up to now, so standard error need not wait for
    // standard output that is yet to be stored.
    merger_.ExpectMarkedOutput(false);
    bool awaits_commit = false;
    for (size_t i = 0; i < kOutputStreams.size(); ++i) {
      const OutputStream stream = kOutputStreams.at(i);
      v1::OutputAnswer::Part& part = i == 0 ? *answer.mutable_stdout_part()
                                            : *answer.mutable_stderr_part();
      DROVER_ASSIGN_OR_RETURN(const bool added, AddPart(stream, part));
      awaits_commit = awaits_commit || !added;
      merger_.SetMore(stream, merger_.end(stream) <
                                  (written_at_start_ ? written_at_start_->at(i)
                                                     : part.written()));
    }
    fetched_all_ = written_at_start_ && !merger_.has_more();
    if (NextPiece(response)) return PullResult::kMessage;
    if (fetched_all_) return PullResult::kEnd;
    if (!awaits_commit) return PullResult::kPullAgain;
    RetrySoon();
    return PullResult::kCaughtUp;
  }

  // Adds one stream of a worker's answer to the merger. If the spool has
  // dropped earlier bytes that the store keeps, those are added instead.
  // Returns false if they have not been committed yet.
  absl::StatusOr<bool> AddPart(OutputStream stream,
                               v1::OutputAnswer::Part& part) {
    // `part.offset` is where the spool's bytes resume, and `part.sent` is how
    // far the worker has sent output for the store.
    const int64_t wanted = merger_.end(stream);
    if (part.offset() > wanted && part.sent() > wanted && RoomFor(stream) > 0) {
      DROVER_ASSIGN_OR_RETURN(const auto snapshot, context_.store.Read());
      DROVER_ASSIGN_OR_RETURN(
          const Stored stored,
          AddStored(*snapshot, stream, part.offset(), /*stop_at_gap=*/false));
      if (stored == Stored::kNothing) return false;
      // If the store has none of the gap either, it is skipped.
      const bool added_stored_bytes = merger_.end(stream) > wanted;
      if (added_stored_bytes) return true;
    }
    merger_.Add(stream, part.offset(), std::move(*part.mutable_data()),
                part.marks());
    return true;
  }

  // Adds the next stored bytes before the offset `until` to the merger.
  absl::StatusOr<Stored> AddStored(Snapshot& snapshot, OutputStream stream,
                                   int64_t until, bool stop_at_gap) {
    DROVER_ASSIGN_OR_RETURN(
        std::vector<OutputChunk> chunks,
        snapshot.Output({job_, attempt_, stream}, merger_.end(stream),
                        std::max<size_t>(RoomFor(stream), 1)));
    record::OrderMarks marks;
    for (OutputChunk& chunk : chunks) {
      if (stop_at_gap && chunk.offset > merger_.end(stream) &&
          RoomFor(stream) > 0)
        return Stored::kAfterGap;
      const int64_t from = std::max(chunk.offset, merger_.end(stream));
      const int64_t to =
          std::min({until, chunk.offset + std::ssize(chunk.data),
                    from + static_cast<int64_t>(RoomFor(stream))});
      if (to <= from) continue;
      DROVER_RETURN_IF_ERROR(ParseStored(chunk.marks, marks));
      if (to - from < std::ssize(chunk.data))
        chunk.data = chunk.data.substr(from - chunk.offset, to - from);
      merger_.Add(stream, from, std::move(chunk.data), marks.marks());
    }
    return chunks.empty() ? Stored::kNothing : Stored::kSome;
  }

  absl::StatusOr<PullResult> PullFromStore(Response& response) {
    DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(context_.store));
    DROVER_ASSIGN_OR_RETURN(const record::Change last, LastChange(reader));
    const bool running =
        last.attempt() == attempt_ && last.hold() != record::Change::NOT_HELD;
    merger_.ExpectMarkedOutput(running && request_.follow());
    // A worker that is away, as during a takeover, may have bytes that the
    // store lacks. A follower waits for those instead of skipping them.
    const std::optional<AttemptLocation> location = loop_.LocationOf(job_);
    const bool worker_has_no_spool =
        location && location->channel && !location->manages_streams;
    const bool waits_at_gaps =
        request_.follow() && running && last.state() != v1::Job::ACCEPTED &&
        !IsFinished(last.state()) && !worker_has_no_spool;
    bool at_gap = false;
    for (const OutputStream stream : kOutputStreams) {
      DROVER_ASSIGN_OR_RETURN(
          const Stored stored,
          AddStored(reader.snapshot(), stream,
                    std::numeric_limits<int64_t>::max(), waits_at_gaps));
      at_gap = at_gap || stored == Stored::kAfterGap;
      merger_.SetMore(stream,
                      stored == Stored::kAfterGap ||
                          (stored == Stored::kSome && RoomFor(stream) == 0));
    }
    if (NextPiece(response)) return PullResult::kMessage;
    if (!running) {
      DROVER_ASSIGN_OR_RETURN(const bool reported,
                              ReportMissingTail(reader, response));
      if (reported) return PullResult::kMessage;
    }
    if (!request_.follow()) return PullResult::kEnd;

    const bool gave_no_output = std::exchange(worker_gave_no_output_, false);
    if (last.attempt() > attempt_) {
      ++attempt_;
      attachments_.NoteReading(request_.attachment(), job_, attempt_);
      merger_ = OutputMerger(0, 0);
      tails_checked_ = 0;
      return PullResult::kPullAgain;
    }
    if (IsFinished(last.state())) return PullResult::kEnd;
    // No commit signals that a worker has reconnected or can answer again, so
    // poll.
    const bool worker_may_answer_later = location && !worker_has_no_spool;
    if (gave_no_output || at_gap || worker_may_answer_later) RetrySoon();
    return PullResult::kCaughtUp;
  }

  // If the end of a stream was not kept, fills in `response` with the number of
  // missing bytes and returns true. Each stream is reported once.
  absl::StatusOr<bool> ReportMissingTail(JobReader& reader,
                                         Response& response) {
    DROVER_ASSIGN_OR_RETURN(History history, reader.HistoryOf(job_));
    const auto end = std::ranges::find_if(history, [&](const auto& change) {
      return change.attempt() == attempt_ &&
             change.hold() == record::Change::NOT_HELD &&
             (change.has_result() || change.details_apart());
    });
    if (end == history.end()) return false;
    DROVER_RETURN_IF_ERROR(reader.LoadDetails(*end));
    while (tails_checked_ < kOutputStreams.size()) {
      const OutputStream stream = kOutputStreams.at(tails_checked_++);
      const int64_t written = stream == Response::STDOUT
                                  ? end->result().stdout_bytes()
                                  : end->result().stderr_bytes();
      if (written <= merger_.end(stream)) continue;
      response.set_attempt(attempt_);
      response.set_stream(stream);
      response.set_offset(written);
      response.set_skipped_bytes(written - merger_.end(stream));
      return true;
    }
    return false;
  }

  void RetrySoon() {
    if (retry_pending_.exchange(true)) return;
    context_.alarms.PostAfter(kRetryDelay, [this, alive = weak_from_this()] {
      const auto self = alive.lock();
      if (self == nullptr) return;
      retry_pending_ = false;
      Notify({});
    });
  }

  const SchedulerLoop& loop_;
  Attachments& attachments_;
  const v1::ReadOutputRequest request_;
  const JobId job_;
  bool begun_ = false;
  bool call_limit_reached_ = false;
  // The attempt to which the request's offsets apply.
  int32_t first_attempt_ = 0;
  int32_t attempt_;
  OutputMerger merger_;
  int64_t sent_bytes_ = 0;
  // How many of the streams ReportMissingTail has checked.
  size_t tails_checked_ = 0;

  // Whether a request to the worker is outstanding.
  bool asking_ = false;
  // The worker's last answer had no output, so the store is read to its end
  // before the worker is asked again.
  bool worker_gave_no_output_ = false;
  // Without `follow`, the offset at which each stream ends for this call.
  std::optional<std::array<int64_t, 2>> written_at_start_;
  // The merger has all the bytes that are still to be sent.
  bool fetched_all_ = false;
  std::atomic<bool> retry_pending_ = false;
  Mutex answer_mutex_;
  std::optional<v1::Finding> worker_answer_ DROVER_GUARDED_BY(answer_mutex_);
};

}  // namespace

std::shared_ptr<Stream<Response>> StartReadingOutput(
    CallContext& context, const v1::ReadOutputRequest& request) {
  return std::make_shared<OutputReader>(context, request);
}

}  // namespace drover
