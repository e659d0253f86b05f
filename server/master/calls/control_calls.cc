#include "server/master/calls/control_calls.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <functional>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "server/model/validation.h"
#include "server/store/job_reader.h"
#include "server/store/lookups.h"

namespace drover {
namespace {

// If a filter has selected the jobs, it is also given the last change before
// the call began.
using Command = std::function<absl::StatusOr<Reply>(std::vector<JobId>,
                                                    std::optional<ChangeId>)>;

absl::StatusOr<StoreHead> HeadOf(Store& store) {
  DROVER_ASSIGN_OR_RETURN(const auto snapshot, store.Read());
  return snapshot->head();
}

// The next jobs that match, in order of id; only those that are in one of
// `states`. The scan ends once it is past `last`.
absl::StatusOr<std::vector<JobId>> FindNextMatches(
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
class SelectedJobsCall {
 public:
  enum class Direction { kOldestFirst, kNewestFirst };

  SelectedJobsCall(Store& store, const Request& request,
                   std::span<const v1::Job::State> states, Direction direction,
                   Command command)
      : store_(store),
        request_(request),
        states_(states),
        command_(std::move(command)),
        scan_{.descending = direction == Direction::kNewestFirst} {}

  // Takes a turn.
  absl::StatusOr<std::optional<Response>> operator()() {
    if (request_.job_ids().empty() != request_.has_filter()) {
      return absl::InvalidArgumentError(
          "exactly one of job_ids and filter must be set");
    }
    DROVER_ASSIGN_OR_RETURN(
        std::vector<JobId> jobs,
        request_.has_filter() ? FindNext() : DistinctIds(request_.job_ids()));
    if (!jobs.empty()) DROVER_RETURN_IF_ERROR(RunCommand(std::move(jobs)));
    if (scan_.next) return std::optional<Response>();
    std::ranges::sort(*response_.mutable_job_ids());
    return std::optional(std::move(response_));
  }

 private:
  absl::StatusOr<std::vector<JobId>> FindNext() {
    if (!began_) {
      DROVER_RETURN_IF_ERROR(ValidateFilter(request_.filter()));
      DROVER_ASSIGN_OR_RETURN(const StoreHead head, HeadOf(store_));
      began_ = head.last_change;
      last_job_ = head.last_job;
      scan_.next = scan_.descending ? last_job_ : JobId(1);
    }
    return FindNextMatches(store_, request_.filter(), states_, last_job_,
                           scan_);
  }

  absl::Status RunCommand(std::vector<JobId> jobs) {
    DROVER_ASSIGN_OR_RETURN(const Reply reply,
                            command_(std::move(jobs), began_));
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
  Command command_;
  JobReader::Scan scan_;
  // These two are from a filter's first turn.
  std::optional<ChangeId> began_;
  JobId last_job_;
  Response response_;
};

absl::Status CheckKnown(Store& store, std::span<const JobId> jobs) {
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  return reader.VisitLast(
      jobs, [](const record::Change&) { return absl::OkStatus(); });
}

// Leaves out the jobs that have changed after `unchanged_since`, if given.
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
  return PlanReschedule(reader, jobs);
}

}  // namespace

Slice<v1::CancelResponse> CancelJobs(Store& store, SchedulerLoop& loop,
                                     const v1::CancelRequest& request) {
  using Call = SelectedJobsCall<v1::CancelResponse, v1::CancelRequest>;
  static constexpr std::array kStates = {v1::Job::ACCEPTED, v1::Job::STARTED,
                                         v1::Job::STUCK};
  // From the newest down, jobs that arrive meanwhile are left alone, no job
  // that is about to be cancelled starts in the slot of one that just was, and
  // none fails for a dependency that went first.
  return Call(store, request, kStates, Call::Direction::kNewestFirst,
              [&](std::vector<JobId> jobs,
                  std::optional<ChangeId> /*began*/) -> absl::StatusOr<Reply> {
                if (request.signal() < 0 || request.signal() > SIGQUIT)
                  return absl::InvalidArgumentError("signal must be 1, 2 or 3");
                if (!request.has_filter())
                  DROVER_RETURN_IF_ERROR(CheckKnown(store, jobs));
                return loop.CallAndWait(input::Cancel{
                    .jobs = std::move(jobs), .signal = request.signal()});
              });
}

Slice<v1::RescheduleResponse> RescheduleJobs(
    Store& store, SchedulerLoop& loop, const v1::RescheduleRequest& request) {
  using Call = SelectedJobsCall<v1::RescheduleResponse, v1::RescheduleRequest>;
  static constexpr std::array kStates = {v1::Job::STUCK, v1::Job::COMPLETED,
                                         v1::Job::FAILED, v1::Job::CANCELLED};
  // A filter goes from the oldest up, so that a job waits for the new runs of
  // its dependencies. It must not come upon one that it has revived, or a new
  // one.
  return Call(
      store, request, kStates, Call::Direction::kOldestFirst,
      [&](const std::vector<JobId>& jobs,
          std::optional<ChangeId> began) -> absl::StatusOr<Reply> {
        // A round is aborted only because a job has finished meanwhile.
        while (true) {
          input::Reschedule input{.all_or_nothing = !request.has_filter()};
          DROVER_ASSIGN_OR_RETURN(input.reschedule_set,
                                  ReadRescheduleSet(store, jobs, began));
          absl::StatusOr<Reply> reply = loop.CallAndWait(std::move(input));
          if (!absl::IsAborted(reply.status())) return reply;
        }
      });
}

absl::StatusOr<v1::Queue> SetPaused(SchedulerLoop& loop,
                                    const std::string& queue, bool paused) {
  DROVER_RETURN_IF_ERROR(ValidateName("name", queue));
  DROVER_RETURN_IF_ERROR(
      loop.CallAndWait(input::Pause{.queue = queue, .paused = paused})
          .status());
  v1::Queue described;
  DROVER_RETURN_IF_ERROR(loop.Look([&](const Scheduler& scheduler) {
    described = scheduler.DescribeQueue(queue, Instant::Now().wall);
  }));
  return described;
}

absl::StatusOr<v1::Resource> ReleaseResource(
    SchedulerLoop& loop, const v1::ReleaseResourceRequest& request) {
  DROVER_RETURN_IF_ERROR(ValidateName("name", request.name()));
  std::optional<v1::Resource> resource;
  const auto describe = [&](const Scheduler& scheduler) {
    resource = scheduler.DescribeResource(request.name());
  };
  DROVER_RETURN_IF_ERROR(loop.Look(describe));
  if (!resource)
    return absl::NotFoundError(
        absl::StrCat("there is no resource ", request.name()));
  DROVER_RETURN_IF_ERROR(
      loop.CallAndWait(input::Release{.resource = request.name()}).status());
  DROVER_RETURN_IF_ERROR(loop.Look(describe));
  if (!resource) resource.emplace().set_name(request.name());
  return *resource;
}

}  // namespace drover
