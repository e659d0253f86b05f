// Implements `drover wait`, which waits for jobs that are chosen by id or by a
// filter, and reports stuck and failed jobs while it waits.

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "client/cli/commands/call_deadline.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/job_monitor.h"
#include "client/cli/commands/unknown_names.h"
#include "client/cli/input/values.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/job_counts.h"
#include "client/cli/output/json_writer.h"
#include "client/parts.h"
#include "drover/attachment.h"

namespace drover::cli {
namespace {

using client::Clock;
using client::Deadline;
using client::JobId;
using Statuses = std::vector<v1::JobStatus>;

constexpr std::chrono::milliseconds kRedrawEvery{100};
// Reading the jobs may take this long, however short the timeout is.
constexpr std::chrono::seconds kMinQueryTime{1};

struct WaitAnswer {
  v1::Wait::Reason reason = v1::Wait::TIMEOUT;
  Statuses jobs;
};

bool HasFinished(const v1::JobStatus& job) {
  return client::IsFinished(job.state());
}

bool HasCompleted(const v1::JobStatus& job) {
  return job.state() == v1::Job::COMPLETED;
}

std::vector<JobId> IdsOf(const Statuses& jobs, bool skip_completed = false) {
  std::vector<JobId> ids;
  for (const v1::JobStatus& job : jobs) {
    if (!skip_completed || !HasCompleted(job)) ids.push_back(job.id());
  }
  return ids;
}

// Runs `call` on the ids, in order. A call fails with NOT_FOUND if retention
// has removed any of its jobs, so the ids are then halved until each removed
// job is found and passed to `removed`.
absl::Status CallSkippingRemoved(
    std::span<const JobId> ids,
    absl::FunctionRef<absl::Status(std::span<const JobId>)> call,
    absl::FunctionRef<void(JobId)> removed) {
  absl::Status status = call(ids);
  if (!absl::IsNotFound(status)) return status;
  if (ids.size() == 1) {
    removed(ids.front());
    return absl::OkStatus();
  }
  DROVER_RETURN_IF_ERROR(
      CallSkippingRemoved(ids.first(ids.size() / 2), call, removed));
  return CallSkippingRemoved(ids.subspan(ids.size() / 2), call, removed);
}

// Passes each of the jobs to `take` once, even if a call is repeated. They must
// be in order of id. A removed job has only its id and its last known state.
absl::Status ReadJobs(const client::Client& client, const Statuses& jobs,
                      const client::Receiver<v1::Job>& take,
                      const std::stop_token& stop) {
  JobId last = 0;
  bool wanted = true;
  const client::Receiver<v1::Job> take_once = [&](const v1::Job& job) {
    if (wanted && job.id() > last) wanted = take(job);
    last = std::max(last, job.id());
    return wanted;
  };
  return CallSkippingRemoved(
      IdsOf(jobs),
      [&](std::span<const JobId> part) {
        return client.BatchGetJobs(part, take_once, stop);
      },
      [&](JobId id) {
        v1::Job job;
        job.set_id(id);
        job.set_state(std::ranges::lower_bound(jobs, id, {}, &v1::JobStatus::id)
                          ->state());
        take_once(job);
      });
}

absl::StatusOr<WaitAnswer> Await(const client::Client& client,
                                 const std::vector<JobId>& ids, bool any,
                                 const client::WaitOptions& options) {
  if (!any) {
    DROVER_ASSIGN_OR_RETURN(const auto response,
                            client.WaitForAll(ids, options));
    return WaitAnswer{response.reason(),
                      {response.jobs().begin(), response.jobs().end()}};
  }
  DROVER_ASSIGN_OR_RETURN(const auto response, client.WaitForAny(ids, options));
  const auto& jobs = response.reason() == v1::Wait::STUCK ? response.stuck()
                                                          : response.finished();
  return WaitAnswer{response.reason(), {jobs.begin(), jobs.end()}};
}

// Reports stuck jobs and counts finished ones for the progress bar, while
// another thread makes the wait call. It is thread-safe.
class WaitReporter {
 public:
  WaitReporter(const client::Client& client, Console& console)
      : client_(client), console_(console) {}

  // Watches the jobs until they have finished, `stop` is requested or an error
  // occurs. `completed` is the number of other jobs that the bar counts as
  // done.
  void Follow(const std::vector<JobId>& ids, int64_t completed,
              const std::stop_token& stop);
  absl::Status ReportStuckAndFailed(const Statuses& jobs,
                                    const std::stop_token& stop);
  void DrawBar();

 private:
  void ReportStuck(JobId id, const v1::Diagnosis& diagnosis);

  const client::Client& client_;
  Console& console_;
  const Clock::time_point start_ = Clock::now();
  Mutex mutex_;
  JobCounts counts_ DROVER_GUARDED_BY(mutex_);
  // The time of the last diagnosis that was reported for each job, so that none
  // is reported twice.
  std::map<JobId, std::string> reported_ DROVER_GUARDED_BY(mutex_);
  // Without a progress bar, jobs that finish stay in this set.
  std::set<JobId> unfinished_ DROVER_GUARDED_BY(mutex_);
  JobMonitor monitor_{client_, console_, [this] {
                        const MutexLock lock(mutex_);
                        return std::vector(unfinished_.begin(),
                                           unfinished_.end());
                      }};
};

void WaitReporter::Follow(const std::vector<JobId>& ids, int64_t completed,
                          const std::stop_token& stop) {
  // Take a cursor before reading the states. A watch from that cursor misses
  // nothing, and does not replay hangs that ended long ago.
  v1::WatchRequest request;
  const auto take_cursor = [&request](const v1::WatchResponse& response) {
    request.set_cursor(response.cursor());
    return false;
  };
  if (!client_.Watch({}, take_cursor, stop).ok()) return;
  const auto snapshot =
      client_.WaitForAll(ids, {.timeout = std::chrono::seconds(0)}, stop);
  if (!snapshot.ok()) return;

  Statuses stuck;
  MutexLock lock(mutex_);
  unfinished_.clear();
  counts_ = JobCounts();
  counts_.AddUnfinished(snapshot->jobs_size());
  counts_.AddCompleted(completed);
  for (const v1::JobStatus& job : snapshot->jobs()) {
    counts_.Update(job.id(), job.state());
    if (!HasFinished(job)) unfinished_.insert(unfinished_.end(), job.id());
    if (job.state() == v1::Job::STUCK) stuck.push_back(job);
  }
  request.mutable_job_ids()->Add(unfinished_.begin(), unfinished_.end());
  lock.unlock();
  if (request.job_ids().empty() || !ReportStuckAndFailed(stuck, stop).ok())
    return;

  if (!console_.shows_progress()) {
    request.mutable_filter()->add_states(v1::Job::STUCK);
  }
  const auto on_events = [&](const v1::WatchResponse& response) {
    for (const v1::Event& event : response.events()) {
      const JobId id = event.job_id();
      MutexLock relock(mutex_);
      if (!unfinished_.contains(id)) continue;
      if (client::IsFinished(event.state())) unfinished_.erase(id);
      counts_.Update(id, event.state());
      relock.unlock();
      if (event.state() == v1::Job::STUCK) ReportStuck(id, event.diagnosis());
    }
    return true;
  };
  // The wait call meets the same errors, and reports them.
  client_.Watch(request, on_events, stop).IgnoreError();
}

absl::Status WaitReporter::ReportStuckAndFailed(const Statuses& jobs,
                                                const std::stop_token& stop) {
  Statuses stuck_or_failed;
  for (const v1::JobStatus& job : jobs) {
    if (job.state() == v1::Job::STUCK || job.state() == v1::Job::FAILED) {
      stuck_or_failed.push_back(job);
    }
  }
  return ReadJobs(
      client_, stuck_or_failed,
      [&](const v1::Job& job) {
        if (!job.has_spec()) {
          console_.Say(absl::StrCat("job ", job.id(), " was ",
                                    v1::Job::State_Name(job.state()),
                                    ", and has been removed since"));
          return true;
        }
        if (job.state() == v1::Job::STUCK ||
            job.failure().reason() == v1::Failure::KILLED_STUCK) {
          ReportStuck(job.id(), job.diagnosis());
        }
        if (job.state() == v1::Job::FAILED) {
          console_.Say(
              DescribeJobProblem(job.id(), job.state(), job.failure(), {}));
        }
        return true;
      },
      stop);
}

void WaitReporter::ReportStuck(JobId id, const v1::Diagnosis& diagnosis) {
  const std::string time = diagnosis.create_time().SerializeAsString();
  {
    const MutexLock lock(mutex_);
    const auto [entry, first] = reported_.emplace(id, time);
    if (!first && std::exchange(entry->second, time) == time) return;
  }
  console_.Say(DescribeJobProblem(id, v1::Job::STUCK, {}, diagnosis));
}

void WaitReporter::DrawBar() {
  MutexLock lock(mutex_);
  if (counts_.total() == 0) return;
  std::string bar = counts_.Bar(Clock::now() - start_, /*growing=*/false,
                                SizeOfTerminal(STDERR_FILENO).columns - 1,
                                monitor_.TimeLeft());
  lock.unlock();
  console_.ShowProgress(std::move(bar));
}

absl::Status PrintJobs(const client::Client& client, const Statuses& jobs,
                       bool json, Console& console,
                       const std::stop_token& stop) {
  if (json) {
    return ReadJobs(
        client, jobs,
        [&](const v1::Job& job) { return console.Out(JsonLine(job)); }, stop);
  }
  std::string text;
  for (const v1::JobStatus& job : jobs) {
    absl::StrAppend(&text, job.id(), " ", v1::Job::State_Name(job.state()),
                    "\n");
  }
  console.Out(text);
  return absl::OkStatus();
}

// Whether a wait for the filter's jobs is known to be over, without listing
// them. With `any`, it is over if a finished job matches. Otherwise it is over
// if no unfinished job matches.
bool IsWaitOver(const client::Client& client, const v1::JobFilter& asked,
                bool any) {
  v1::JobFilter filter = asked;
  filter.clear_states();
  for (int state = v1::Job::ACCEPTED; state <= v1::Job::State_MAX; ++state) {
    const bool is_decisive =
        client::IsFinished(static_cast<v1::Job::State>(state)) == any;
    const bool is_asked =
        asked.states().empty() || std::ranges::count(asked.states(), state) > 0;
    if (is_decisive && is_asked)
      filter.add_states(static_cast<v1::Job::State>(state));
  }
  if (filter.states().empty()) return !any;
  const CallDeadline cutoff(Clock::now() + kMinQueryTime);
  const auto found = AnyJobMatches(client, std::move(filter), cutoff.token());
  return found.ok() && *found == any;
}

// Returns the jobs that meet the filter now, in order of id.
absl::StatusOr<Statuses> ListMatchingJobs(const Invocation& invocation,
                                          Deadline deadline, Console& console) {
  DROVER_ASSIGN_OR_RETURN(const auto filter, ParseFilter(invocation.filter));
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));

  v1::ListJobsRequest request;
  *request.mutable_filter() = filter;
  request.set_page_size(10'000);
  request.set_brief(true);
  // With the newest first, a steady flow of new jobs cannot prolong the list.
  request.set_newest_first(true);
  if (deadline) deadline = std::max(*deadline, Clock::now() + kMinQueryTime);
  // If the wait is already over, listing may go on past the deadline: such a
  // wait has not timed out, however many jobs it has.
  const CallDeadline cutoff(
      deadline, [&] { return !IsWaitOver(client, filter, invocation.any); });
  Statuses jobs;
  const absl::Status listed = client.ListJobs(
      request,
      [&jobs](const v1::Job& job) {
        jobs.emplace_back().set_id(job.id());
        jobs.back().set_state(job.state());
        return true;
      },
      cutoff.token());
  if (absl::IsCancelled(listed)) {
    return absl::DeadlineExceededError(
        "timed out before all of the jobs were listed; they go on");
  }
  DROVER_RETURN_IF_ERROR(listed);
  std::ranges::reverse(jobs);
  if (!jobs.empty()) return jobs;
  DROVER_RETURN_IF_ERROR(CheckFilterNames(client, filter));
  console.Say("no job meets the filter");
  return jobs;
}

// Waits for the chosen jobs, prints them, and works out the exit status.
class Waiter {
 public:
  // `jobs` are in order of id. They have states if a filter has chosen them.
  Waiter(const Invocation& invocation, const client::Client& client,
         Statuses jobs, Deadline deadline, Console& console)
      : invocation_(invocation),
        client_(client),
        console_(console),
        deadline_(deadline),
        jobs_(std::move(jobs)),
        awaited_(IdsOf(jobs_, /*skip_completed=*/true)),
        attachment_(client, invocation.json ? IdsOf(jobs_) : awaited_),
        reporter_(client, console) {}

  absl::StatusOr<int> Run();

 private:
  absl::StatusOr<WaitAnswer> AwaitAnswer();
  absl::StatusOr<WaitAnswer> AwaitAndReport();
  // Stops waiting for the jobs that retention has removed. Returns whether
  // there were any.
  absl::StatusOr<bool> ForgetRemoved();

  const Invocation& invocation_;
  const client::Client& client_;
  Console& console_;
  const Deadline deadline_;
  Statuses jobs_;
  // The jobs that the wait call names. Those listed as COMPLETED are left out.
  std::vector<JobId> awaited_;
  // Whether a job was removed before its final state was seen.
  bool has_unknown_result_ = false;
  // Stops retention from removing the jobs before they have been printed.
  const client::Attachment attachment_;
  WaitReporter reporter_;
};

absl::StatusOr<WaitAnswer> Waiter::AwaitAndReport() {
  client::WaitOptions options{.return_on_stuck = invocation_.return_on_stuck};
  if (deadline_) options.timeout = *deadline_ - Clock::now();
  // The reporter makes calls of its own, which would only delay a short wait.
  if (options.timeout && *options.timeout <= kMinQueryTime)
    return Await(client_, awaited_, invocation_.any, options);
  auto waiting = std::async(std::launch::async, [&] {
    return Await(client_, awaited_, invocation_.any, options);
  });
  const std::jthread reporter_thread([&](const std::stop_token& stop) {
    reporter_.Follow(awaited_, std::ranges::count_if(jobs_, HasCompleted),
                     stop);
  });
  while (console_.shows_progress() &&
         waiting.wait_for(kRedrawEvery) != std::future_status::ready) {
    reporter_.DrawBar();
  }
  return waiting.get();
}

absl::StatusOr<bool> Waiter::ForgetRemoved() {
  std::set<JobId> removed;
  const auto read_states = [&](std::span<const JobId> part) {
    return client_.WaitForAll(part, {.timeout = std::chrono::seconds(0)})
        .status();
  };
  DROVER_RETURN_IF_ERROR(CallSkippingRemoved(
      awaited_, read_states, [&](JobId id) { removed.insert(id); }));
  std::erase_if(awaited_, [&](JobId id) { return removed.contains(id); });
  std::erase_if(jobs_, [&](const v1::JobStatus& job) {
    if (HasFinished(job) || !removed.contains(job.id())) return false;
    console_.Say(absl::StrCat("job ", job.id(),
                              " has finished and been removed, so it is not "
                              "known whether it completed"));
    has_unknown_result_ = true;
    return true;
  });
  return !removed.empty();
}

absl::StatusOr<WaitAnswer> Waiter::AwaitAnswer() {
  while (true) {
    if (invocation_.any &&
        (has_unknown_result_ || std::ranges::any_of(jobs_, HasFinished))) {
      std::erase_if(jobs_, std::not_fn(HasFinished));
      return WaitAnswer{v1::Wait::FINISHED, std::move(jobs_)};
    }
    absl::StatusOr<WaitAnswer> answer = AwaitAndReport();
    if (answer.ok() && !invocation_.any) {
      // Merge the answer into `jobs_`, which also has the jobs not awaited.
      auto job = jobs_.begin();
      for (const v1::JobStatus& latest : answer->jobs) {
        job = std::ranges::find(job, jobs_.end(), latest.id(),
                                &v1::JobStatus::id);
        if (job != jobs_.end()) job->set_state(latest.state());
      }
      answer->jobs = std::move(jobs_);
    }
    // Retention may have removed a job since the filter found it.
    const bool by_filter = invocation_.ids.empty();
    if (!by_filter || !absl::IsNotFound(answer.status())) return answer;
    DROVER_ASSIGN_OR_RETURN(const bool forgot, ForgetRemoved());
    if (!forgot) return answer;
  }
}

absl::StatusOr<int> Waiter::Run() {
  const absl::StatusOr<WaitAnswer> answer = AwaitAnswer();
  console_.ShowProgress("");
  DROVER_RETURN_IF_ERROR(answer.status());
  const bool timed_out = answer->reason == v1::Wait::TIMEOUT;
  const CallDeadline cutoff(timed_out ? Deadline(Clock::now() + kMinQueryTime)
                                      : std::nullopt);
  absl::Status status =
      reporter_.ReportStuckAndFailed(answer->jobs, cutoff.token());
  status.Update(PrintJobs(client_, answer->jobs, invocation_.json, console_,
                          cutoff.token()));
  if (absl::IsCancelled(status)) {
    return absl::DeadlineExceededError(
        "timed out, with no time to describe all of the jobs; they go on");
  }
  DROVER_RETURN_IF_ERROR(status);

  if (timed_out)
    return absl::DeadlineExceededError("timed out; the jobs go on");
  if (answer->reason == v1::Wait::STUCK) return kExitStuck;
  const bool all_completed = std::ranges::all_of(answer->jobs, HasCompleted);
  return all_completed && !has_unknown_result_ ? kExitSuccess : kExitFailure;
}

}  // namespace

absl::StatusOr<int> Wait(const Invocation& invocation, Console& console) {
  std::optional<std::chrono::nanoseconds> timeout;
  if (invocation.timeout) {
    DROVER_ASSIGN_OR_RETURN(timeout,
                            ParseDuration("--timeout", *invocation.timeout));
  }
  DROVER_ASSIGN_OR_RETURN(const bool by_filter, ChoosesByFilter(invocation));
  DROVER_ASSIGN_OR_RETURN(const auto ids, ParseIds(invocation.ids));
  const Deadline deadline = client::DeadlineAfter(timeout);

  Statuses jobs;
  if (by_filter) {
    DROVER_ASSIGN_OR_RETURN(jobs,
                            ListMatchingJobs(invocation, deadline, console));
  }
  for (const JobId id : client::DistinctIds(ids))
    jobs.emplace_back().set_id(id);
  DROVER_ASSIGN_OR_RETURN(const auto client,
                          Connect(invocation, console, Patience::kEndless));
  return Waiter(invocation, client, std::move(jobs), deadline, console).Run();
}

}  // namespace drover::cli
