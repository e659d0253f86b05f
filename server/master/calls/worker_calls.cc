#include "server/master/calls/worker_calls.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/master/calls/read_calls.h"
#include "server/model/history.h"
#include "server/model/validation.h"

namespace drover {
namespace {

constexpr int64_t kWorkersPerPage = 100;
constexpr size_t kMaxWorkerBytes = 3 * kMiB;

// Adds what only the worker knows, from its answer, to the master's
// description.
void MergeWorkerDetails(v1::Finding& finding, v1::Worker& known) {
  if (!finding.has_worker()) return;
  v1::Worker& reported = *finding.mutable_worker();
  known.mutable_slots()->Swap(reported.mutable_slots());
  known.mutable_limbo()->Swap(reported.mutable_limbo());
  known.set_size(reported.size());
  known.set_memory_control(reported.memory_control());
  known.set_confinement(reported.confinement());
  known.set_version(Printable(reported.version(), kMaxNameBytes));
  known.set_allocated_start_time(reported.release_start_time());
  // The worker's own figures include the jobs of its other masters.
  if (reported.has_capacity()) *known.mutable_capacity() = reported.capacity();
  if (reported.has_reserved()) *known.mutable_reserved() = reported.reserved();
  known.set_max_limbo(reported.max_limbo());
  known.set_slots_replaced(reported.slots_replaced());
  known.set_allocated_watchdog_tick_time(reported.release_watchdog_tick_time());
  if (reported.health() == v1::Worker::DRAINING ||
      reported.health() == v1::Worker::DEGRADED)
    known.set_health(reported.health());
}

// Replaces whatever the worker has put in its slots' estimates.
void SetEstimates(const std::map<JobId, v1::Estimate>& estimates,
                  v1::Worker& worker) {
  for (auto* slots : {worker.mutable_slots(), worker.mutable_limbo()}) {
    for (v1::Slot& slot : *slots) {
      slot.clear_estimate();
      const auto estimate = estimates.find(JobId(slot.job_id()));
      if (estimate != estimates.end())
        *slot.mutable_estimate() = estimate->second;
    }
  }
}

using ChannelAndWorker = std::pair<ChannelId, v1::Worker>;

// Returns the connected worker with that name or instance. It is an error if
// there is not exactly one.
absl::StatusOr<ChannelAndWorker> FindWorker(const SchedulerLoop& loop,
                                            const std::string& name) {
  DROVER_RETURN_IF_ERROR(ValidateName("worker", name));
  DROVER_ASSIGN_OR_RETURN(std::vector<ChannelAndWorker> found,
                          loop.ReadScheduler(&Scheduler::DescribeWorkers));
  std::erase_if(found, [&](const ChannelAndWorker& each) {
    return each.second.name() != name && each.second.instance() != name;
  });
  if (found.empty()) return absl::NotFoundError("there is no worker " + name);
  std::erase_if(found,
                [](const ChannelAndWorker& each) { return !each.first; });
  if (found.empty())
    return absl::FailedPreconditionError("worker " + name + " is disconnected");
  if (found.size() == 1) return std::move(found.front());
  std::string instances;
  for (const auto& [channel, worker] : found)
    instances += " " + worker.instance();
  return absl::FailedPreconditionError(
      absl::StrCat(found.size(), " workers are named ", name,
                   "; give one of their instances:",
                   Printable(instances, kMaxFailureMessageBytes)));
}

// Tells a worker to drain or resize, and checks in its answer that it has.
void SendCommand(CallContext& context, const std::string& name,
                 const v1::Inspection& command, Done<v1::Worker> done) {
  absl::StatusOr<ChannelAndWorker> to = FindWorker(context.loop, name);
  if (!to.ok()) return done(to.status());
  context.worker_requests.Ask(
      to->first, command,
      [command, worker = std::move(to->second),
       done = std::move(done)](v1::Finding finding) mutable {
        MergeWorkerDetails(finding, worker);
        SetEstimates({}, worker);
        // A worker of size 0 counts as drained, but only if it has reported its
        // pool, which the watchdog's time shows.
        const bool confirmed =
            command.has_resize_to()
                ? worker.size() == command.resize_to()
                : worker.health() == v1::Worker::DRAINING ||
                      (worker.size() == 0 && worker.has_watchdog_tick_time());
        if (finding.has_worker() && confirmed) return done(std::move(worker));
        done(absl::FailedPreconditionError("worker " + worker.name() +
                                           " has not confirmed the order"));
      });
}

// Returns "job 1 is waiting for jobs 2, 3 and 4, and lends them its CPUs".
std::string SummarizeLending(const v1::Job& job) {
  constexpr int kMaxNamed = 10;
  std::vector<std::string> names;
  for (const int64_t id : job.awaited_job_ids()) {
    if (names.size() < kMaxNamed) names.push_back(absl::StrCat(id));
  }
  if (const int64_t rest = job.awaited_job_count() - std::ssize(names);
      rest > 0)
    names.push_back(absl::StrCat(rest, " more"));
  const std::string last = std::move(names.back());
  names.pop_back();
  if (names.empty()) {
    return absl::StrCat("job ", job.id(), " is waiting for job ", last,
                        ", and lends it its CPUs");
  }
  return absl::StrCat("job ", job.id(), " is waiting for jobs ",
                      absl::StrJoin(names, ", "), " and ", last,
                      ", and lends them its CPUs");
}

// One page of ListWorkers, which is sent once every worker on it has answered
// or timed out.
struct WorkerPage {
  void CountAnswer() {
    if (--answers_awaited > 0) return;
    v1::ListWorkersResponse response;
    size_t bytes = 0;
    for (size_t i = 0; i < workers.size() && bytes < kFullReplyBytes; ++i) {
      v1::Worker& worker = *response.add_workers() = std::move(workers[i]);
      // Only a worker with over ten thousand threads in limbo is this large.
      while (worker.ByteSizeLong() > kMaxWorkerBytes &&
             !worker.limbo().empty()) {
        worker.mutable_limbo()->DeleteSubrange(worker.limbo_size() / 2,
                                               (worker.limbo_size() + 1) / 2);
      }
      bytes += worker.ByteSizeLong();
    }
    const int64_t next = first + response.workers_size();
    if (next < total) response.set_next_page_token(absl::StrCat(next));
    done(std::move(response));
  }

  // Each answer updates its own element, so this needs no lock.
  std::vector<v1::Worker> workers;
  std::map<JobId, v1::Estimate> estimates;
  // The index of the page's first worker, and the number of workers on all
  // pages.
  int64_t first = 0;
  int64_t total = 0;
  std::atomic<size_t> answers_awaited = 0;
  Done<v1::ListWorkersResponse> done;
};

}  // namespace

void ExplainJob(CallContext& context, const v1::ExplainJobRequest& request,
                Done<v1::ExplainJobResponse> done) {
  const JobId id(request.id());
  absl::StatusOr<v1::Job> stored = ReadJob(context, id);
  if (!stored.ok()) return done(stored.status());
  const auto channel =
      context.loop.ReadScheduler(&Scheduler::ChannelRunning, id);
  std::string deadlock =
      context.loop.ReadScheduler(&Scheduler::DescribeDeadlock, id).value_or("");
  v1::Inspection inspection;
  inspection.set_job_id(id.value());
  context.worker_requests.Ask(
      channel.value_or(ChannelId()), std::move(inspection),
      [job = *std::move(stored), deadlock = std::move(deadlock),
       done = std::move(done)](v1::Finding finding) mutable {
        v1::ExplainJobResponse response;
        const bool running =
            job.state() == v1::Job::STARTED || job.state() == v1::Job::STUCK;
        if (running && !deadlock.empty()) {
          response.set_summary(deadlock);
        } else if (running && job.awaited_job_count() > 0) {
          response.set_summary(SummarizeLending(job));
        } else if (running && finding.has_diagnosis()) {
          response.set_summary(finding.diagnosis().summary());
        } else {
          response.set_summary(Summarize(job));
        }
        response.set_allocated_fresh_diagnosis(finding.release_diagnosis());
        *response.mutable_job() = std::move(job);
        done(std::move(response));
      });
}

void ListWorkers(CallContext& context, const v1::ListWorkersRequest& request,
                 Done<v1::ListWorkersResponse> done) {
  const absl::StatusOr<int64_t> first = ParsePageToken(request.page_token(), 0);
  if (!first.ok()) return done(first.status());
  auto known = context.loop.ReadScheduler(&Scheduler::DescribeWorkers);
  if (!known.ok()) return done(known.status());

  auto call = std::make_shared<WorkerPage>();
  call->total = std::ssize(*known);
  call->first = std::min(*first, call->total);
  call->done = std::move(done);
  const auto page = std::span(*known).subspan(
      call->first, std::min(kWorkersPerPage, call->total - call->first));
  std::set<ChannelId> channels;
  for (auto& [channel, worker] : page) {
    call->workers.push_back(std::move(worker));
    channels.insert(channel);
  }
  auto estimates = context.loop.ReadScheduler(&Scheduler::EstimatesOn, channels,
                                              Instant::Now().wall);
  if (estimates.ok()) call->estimates = *std::move(estimates);
  // The extra count keeps the page from being sent before this loop has ended.
  call->answers_awaited = page.size() + 1;
  for (size_t i = 0; i < page.size(); ++i) {
    auto on_answer = [call, i](v1::Finding finding) {
      MergeWorkerDetails(finding, call->workers[i]);
      SetEstimates(call->estimates, call->workers[i]);
      call->CountAnswer();
    };
    context.worker_requests.Ask(page[i].first, {}, std::move(on_answer));
  }
  call->CountAnswer();
}

void DrainWorker(CallContext& context, const v1::DrainWorkerRequest& request,
                 Done<v1::Worker> done) {
  const absl::Status valid = ValidateDuration("grace", request.grace());
  if (!valid.ok()) return done(valid);
  v1::Inspection command;
  const Duration grace =
      request.has_grace() ? FromProto(request.grace()) : kMaxDuration;
  command.set_drain_grace_ms(
      std::chrono::ceil<std::chrono::milliseconds>(grace).count());
  SendCommand(context, request.worker(), command, std::move(done));
}

void ResizeWorker(CallContext& context, const v1::ResizeWorkerRequest& request,
                  Done<v1::Worker> done) {
  if (request.size() < 0 || request.size() > kMaxSlots)
    return done(absl::InvalidArgumentError("size must be from 0 to 4,096"));
  v1::Inspection command;
  command.set_resize_to(request.size());
  SendCommand(context, request.worker(), command, std::move(done));
}

void RestartWorker(CallContext& context, const v1::RestartRequest& request,
                   Done<v1::RestartResponse> done) {
  const absl::StatusOr<ChannelAndWorker> to =
      FindWorker(context.loop, request.worker());
  if (!to.ok()) return done(to.status());
  v1::Inspection command;
  command.set_restart(true);
  context.worker_requests.Ask(
      to->first, std::move(command),
      [subject = "worker " + to->second.name(),
       done = std::move(done)](const v1::Finding& finding) {
        const auto fail = [&](const std::string& what) {
          done(absl::FailedPreconditionError(subject + what));
        };
        if (!finding.refusal().empty()) {
          return fail(" has not restarted: " +
                      Printable(finding.refusal(), kMaxFailureMessageBytes));
        }
        if (!finding.has_worker()) return fail(" has not confirmed the order");
        // A worker that does not know the order merely describes itself.
        if (!finding.worker().has_start_time())
          return fail(" is too old to restart itself; stop and start it");
        done(v1::RestartResponse());
      });
}

}  // namespace drover
