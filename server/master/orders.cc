#include "server/master/orders.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <limits>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/model/propagate.h"
#include "server/model/validation.h"
#include "server/store/job_reader.h"
#include "server/store/lookups.h"

namespace drover {
namespace {

using Order = absl::FunctionRef<absl::StatusOr<Reply>(std::vector<JobId>)>;

absl::StatusOr<Head> HeadOf(Store& store) {
  DROVER_ASSIGN_OR_RETURN(const auto snapshot, store.Read());
  return snapshot->head();
}

// The next jobs that match, in order of id; only those that are in one of
// `states`. The scan ends once it is past `last`.
absl::StatusOr<std::vector<JobId>> FindSome(
    Store& store, v1::JobFilter filter, std::span<const v1::Job::State> states,
    JobId last, JobReader::Scan& scan) {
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
  auto found = reader.Find(filter, kMaxIdsPerCall, scan);
  if (found.ok()) std::ranges::sort(*found);
  if (scan.next > last) scan.next = JobId();
  return found;
}

// Gives the order for the jobs that the request selects: by ids all at once, by
// filter in parts.
template <typename Response, typename Request>
absl::StatusOr<Response> ForSelected(Store& store, const Request& request,
                                     std::span<const v1::Job::State> states,
                                     JobReader::Scan scan, Order order) {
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
  DROVER_ASSIGN_OR_RETURN(const Head head, HeadOf(store));
  while (request.has_filter() && scan.next) {
    DROVER_ASSIGN_OR_RETURN(
        std::vector<JobId> found,
        FindSome(store, request.filter(), states, head.last_job, scan));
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

// Leaves out the jobs that have changed after `unchanged_since`, if given.
absl::StatusOr<Revival> ReadRevival(Store& store, std::vector<JobId> jobs,
                                    std::optional<ChangeId> unchanged_since) {
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  if (unchanged_since) {
    const std::vector<JobId> found = std::exchange(jobs, {});
    const ChangeId latest = *unchanged_since;
    DROVER_RETURN_IF_ERROR(
        reader.VisitKnown(found, [&](const record::Change& last) {
          if (ChangeId(last.id()) <= latest) jobs.emplace_back(last.job_id());
          return absl::OkStatus();
        }));
    std::ranges::sort(jobs);
  }
  return PlanRevival(reader, jobs);
}

}  // namespace

absl::StatusOr<v1::CancelResponse> CancelJobs(
    Store& store, Engine& engine, const v1::CancelRequest& request) {
  constexpr std::array kStates = {v1::Job::ACCEPTED, v1::Job::STARTED,
                                  v1::Job::STUCK};
  if (request.signal() < 0 || request.signal() > SIGQUIT)
    return absl::InvalidArgumentError("signal must be 1, 2 or 3");
  // From the newest down, jobs that arrive meanwhile are left alone, no job
  // that is about to be cancelled starts in the slot of one that just was, and
  // none fails for a dependency that went first.
  const JobReader::Scan scan{.next = JobId(std::numeric_limits<int64_t>::max()),
                             .descending = true};
  return ForSelected<v1::CancelResponse>(
      store, request, kStates, scan,
      [&](std::vector<JobId> jobs) -> absl::StatusOr<Reply> {
        if (!request.has_filter())
          DROVER_RETURN_IF_ERROR(CheckKnown(store, jobs));
        return engine.CallAndWait(
            input::Cancel{.jobs = std::move(jobs), .signal = request.signal()});
      });
}

absl::StatusOr<v1::RescheduleResponse> RescheduleJobs(
    Store& store, Engine& engine, const v1::RescheduleRequest& request) {
  constexpr std::array kStates = {v1::Job::STUCK, v1::Job::COMPLETED,
                                  v1::Job::FAILED, v1::Job::CANCELLED};
  // A filter goes from the oldest up, so that a job waits for the new runs of
  // its dependencies. It must not come upon one that it has revived, or a new
  // one.
  std::optional<ChangeId> began;
  if (request.has_filter()) {
    DROVER_ASSIGN_OR_RETURN(const Head head, HeadOf(store));
    began = head.last_change;
  }
  return ForSelected<v1::RescheduleResponse>(
      store, request, kStates, {.next = JobId(1)},
      [&](const std::vector<JobId>& jobs) -> absl::StatusOr<Reply> {
        // A round is aborted only because a job has finished meanwhile.
        while (true) {
          input::Reschedule input{.all_or_nothing = !request.has_filter()};
          DROVER_ASSIGN_OR_RETURN(input.revival,
                                  ReadRevival(store, jobs, began));
          absl::StatusOr<Reply> reply = engine.CallAndWait(std::move(input));
          if (!absl::IsAborted(reply.status())) return reply;
        }
      });
}

absl::StatusOr<v1::Queue> SetPaused(Engine& engine, const std::string& queue,
                                    bool paused) {
  DROVER_RETURN_IF_ERROR(ValidateName("name", queue));
  DROVER_RETURN_IF_ERROR(
      engine.CallAndWait(input::Pause{.queue = queue, .paused = paused})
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
      engine.CallAndWait(input::Release{.resource = request.name()}).status());
  DROVER_RETURN_IF_ERROR(engine.Look(describe));
  if (!resource) resource.emplace().set_name(request.name());
  return *resource;
}

}  // namespace drover
