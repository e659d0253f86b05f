#include "server/master/calls/schedule_calls.h"

#include <utility>

#include "client/base/status_macros.h"
#include "server/master/calls/request_budget.h"
#include "server/model/packed.h"
#include "server/model/schedule_request.h"
#include "server/store/finished_jobs.h"

namespace drover {
namespace {

// How many times the dependencies are looked up before the call fails. The
// scheduler rejects a lookup as stale only if tens of thousands of jobs have
// finished since it was made.
constexpr int kLookupTries = 10;

}  // namespace

// A Schedule that has not been answered yet. One thread uses it at a time.
struct ScheduleCalls::Pending {
  std::shared_ptr<const Submission> submission;
  std::vector<SavedStateWrite> saved_states;
  Done<v1::ScheduleResponse> done;
  RequestBudget::Reservation reservation;
  int tries_left = kLookupTries;
};

void ScheduleCalls::Schedule(std::string_view request, Submitter submitter,
                             std::vector<SavedStateWrite> saved_states,
                             Done<v1::ScheduleResponse> done) {
  auto parsed = ParseSchedule(request, *context_.catalog.Get(), submitter);
  if (!parsed.ok()) return done(parsed.status());
  const Submission& submission = **parsed;
  absl::Status valid = ValidateSavedStates(
      saved_states, static_cast<int>(submission.jobs.size()));
  if (!valid.ok()) return done(std::move(valid));

  // Feeds and small Schedules still get through during a flood of large
  // requests.
  auto reservation = RequestBudget::Reserve(
      submission.bytes,
      /*privileged=*/submitter == Submitter::kServer ||
          request.size() <= RequestBudget::kSmallRequestBytes);
  if (!reservation.ok()) return done(reservation.status());
  if (!submission.request_id.empty()) {
    const MutexLock lock(mutex_);
    const auto [entry, is_first] = repeats_.try_emplace(submission.request_id);
    if (!is_first) return entry->second.push_back(std::move(done));
  }
  Start(std::make_shared<Pending>(
      Pending{*std::move(parsed), std::move(saved_states), std::move(done),
              *std::move(reservation)}));
}

void ScheduleCalls::Start(const std::shared_ptr<Pending>& call) {
  const std::string& request_id = call->submission->request_id;
  const bool has_dependencies = !call->submission->dependencies.empty();
  input::Submit submit{.submission = call->submission};
  // Only a call with dependencies may be tried again, so only it keeps a copy.
  submit.saved_states =
      has_dependencies ? call->saved_states : std::move(call->saved_states);
  if (!request_id.empty()) submit.request_checked_in = context_.loop.epoch();
  if (!has_dependencies &&
      (request_id.empty() || !context_.store.MayHaveRequest(request_id))) {
    return SendToScheduler(call, std::move(submit));
  }
  const absl::Status posted =
      context_.readers.Post([this, call, submit = std::move(submit)]() mutable {
        const auto earlier = ReadStore(submit);
        if (!earlier.ok()) return Finish(*call, earlier.status());
        if (const std::optional<Acceptance>& answer = *earlier)
          return Finish(*call, *answer);
        SendToScheduler(call, std::move(submit));
      });
  if (!posted.ok()) Finish(*call, posted);
}

absl::StatusOr<std::optional<Acceptance>> ScheduleCalls::ReadStore(
    input::Submit& submit) {
  const Submission& submission = *submit.submission;
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(context_.store));
  if (!submission.request_id.empty()) {
    DROVER_ASSIGN_OR_RETURN(const auto earlier,
                            reader.snapshot().Request(submission.request_id));
    if (earlier && earlier->time + kRequestIdLifetime > Instant::Now().wall) {
      Acceptance answer{.jobs = earlier->jobs};
      DROVER_RETURN_IF_ERROR(
          ParseStored(earlier->duplicates, answer.duplicates));
      return answer;
    }
  }
  DROVER_ASSIGN_OR_RETURN(submit.lookup,
                          LookUpOutcomes(reader, submission.dependencies));
  return std::nullopt;
}

void ScheduleCalls::SendToScheduler(const std::shared_ptr<Pending>& call,
                                    input::Submit submit) {
  auto on_reply = [this, call](absl::StatusOr<Reply> reply) {
    if (reply.ok())
      return Finish(*call, std::move(reply->accepted), reply->warnings);
    if (!absl::IsAborted(reply.status())) return Finish(*call, reply.status());
    // ABORTED means that the lookup of the dependencies was stale.
    if (--call->tries_left > 0) return Start(call);
    Finish(*call,
           absl::UnavailableError("the server is busy: jobs finish faster than "
                                  "the dependencies can be looked up"));
  };
  const absl::Status posted =
      context_.CallScheduler(std::move(submit), std::move(on_reply));
  if (!posted.ok()) Finish(*call, posted);
}

void ScheduleCalls::Finish(Pending& call,
                           const absl::StatusOr<Acceptance>& accepted,
                           std::span<const std::string> warnings) {
  absl::StatusOr<v1::ScheduleResponse> response = v1::ScheduleResponse();
  if (accepted.ok()) {
    const std::vector<JobId> ids = accepted->Ids();
    const std::string& attachment =
        call.submission->job_classes.front().attachment;
    if (!attachment.empty()) {
      context_.attachments.Keep(attachment, ids);
      context_.nested_waits.NoteNewJobs(attachment);
    }
    for (const std::string& warning : warnings) response->add_warnings(warning);
    for (const JobId id : ids) response->add_job_ids(id.value());
    // The stored record calls the indexes `places`.
    *response->mutable_duplicate_indexes() = accepted->duplicates.places();
  } else {
    response = accepted.status();
  }
  // The budget is released first, because the client may send its next request
  // as soon as it has this answer.
  call.reservation = {};
  if (const std::string& id = call.submission->request_id; !id.empty()) {
    MutexLock lock(mutex_);
    const auto repeats = repeats_.extract(id);
    lock.unlock();
    for (const auto& repeat : repeats.mapped()) repeat(response);
  }
  call.done(std::move(response));
}

}  // namespace drover
