// drover wait

#include <unistd.h>

#include <algorithm>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/connect.h"
#include "client/cli/describe.h"
#include "client/cli/tally.h"
#include "client/cli/unknown_names.h"
#include "client/cli/values.h"
#include "drover/attachment.h"

namespace drover::cli {
namespace {

using client::JobId;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kRedrawEvery{100};
constexpr int kListingTries = 10;

// Why the wait returned, and the jobs to speak of.
struct Answer {
  v1::Wait::Reason reason = v1::Wait::TIMEOUT;
  std::vector<v1::JobStatus> jobs;
};

absl::StatusOr<Answer> Await(const client::Client& client,
                             const std::vector<JobId>& ids, bool any,
                             const client::WaitOptions& options) {
  if (!any) {
    const auto response = client.WaitForAll(ids, options);
    if (!response.ok()) return response.status();
    return Answer{response->reason(),
                  {response->jobs().begin(), response->jobs().end()}};
  }
  const auto response = client.WaitForAny(ids, options);
  if (!response.ok()) return response.status();
  const auto& jobs = response->reason() == v1::Wait::STUCK
                         ? response->stuck()
                         : response->finished();
  return Answer{response->reason(), {jobs.begin(), jobs.end()}};
}

// Tells of stuck jobs and counts finished ones, beside the wait itself.
// Thread-safe.
class Commentary {
 public:
  Commentary(const client::Client& client, Console& console)
      : client_(client), console_(console) {}

  // Returns when the jobs have finished, or on `stop` or an error.
  void Follow(const std::vector<JobId>& ids, const std::stop_token& stop);
  // Tells of the jobs that are STUCK or FAILED.
  absl::Status ReportTroubles(std::span<const v1::JobStatus> jobs,
                              const std::stop_token& stop = {});
  void DrawBar();

 private:
  void ReportStuck(JobId id, const v1::Diagnosis& diagnosis);

  const client::Client& client_;
  Console& console_;
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  Tally tally_;  // Guarded by mutex_.
  // The time of the last diagnosis that was reported for each job.
  std::map<JobId, std::string> reported_;  // Guarded by mutex_.
};

void Commentary::Follow(const std::vector<JobId>& ids,
                        const std::stop_token& stop) {
  // From a cursor taken before the first look, a watch misses nothing and
  // replays no hang that is long over.
  v1::WatchRequest request;
  const auto take_cursor = [&request](const v1::WatchResponse& response) {
    request.set_cursor(response.cursor());
    return false;
  };
  if (!client_.Watch({}, take_cursor, stop).ok()) return;
  const auto look =
      client_.WaitForAll(ids, {.timeout = std::chrono::seconds(0)}, stop);
  if (!look.ok()) return;

  std::set<JobId> unfinished;
  std::vector<v1::JobStatus> stuck;
  std::unique_lock lock(mutex_);
  tally_.Expect(look->jobs_size());
  for (const v1::JobStatus& job : look->jobs()) {
    tally_.Note(job.id(), job.state());
    if (!client::IsFinished(job.state())) unfinished.insert(job.id());
    if (job.state() == v1::Job::STUCK) stuck.push_back(job);
  }
  lock.unlock();
  if (unfinished.empty() || !ReportTroubles(stuck, stop).ok()) return;

  request.mutable_job_ids()->Add(unfinished.begin(), unfinished.end());
  if (!console_.shows_progress()) {
    request.mutable_filter()->add_states(v1::Job::STUCK);
  }
  const auto hear = [&](const v1::WatchResponse& response) {
    for (const v1::Event& event : response.events()) {
      const JobId id = event.job_id();
      if (!unfinished.contains(id)) continue;
      if (client::IsFinished(event.state())) unfinished.erase(id);
      if (event.state() == v1::Job::STUCK) ReportStuck(id, event.diagnosis());
      const std::lock_guard relock(mutex_);
      tally_.Note(id, event.state());
    }
    return true;
  };
  // The wait meets the same errors, and reports them.
  client_.Watch(request, hear, stop).IgnoreError();
}

absl::Status Commentary::ReportTroubles(std::span<const v1::JobStatus> jobs,
                                        const std::stop_token& stop) {
  std::vector<JobId> ids;
  for (const v1::JobStatus& job : jobs) {
    if (job.state() == v1::Job::STUCK || job.state() == v1::Job::FAILED) {
      ids.push_back(job.id());
    }
  }
  return client_.BatchGetJobs(
      ids,
      [&](const v1::Job& job) {
        if (job.state() == v1::Job::STUCK ||
            job.failure().reason() == v1::Failure::KILLED_STUCK) {
          ReportStuck(job.id(), job.diagnosis());
        }
        if (job.state() == v1::Job::FAILED) {
          console_.Say(
              DescribeTrouble(job.id(), job.state(), job.failure(), {}));
        }
        return true;
      },
      stop);
}

void Commentary::ReportStuck(JobId id, const v1::Diagnosis& diagnosis) {
  const std::string time = diagnosis.create_time().SerializeAsString();
  {
    const std::lock_guard lock(mutex_);
    const auto [entry, first] = reported_.emplace(id, time);
    if (!first && std::exchange(entry->second, time) == time) return;
  }
  console_.Say(DescribeTrouble(id, v1::Job::STUCK, {}, diagnosis));
}

void Commentary::DrawBar() {
  std::unique_lock lock(mutex_);
  if (tally_.total() == 0) return;
  std::string bar = tally_.Bar(Clock::now() - start_, /*growing=*/false,
                               SizeOfTerminal(STDERR_FILENO).columns - 1);
  lock.unlock();
  console_.ShowProgress(std::move(bar));
}

absl::Status PrintJobs(const client::Client& client, const Answer& answer,
                       bool json, Console& console) {
  std::vector<JobId> ids;
  std::string text;
  for (const v1::JobStatus& job : answer.jobs) {
    ids.push_back(job.id());
    absl::StrAppend(&text, job.id(), " ", v1::Job::State_Name(job.state()),
                    "\n");
  }
  if (json) {
    return client.BatchGetJobs(
        ids, [&](const v1::Job& job) { return console.Out(JsonLine(job)); });
  }
  console.Out(text);
  return absl::OkStatus();
}

// The ids that were given, or those of the jobs that meet the filter now.
absl::StatusOr<std::vector<JobId>> ChosenIds(const Invocation& invocation,
                                             bool is_first, Console& console) {
  const absl::StatusOr<bool> by_filter = ChoosesByFilter(invocation);
  if (!by_filter.ok()) return by_filter.status();
  if (!*by_filter) return ParseIds(invocation.ids);
  const auto filter = ParseFilter(invocation.filter);
  if (!filter.ok()) return filter.status();
  const auto client = Connect(invocation, console, Patience::kBrief);
  if (!client.ok()) return client.status();

  v1::ListJobsRequest request;
  *request.mutable_filter() = *filter;
  request.set_page_size(10'000);
  // Jobs that arrive meanwhile cannot keep such a list from ending.
  request.set_newest_first(true);
  std::vector<JobId> ids;
  absl::Status listed = client->ListJobs(request, [&ids](const v1::Job& job) {
    ids.push_back(job.id());
    return true;
  });
  if (!listed.ok()) return listed;
  if (!ids.empty()) return ids;
  // Names that matched before were not misspelt.
  absl::Status named =
      is_first ? CheckFilterNames(*client, *filter) : absl::OkStatus();
  if (!named.ok()) return named;
  console.Say("no job meets the filter");
  return ids;
}

}  // namespace

absl::StatusOr<int> Wait(const Invocation& invocation, Console& console) {
  client::WaitOptions options{.return_on_stuck = invocation.return_on_stuck};
  if (invocation.timeout) {
    const auto timeout = ParseDuration("--timeout", *invocation.timeout);
    if (!timeout.ok()) return timeout.status();
    options.timeout = *timeout;
  }
  absl::StatusOr<std::vector<JobId>> ids =
      ChosenIds(invocation, /*is_first=*/true, console);
  if (!ids.ok()) return ids.status();
  const auto client = Connect(invocation, console, Patience::kEndless);
  if (!client.ok()) return client.status();

  // Keeps the jobs until their results have been printed.
  std::optional<client::Attachment> attachment;
  Commentary commentary(*client, console);
  const auto await_aloud = [&] {
    attachment.emplace(*client, *ids);
    auto waiting = std::async(std::launch::async, [&] {
      return Await(*client, *ids, invocation.any, options);
    });
    const std::jthread commentator(
        [&](const std::stop_token& stop) { commentary.Follow(*ids, stop); });
    while (console.shows_progress() &&
           waiting.wait_for(kRedrawEvery) != std::future_status::ready) {
      commentary.DrawBar();
    }
    return waiting.get();
  };
  absl::StatusOr<Answer> answer = await_aloud();
  // Retention may have removed a job since the filter found it.
  for (int tries = 1; tries < kListingTries && invocation.ids.empty() &&
                      absl::IsNotFound(answer.status());
       ++tries) {
    ids = ChosenIds(invocation, /*is_first=*/false, console);
    if (!ids.ok()) return ids.status();
    answer = await_aloud();
  }
  console.ShowProgress("");
  if (!answer.ok()) return answer.status();
  absl::Status status = commentary.ReportTroubles(answer->jobs);
  status.Update(PrintJobs(*client, *answer, invocation.json, console));
  if (!status.ok()) return status;

  if (answer->reason == v1::Wait::STUCK) return kExitStuck;
  if (answer->reason == v1::Wait::TIMEOUT) {
    return absl::DeadlineExceededError("timed out; the jobs go on");
  }
  const bool all_completed =
      std::ranges::all_of(answer->jobs, [](const v1::JobStatus& job) {
        return job.state() == v1::Job::COMPLETED;
      });
  return all_completed ? kExitSuccess : kExitFailure;
}

}  // namespace drover::cli
