#include "server/master/output.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/master/follower.h"
#include "server/model/propagate.h"
#include "server/model/spec.h"
#include "server/store/job_reader.h"

namespace drover {
namespace {

using Response = v1::ReadOutputResponse;

class OutputReader final : public Follower<Response> {
 public:
  OutputReader(const Context& context, const v1::ReadOutputRequest& request)
      : Follower(context),
        job_(request.job_id()),
        follow_(request.follow()),
        attempt_(request.attempt()),
        places_{{{Response::STDOUT, request.stdout_offset()},
                 {Response::STDERR, request.stderr_offset()}}} {}

 private:
  struct Place {
    OutputStream stream;
    int64_t offset;
  };

  absl::StatusOr<Pulled> Pull(Response& response) override {
    const bool first = !std::exchange(begun_, true);
    // Even one that does not follow counts among the open streams.
    if (first) DROVER_RETURN_IF_ERROR(Subscribe({&job_, 1}));
    DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(context_.store));
    record::Change last;
    DROVER_RETURN_IF_ERROR(
        reader.VisitLast({&job_, 1}, [&](const record::Change& change) {
          last = change;
          return absl::OkStatus();
        }));
    if (first) DROVER_RETURN_IF_ERROR(Begin(last));

    for (size_t i = 0; i < places_.size(); ++i) {
      DROVER_RETURN_IF_ERROR(Read(reader.snapshot(), places_[0], response));
      // The streams take turns, so a flood on one does not hide the other.
      std::swap(places_[0], places_[1]);
      if (!response.data().empty()) return Pulled::kMessage;
    }
    if (!follow_) return Pulled::kEnd;
    if (last.attempt() > attempt_) {
      ++attempt_;
      for (Place& place : places_) place.offset = 0;
      return Pulled::kPullAgain;
    }
    return IsFinished(last.state()) ? Pulled::kEnd : Pulled::kCaughtUp;
  }

  absl::Status Begin(const record::Change& last) {
    if (attempt_ < 0 || places_[0].offset < 0 || places_[1].offset < 0) {
      return absl::InvalidArgumentError(
          "attempt, stdout_offset and stderr_offset may not be negative");
    }
    const int32_t started =
        last.attempt() - (last.hold() == record::Change::SENT ? 1 : 0);
    if (attempt_ == 0) attempt_ = std::max(started, 1);
    const bool may_come =
        follow_ && !IsFinished(last.state()) && attempt_ == started + 1;
    if (attempt_ <= std::max(last.attempt(), 1) || may_come)
      return absl::OkStatus();
    return absl::NotFoundError(
        absl::StrCat("job ", job_.value(), " has no attempt ", attempt_));
  }

  // Takes the chunks that follow `place` without a gap among them.
  absl::Status Read(Snapshot& snapshot, Place& place,
                    Response& response) const {
    const size_t room = share_.bytes();
    DROVER_ASSIGN_OR_RETURN(
        const auto chunks,
        snapshot.Output({job_, attempt_, place.stream}, place.offset, room));
    if (chunks.empty()) return absl::OkStatus();
    response.set_attempt(attempt_);
    response.set_stream(place.stream);
    response.set_offset(std::max(place.offset, chunks.front().offset));
    response.set_skipped_bytes(response.offset() - place.offset);
    place.offset = response.offset();
    for (const OutputChunk& chunk : chunks) {
      if (chunk.offset > place.offset) break;
      const int64_t end =
          std::min(chunk.offset + std::ssize(chunk.data),
                   response.offset() + static_cast<int64_t>(room));
      if (end <= place.offset) continue;
      response.mutable_data()->append(chunk.data, place.offset - chunk.offset,
                                      end - place.offset);
      place.offset = end;
    }
    return absl::OkStatus();
  }

  const JobId job_;
  const bool follow_;
  bool begun_ = false;
  int32_t attempt_;
  std::array<Place, 2> places_;
};

}  // namespace

std::shared_ptr<Stream<Response>> StartReadingOutput(
    const Context& context, const v1::ReadOutputRequest& request) {
  return std::make_shared<OutputReader>(context, request);
}

}  // namespace drover
