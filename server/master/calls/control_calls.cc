#include "server/master/calls/control_calls.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <functional>
#include <optional>
#include <utility>

#include "client/base/status_macros.h"
#include "server/model/validation.h"
#include "server/store/finished_jobs.h"
#include "server/store/job_reader.h"

namespace drover {
namespace {

// Cancels or reschedules the given jobs. If a filter selected them, the second
// argument is the last change stored before the call began.
using JobsAction = std::function<absl::StatusOr<Reply>(
    std::vector<JobId>, std::optional<ChangeId>)>;

// A Slice that runs an action on the jobs that a request selects. Ids are
// handled all at once. A filter is scanned a part at a time, and matches only
// jobs in one of `states`.
template <typename Response, typename Request>
class SelectedJobsCall {
 public:
  enum class Direction { kOldestFirst, kNewestFirst };

  SelectedJobsCall(Store& store, const Request& request,
                   std::span<const v1::Job::State> states, Direction direction,
                   JobsAction action)
      : store_(store),
        request_(request),
        states_(states),
        action_(std::move(action)),
        scan_{.descending = direction == Direction::kNewestFirst} {}

  absl::StatusOr<std::optional<Response>> operator()() {
    if (request_.job_ids().empty() != request_.has_filter()) {
      return absl::InvalidArgumentError(
          "exactly one of job_ids and filter must be set");
    }
    DROVER_ASSIGN_OR_RETURN(
        std::vector<JobId> jobs,
        request_.has_filter() ? FindNext() : DistinctIds(request_.job_ids()));
    if (!jobs.empty()) DROVER_RETURN_IF_ERROR(RunAction(std::move(jobs)));
    if (scan_.next) return std::optional<Response>();
    std::ranges::sort(*response_.mutable_job_ids());
    return std::optional(std::move(response_));
  }

 private:
  // Advances the scan, and returns the next jobs that match, in order of id.
  absl::StatusOr<std::vector<JobId>> FindNext() {
    if (!start_change_)
      DROVER_RETURN_IF_ERROR(ValidateFilter(request_.filter()));
    DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store_));
    v1::JobFilter filter = request_.filter();
    filter.clear_states();
    for (const v1::Job::State state : states_) {
      if (MatchesState(request_.filter(), state)) filter.add_states(state);
    }
    if (filter.states().empty()) return std::vector<JobId>();
    if (!start_change_) {
      start_change_ = reader.head().last_change;
      last_job_ = reader.head().last_job;
      scan_.next = scan_.descending ? last_job_ : JobId(1);
    }
    auto found = reader.Find(filter, kMaxIdsPerCall, scan_);
    if (found.ok()) std::ranges::sort(*found);
    if (scan_.next > last_job_) scan_.next = JobId();
    return found;
  }

  absl::Status RunAction(std::vector<JobId> jobs) {
    DROVER_ASSIGN_OR_RETURN(const Reply reply,
                            action_(std::move(jobs), start_change_));
    response_.set_count(response_.count() + std::ssize(reply.affected));
    for (const JobId job : reply.affected) {
      if (response_.job_ids_size() < kMaxIdsPerCall)
        response_.add_job_ids(job.value());
    }
    return absl::OkStatus();
  }

  Store& store_;
  const Request& request_;
  std::span<const v1::Job::State> states_;
  JobsAction action_;
  JobReader::Scan scan_;
  // The store's last change and last job when the scan of a filter began.
  std::optional<ChangeId> start_change_;
  JobId last_job_;
  Response response_;
};

// Returns NOT_FOUND if one of the jobs does not exist.
absl::Status CheckKnown(Store& store, std::span<const JobId> jobs) {
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  return reader.VisitLast(
      jobs, [](const record::Change&) { return absl::OkStatus(); });
}

// Reads what the scheduler needs to reschedule `jobs`. If `unchanged_since` is
// set, jobs that have changed after it are left out.
absl::StatusOr<RescheduleSet> ReadRescheduleSet(
    Store& store, std::vector<JobId> jobs,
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
  return LookUpRescheduleSet(reader, jobs);
}

}  // namespace

Slice<v1::CancelResponse> CancelJobs(CallContext& context,
                                     const v1::CancelRequest& request) {
  using Call = SelectedJobsCall<v1::CancelResponse, v1::CancelRequest>;
  static constexpr std::array kStates = {v1::Job::ACCEPTED, v1::Job::STARTED,
                                         v1::Job::STUCK};
  // A filter is scanned from the newest job down, for three reasons. Jobs that
  // arrive meanwhile are left alone. No job that is about to be cancelled
  // starts in a slot that the call has just freed. No job fails because its
  // dependency was cancelled first.
  return Call(
      context.store, request, kStates, Call::Direction::kNewestFirst,
      [&](std::vector<JobId> jobs,
          std::optional<ChangeId> /*start_change*/) -> absl::StatusOr<Reply> {
        if (request.signal() < 0 || request.signal() > SIGQUIT)
          return absl::InvalidArgumentError("signal must be 1, 2 or 3");
        if (!request.has_filter())
          DROVER_RETURN_IF_ERROR(CheckKnown(context.store, jobs));
        return context.CallSchedulerAndWait(
            input::Cancel{.jobs = std::move(jobs), .signal = request.signal()});
      });
}

Slice<v1::RescheduleResponse> RescheduleJobs(
    CallContext& context, const v1::RescheduleRequest& request,
    Submitter submitter) {
  using Call = SelectedJobsCall<v1::RescheduleResponse, v1::RescheduleRequest>;
  static constexpr std::array kStates = {v1::Job::STUCK, v1::Job::COMPLETED,
                                         v1::Job::FAILED, v1::Job::CANCELLED};
  // A filter is scanned from the oldest job up, so that a job waits for the new
  // attempts of its dependencies. `start_change` keeps the scan from picking up
  // jobs that are new, or that this call has already rescheduled.
  return Call(
      context.store, request, kStates, Call::Direction::kOldestFirst,
      [&, submitter](
          const std::vector<JobId>& jobs,
          std::optional<ChangeId> start_change) -> absl::StatusOr<Reply> {
        // The scheduler answers ABORTED if jobs that finished meanwhile have
        // made the read stale.
        while (true) {
          input::Reschedule input{
              .all_or_nothing = !request.has_filter(),
              .confine = submitter == Submitter::kLimitedClient};
          DROVER_ASSIGN_OR_RETURN(
              input.reschedule_set,
              ReadRescheduleSet(context.store, jobs, start_change));
          absl::StatusOr<Reply> reply =
              context.CallSchedulerAndWait(std::move(input));
          if (!absl::IsAborted(reply.status())) return reply;
        }
      });
}

absl::StatusOr<v1::Queue> SetPaused(CallContext& context,
                                    const std::string& queue, bool paused) {
  DROVER_RETURN_IF_ERROR(ValidateName("name", queue));
  const input::Pause pause{.queue = queue, .paused = paused};
  DROVER_RETURN_IF_ERROR(context.CallSchedulerAndWait(pause).status());
  return context.loop.ReadScheduler([&](const Scheduler& scheduler) {
    return scheduler.DescribeQueue(queue, Instant::Now().wall);
  });
}

absl::StatusOr<v1::Resource> ReleaseResource(
    CallContext& context, const v1::ReleaseResourceRequest& request) {
  const std::string& name = request.name();
  DROVER_RETURN_IF_ERROR(ValidateName("name", name));
  const auto describe = [&] {
    return context.loop.ReadScheduler(&Scheduler::DescribeResource, name);
  };
  DROVER_ASSIGN_OR_RETURN(std::optional<v1::Resource> resource, describe());
  if (!resource) return absl::NotFoundError("there is no resource " + name);
  DROVER_RETURN_IF_ERROR(
      context.CallSchedulerAndWait(input::Release{.resource = name}).status());
  DROVER_ASSIGN_OR_RETURN(resource, describe());
  // The scheduler may have forgotten the resource now that it is released.
  if (!resource) resource.emplace().set_name(name);
  return *resource;
}

}  // namespace drover
