#include "server/master/calls/schedule_calls.h"

#include <utility>

#include "client/base/status_macros.h"
#include "server/model/packed.h"
#include "server/model/schedule_request.h"
#include "server/store/lookups.h"

namespace drover {
namespace {

constexpr size_t kMaxUnansweredBytes = 256 * kMiB;

// A lookup is too stale only if tens of thousands of jobs finish while it is
// made.
constexpr int kLookupTries = 10;

absl::StatusOr<v1::ScheduleResponse> ToResponse(
    const absl::StatusOr<Acceptance>& accepted) {
  if (!accepted.ok()) return accepted.status();
  v1::ScheduleResponse response;
  for (const JobId id : accepted->Ids()) response.add_job_ids(id.value());
  *response.mutable_duplicate_indexes() = accepted->duplicates.places();
  return response;
}

}  // namespace

void ScheduleCalls::Schedule(std::string_view request, Submitter submitter,
                             std::vector<SavedStateWrite> saved_states,
                             Done<v1::ScheduleResponse> done) {
  auto read = ReadSchedule(request, *loop_.catalog(), submitter);
  if (!read.ok()) return done(read.status());
  std::shared_ptr<const Submission> submission = *std::move(read);
  absl::Status valid = ValidateSavedStates(
      saved_states, static_cast<int>(submission->jobs.size()));
  if (!valid.ok()) return done(std::move(valid));

  std::unique_lock lock(mutex_);
  if (bytes_ > 0 && bytes_ + submission->bytes > kMaxUnansweredBytes) {
    lock.unlock();
    return done(absl::UnavailableError(
        "the server is busy: 256 MiB of new jobs are waiting for the store"));
  }
  if (!submission->request_id.empty()) {
    const auto [entry, is_first] = repeats_.try_emplace(submission->request_id);
    if (!is_first) return entry->second.push_back(std::move(done));
  }
  bytes_ += submission->bytes;
  lock.unlock();

  const Done<Acceptance> answer =
      [this, id = submission->request_id, bytes = submission->bytes,
       attachment = submission->job_classes.front().attachment,
       done = std::move(done)](const absl::StatusOr<Acceptance>& jobs) {
        if (jobs.ok() && !attachment.empty())
          attachments_.Keep(attachment, jobs->Ids());
        std::unique_lock held(mutex_);
        bytes_ -= bytes;
        const auto repeats = repeats_.extract(id);
        held.unlock();
        done(ToResponse(jobs));
        if (repeats.empty()) return;
        for (const auto& repeat : repeats.mapped()) repeat(ToResponse(jobs));
      };
  Submit({.submission = std::move(submission),
          .saved_states = std::move(saved_states)},
         answer, kLookupTries);
}

void ScheduleCalls::Submit(input::Submit submit, const Done<Acceptance>& done,
                           int tries_left) {
  const std::string& request_id = submit.submission->request_id;
  if (!request_id.empty()) submit.request_checked_in = loop_.epoch();
  if ((request_id.empty() || !context_.store.MayHaveRequest(request_id)) &&
      submit.submission->dependencies.empty()) {
    return Hand(std::move(submit), done, tries_left);
  }
  const absl::Status posted = context_.readers.Post(
      [this, submit = std::move(submit), done, tries_left]() mutable {
        const auto earlier = Consult(submit);
        if (!earlier.ok()) return done(earlier.status());
        if (const std::optional<Acceptance>& answer = *earlier)
          return done(*answer);
        Hand(std::move(submit), done, tries_left);
      });
  if (!posted.ok()) done(posted);
}

absl::StatusOr<std::optional<Acceptance>> ScheduleCalls::Consult(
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
                          LookUp(reader, submission.dependencies));
  return std::nullopt;
}

void ScheduleCalls::Hand(input::Submit submit, const Done<Acceptance>& done,
                         int tries_left) {
  input::Submit again;
  if (!submit.submission->dependencies.empty())
    again = {.submission = submit.submission,
             .saved_states = submit.saved_states};
  loop_.Call(std::move(submit), [this, again = std::move(again), done,
                                 tries_left](absl::StatusOr<Reply> reply) {
    if (reply.ok()) return done(std::move(reply->accepted));
    if (!absl::IsAborted(reply.status())) return done(reply.status());
    if (tries_left > 1) return Submit(again, done, tries_left - 1);
    done(
        absl::UnavailableError("the server is busy: jobs finish faster than "
                               "the dependencies can be looked up"));
  });
}

}  // namespace drover
