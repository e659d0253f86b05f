#include "client/cli/commands/job_monitor.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <random>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/base/sleep.h"
#include "client/base/time.h"
#include "client/session.h"

namespace drover::cli {
namespace {

constexpr client::Clock::duration kShortestPollPause = std::chrono::seconds(1);
constexpr client::Clock::duration kLongestPollPause = std::chrono::seconds(15);
constexpr size_t kMaxReportedQuarantines = 100;
// How many jobs one poll reads, to see whether a quarantine holds any of them.
constexpr size_t kSampledJobs = 200;

// The job names its resource only in the phrase for people.
bool WaitsForResource(const v1::Job& job, const std::string& name) {
  return job.waiting_for() == v1::Job::RESOURCE &&
         absl::StrContains(job.waiting_detail(), " " + name + ",");
}

}  // namespace

JobMonitor::JobMonitor(client::Client client, Console& console,
                       Unfinished unfinished)
    : client_(std::move(client)),
      console_(console),
      unfinished_(std::move(unfinished)),
      thread_([this](const std::stop_token& stop) { Poll(stop); }) {}

bool JobMonitor::HasExplained(const v1::Job& job) const {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(reported_, [&](const std::string& name) {
    return WaitsForResource(job, name);
  });
}

std::optional<std::chrono::nanoseconds> JobMonitor::TimeLeft() const {
  const TimePoint now = client::Clock::now();
  const MutexLock lock(mutex_);
  if (!likely_end_ || *likely_end_ <= now) return std::nullopt;
  return *likely_end_ - now;
}

void JobMonitor::Poll(const std::stop_token& stop) {
  const TimePoint start = client::Clock::now();
  const auto next_poll = [start] {
    const TimePoint now = client::Clock::now();
    return now +
           std::clamp((now - start) / 8, kShortestPollPause, kLongestPollPause);
  };
  while (SleepUntil(next_poll(), stop)) {
    const std::vector<client::JobId> ids = unfinished_();
    if (ids.empty()) continue;
    ReportQuarantines(ids, stop);
    if (!console_.shows_progress()) continue;
    const std::optional<TimePoint> end = EstimateEnd(ids, stop);
    const MutexLock lock(mutex_);
    likely_end_ = end;
  }
}

// Errors are ignored here and in EstimateEnd. The subcommand's own calls meet
// the same errors, and report them.
void JobMonitor::ReportQuarantines(const std::vector<client::JobId>& ids,
                                   const std::stop_token& stop) {
  const auto listed = client_.ListResources(stop);
  if (!listed.ok()) return;
  std::set<std::string> untold;
  for (const v1::Resource& resource : listed->resources()) {
    // An automatic resource also holds jobs back if it has its share of limbo.
    if (!resource.quarantined() && !resource.automatic()) continue;
    if (resource.waiting() == 0) continue;
    const MutexLock lock(mutex_);
    if (!reported_.contains(resource.name()) &&
        reported_.size() + untold.size() < kMaxReportedQuarantines) {
      untold.insert(resource.name());
    }
  }
  if (untold.empty()) return;

  std::vector<client::JobId> sample;
  std::ranges::sample(ids, std::back_inserter(sample), kSampledJobs,
                      std::minstd_rand(std::random_device()()));
  const auto report = [&](const v1::Job& job) {
    const auto name = std::ranges::find_if(
        untold, [&](const auto& each) { return WaitsForResource(job, each); });
    if (name == untold.end()) return true;
    {
      const MutexLock lock(mutex_);
      reported_.insert(*name);
    }
    console_.Say(absl::StrCat("job ", job.id(), " is waiting for ",
                              job.waiting_detail(),
                              " (`drover resources` counts such jobs)"));
    untold.erase(name);
    return !untold.empty();
  };
  client_.BatchGetJobs(sample, report, stop).IgnoreError();
}

std::optional<JobMonitor::TimePoint> JobMonitor::EstimateEnd(
    const std::vector<client::JobId>& ids, const std::stop_token& stop) const {
  const auto job = client_.GetJob(ids.back(), stop);
  const auto queues = client_.ListQueues(stop);
  if (!job.ok() || !queues.ok()) return std::nullopt;
  const auto queue = std::ranges::find(queues->queues(), job->spec().queue(),
                                       &v1::Queue::name);
  if (queue == queues->queues().end() || !queue->has_time_left())
    return std::nullopt;
  // The counts may differ by a tenth, as they are not taken at the same moment.
  const int64_t in_queue = queue->accepted() + queue->started();
  if (std::abs(in_queue - std::ssize(ids)) > std::ssize(ids) / 10)
    return std::nullopt;
  return client::Clock::now() +
         std::min<Duration>(FromProto(queue->time_left()),
                            std::chrono::years(1));
}

}  // namespace drover::cli
