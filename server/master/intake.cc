#include "server/master/intake.h"

#include <utility>

#include "server/model/propagate.h"
#include "server/model/validation.h"

namespace drover {
namespace {

constexpr size_t kMaxUnansweredBytes = 256 * kMiB;

absl::StatusOr<v1::ScheduleResponse> ToResponse(
    const absl::StatusOr<JobRange>& jobs) {
  if (!jobs.ok()) return jobs.status();
  v1::ScheduleResponse response;
  for (int64_t i = 0; i < jobs->count; ++i)
    response.add_job_ids((jobs->first + i).value());
  return response;
}

absl::StatusOr<std::optional<RequestRow>> FindRequest(Store& store,
                                                      const std::string& id) {
  DROVER_ASSIGN_OR_RETURN(const auto snapshot, store.Read());
  return snapshot->Request(id);
}

}  // namespace

void Intake::Schedule(const v1::ScheduleRequest& request, Submitter submitter,
                      std::vector<MemoWrite> memos,
                      Done<v1::ScheduleResponse> done) {
  const std::shared_ptr<const Catalog> catalog = engine_.catalog();
  absl::Status valid = ValidateSchedule(request, *catalog, submitter);
  valid.Update(ValidateMemos(memos, request.jobs_size()));
  if (!valid.ok()) return done(std::move(valid));
  std::shared_ptr<const Submission> submission = Prepare(request, *catalog);

  std::unique_lock lock(mutex_);
  if (bytes_ + submission->bytes > kMaxUnansweredBytes) {
    lock.unlock();
    return done(absl::UnavailableError(
        "the server is busy: 256 MiB of new jobs are waiting for the store"));
  }
  if (!request.request_id().empty()) {
    const auto [entry, is_first] = repeats_.try_emplace(request.request_id());
    if (!is_first) return entry->second.push_back(std::move(done));
  }
  bytes_ += submission->bytes;
  lock.unlock();

  Done<JobRange> answer =
      [this, id = request.request_id(), bytes = submission->bytes,
       done = std::move(done)](const absl::StatusOr<JobRange>& jobs) {
        std::unique_lock held(mutex_);
        bytes_ -= bytes;
        const auto repeats = repeats_.extract(id);
        held.unlock();
        done(ToResponse(jobs));
        if (repeats.empty()) return;
        for (const auto& repeat : repeats.mapped()) repeat(ToResponse(jobs));
      };
  input::Submit submit{.submission = std::move(submission),
                       .memos = std::move(memos)};
  if (submit.submission->request_id.empty())
    return Submit(std::move(submit), std::move(answer));
  const absl::Status posted = context_.readers.Post(
      [this, submit = std::move(submit), answer]() mutable {
        SubmitOnce(std::move(submit), answer);
      });
  if (!posted.ok()) answer(posted);
}

void Intake::SubmitOnce(input::Submit submit, const Done<JobRange>& done) {
  const auto earlier =
      FindRequest(context_.store, submit.submission->request_id);
  if (!earlier.ok()) return done(earlier.status());
  if (*earlier && (*earlier)->time + kRequestIdLifetime > Instant::Now().wall)
    return done((*earlier)->jobs);
  Submit(std::move(submit), done);
}

void Intake::Submit(input::Submit submit, Done<JobRange> done) {
  engine_.Call(std::move(submit),
               [done = std::move(done)](const absl::StatusOr<Reply>& reply) {
                 done(reply.ok() ? absl::StatusOr<JobRange>(reply->accepted)
                                 : reply.status());
               });
}

}  // namespace drover
