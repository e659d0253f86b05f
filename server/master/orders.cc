#include "server/master/orders.h"

#include <algorithm>
#include <array>
#include <future>
#include <limits>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/model/propagate.h"
#include "server/model/validation.h"
#include "server/store/job_reader.h"

namespace drover {
namespace {

using Order = absl::FunctionRef<absl::StatusOr<Reply>(std::vector<JobId>)>;

template <typename CallInput>
absl::StatusOr<Reply> CallAndWait(Engine& engine, CallInput input) {
  auto promise = std::make_shared<std::promise<absl::StatusOr<Reply>>>();
  auto reply = promise->get_future();
  engine.Call(std::move(input), [promise](absl::StatusOr<Reply> got) {
    promise->set_value(std::move(got));
  });
  return reply.get();
}

// The next jobs that match, in order of id; only those that are in one of
// `states`.
absl::StatusOr<std::vector<JobId>> FindSome(
    Store& store, v1::JobFilter filter, std::span<const v1::Job::State> states,
    JobReader::Scan& scan) {
  const v1::JobFilter asked = filter;
  filter.clear_states();
  for (const v1::Job::State state : states) {
    if (MatchesState(asked, state)) filter.add_states(state);
  }
  if (filter.states().empty()) {
    scan.next = JobId();
    return std::vector<JobId>();
  }
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  // From the newest down, jobs that arrive meanwhile are left alone, and no job
  // that is about to be cancelled starts in the slot of one that just was.
  auto found = reader.Find(filter, kMaxIdsPerCall, scan);
  if (found.ok()) std::ranges::reverse(*found);
  return found;
}

// Gives the order for the jobs that the request selects: by ids all at once, by
// filter in parts.
template <typename Response, typename Request>
absl::StatusOr<Response> ForSelected(Store& store, const Request& request,
                                     std::span<const v1::Job::State> states,
                                     Order order) {
  if (request.job_ids().empty() != request.has_filter()) {
    return absl::InvalidArgumentError(
        "exactly one of job_ids and filter must be set");
  }
  Response response;
  const auto give = [&](std::vector<JobId> jobs) -> absl::Status {
    if (jobs.empty()) return absl::OkStatus();
    DROVER_ASSIGN_OR_RETURN(const Reply reply, order(std::move(jobs)));
    response.set_count(response.count() + std::ssize(reply.affected));
    for (const JobId job : reply.affected) {
      if (response.job_ids_size() < kMaxIdsPerCall)
        response.add_job_ids(job.value());
    }
    return absl::OkStatus();
  };
  DROVER_ASSIGN_OR_RETURN(std::vector<JobId> ids,
                          DistinctIds(request.job_ids()));
  DROVER_RETURN_IF_ERROR(give(std::move(ids)));
  DROVER_RETURN_IF_ERROR(ValidateFilter(request.filter()));
  JobReader::Scan scan{.next = JobId(std::numeric_limits<int64_t>::max()),
                       .descending = true};
  while (request.has_filter() && scan.next) {
    DROVER_ASSIGN_OR_RETURN(std::vector<JobId> found,
                            FindSome(store, request.filter(), states, scan));
    DROVER_RETURN_IF_ERROR(give(std::move(found)));
  }
  std::ranges::sort(*response.mutable_job_ids());
  return response;
}

absl::Status CheckKnown(Store& store, std::span<const JobId> jobs) {
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  return reader.VisitLast(
      jobs, [](const record::Change&) { return absl::OkStatus(); });
}

absl::StatusOr<std::vector<StoredJob>> Load(Store& store,
                                            std::span<const JobId> jobs) {
  std::vector<StoredJob> stored;
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  DROVER_RETURN_IF_ERROR(
      reader.VisitLast(jobs, [&](const record::Change& last) -> absl::Status {
        DROVER_ASSIGN_OR_RETURN(stored.emplace_back(),
                                reader.ForScheduler(last));
        return absl::OkStatus();
      }));
  std::ranges::sort(stored, {},
                    [](const StoredJob& job) { return job.last.job_id(); });
  return stored;
}

}  // namespace

absl::StatusOr<v1::CancelResponse> CancelJobs(
    Store& store, Engine& engine, const v1::CancelRequest& request) {
  constexpr std::array kStates = {v1::Job::ACCEPTED, v1::Job::STARTED,
                                  v1::Job::STUCK};
  return ForSelected<v1::CancelResponse>(
      store, request, kStates,
      [&](std::vector<JobId> jobs) -> absl::StatusOr<Reply> {
        DROVER_RETURN_IF_ERROR(CheckKnown(store, jobs));
        return CallAndWait(engine, input::Cancel{.jobs = std::move(jobs)});
      });
}

absl::StatusOr<v1::RescheduleResponse> RescheduleJobs(
    Store& store, Engine& engine, const v1::RescheduleRequest& request) {
  constexpr std::array kStates = {v1::Job::STUCK, v1::Job::COMPLETED,
                                  v1::Job::FAILED, v1::Job::CANCELLED};
  return ForSelected<v1::RescheduleResponse>(
      store, request, kStates,
      [&](const std::vector<JobId>& jobs) -> absl::StatusOr<Reply> {
        // A round is aborted only because a job has finished, which each can do
        // once.
        while (true) {
          input::Reschedule input{.all_or_nothing = !request.has_filter()};
          DROVER_ASSIGN_OR_RETURN(input.jobs, Load(store, jobs));
          absl::StatusOr<Reply> reply = CallAndWait(engine, std::move(input));
          if (!absl::IsAborted(reply.status())) return reply;
        }
      });
}

absl::StatusOr<v1::Queue> SetPaused(Engine& engine, const std::string& queue,
                                    bool paused) {
  DROVER_RETURN_IF_ERROR(ValidateName("name", queue));
  DROVER_RETURN_IF_ERROR(
      CallAndWait(engine, input::Pause{.queue = queue, .paused = paused})
          .status());
  v1::Queue described;
  DROVER_RETURN_IF_ERROR(engine.Look([&](const Scheduler& scheduler) {
    described = scheduler.DescribeQueue(queue, Instant::Now().wall);
  }));
  return described;
}

absl::StatusOr<v1::Resource> ReleaseResource(
    Engine& engine, const v1::ReleaseResourceRequest& request) {
  DROVER_RETURN_IF_ERROR(ValidateName("name", request.name()));
  std::optional<v1::Resource> resource;
  const auto describe = [&](const Scheduler& scheduler) {
    resource = scheduler.DescribeResource(request.name());
  };
  DROVER_RETURN_IF_ERROR(engine.Look(describe));
  if (!resource)
    return absl::NotFoundError(
        absl::StrCat("there is no resource ", request.name()));
  DROVER_RETURN_IF_ERROR(
      CallAndWait(engine, input::Release{.resource = request.name()}).status());
  DROVER_RETURN_IF_ERROR(engine.Look(describe));
  if (!resource) resource.emplace().set_name(request.name());
  return *resource;
}

}  // namespace drover
