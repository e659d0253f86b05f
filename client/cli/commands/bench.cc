// Implements `drover bench`, which measures the server's throughput and latency
// with jobs that do nothing or only sleep.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <future>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/input/values.h"

namespace drover::cli {
namespace {

using client::JobId;
using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

struct Measurements {
  std::vector<JobId> ids;
  // The time that each batch took, from calling Schedule until WaitForAll
  // returned. With --watch, it is only the time of the Schedule call.
  std::vector<Milliseconds> round_trips;
};

absl::Status CheckCompleted(const std::vector<JobId>& ids,
                            const v1::WaitForAllResponse& response) {
  if (!std::ranges::equal(ids, response.jobs(), {}, {}, &v1::JobStatus::id)) {
    return absl::InternalError("a wait answered for other jobs than its own");
  }
  for (const v1::JobStatus& job : response.jobs()) {
    if (job.state() != v1::Job::COMPLETED) {
      return absl::InternalError(absl::StrCat(
          "job ", job.id(), " ended ", v1::Job::State_Name(job.state())));
    }
  }
  return absl::OkStatus();
}

// For --watch: records every job that finishes, using one Watch call. The
// constructor returns once the watch has begun.
class CompletionWatcher {
 public:
  explicit CompletionWatcher(const client::Client& client)
      : thread_([this, &client](const std::stop_token& stop) {
          Watch(client, stop);
        }) {
    MutexLock lock(mutex_);
    while (!begun_ && status_.ok()) changed_.wait(lock);
  }

  absl::Status AwaitCompleted(const std::vector<JobId>& ids) {
    MutexLock lock(mutex_);
    for (const JobId id : ids) {
      while (!finished_.contains(id) && status_.ok()) changed_.wait(lock);
      if (!status_.ok()) return status_;
      if (!finished_[id])
        return absl::InternalError(
            absl::StrCat("job ", id, " did not complete"));
    }
    return absl::OkStatus();
  }

 private:
  void Watch(const client::Client& client, const std::stop_token& stop) {
    v1::WatchRequest request;
    for (const auto state :
         {v1::Job::COMPLETED, v1::Job::FAILED, v1::Job::CANCELLED})
      request.mutable_filter()->add_states(state);
    const absl::Status ended = client.Watch(
        request,
        [this](const v1::WatchResponse& response) {
          const MutexLock lock(mutex_);
          for (const v1::Event& event : response.events())
            finished_[event.job_id()] = event.state() == v1::Job::COMPLETED;
          changed_.notify_one();
          begun_ = true;
          return true;
        },
        stop);
    const MutexLock lock(mutex_);
    status_ = ended.ok() ? absl::InternalError("the watch has ended") : ended;
    changed_.notify_one();
  }

  Mutex mutex_;
  std::condition_variable changed_;
  bool begun_ DROVER_GUARDED_BY(mutex_) = false;
  // For each finished job, whether it completed.
  absl::flat_hash_map<JobId, bool> finished_ DROVER_GUARDED_BY(mutex_);
  absl::Status status_ DROVER_GUARDED_BY(mutex_);
  std::jthread thread_;
};

// Sends one batch after another until no jobs are `left`. Each sender thread
// runs this. The request is reused, so that building it costs little.
absl::StatusOr<Measurements> SendBatches(const client::Client& client,
                                         const BenchFlags& flags,
                                         std::atomic<int64_t>& left) {
  v1::ScheduleRequest request;
  const std::string payload(flags.payload_bytes, 'x');
  Measurements measured;
  while (true) {
    const int64_t size =
        std::min<int64_t>(left.fetch_sub(flags.batch), flags.batch);
    if (size <= 0) return measured;
    while (request.jobs_size() > size) request.mutable_jobs()->RemoveLast();
    while (request.jobs_size() < size) {
      v1::Task& task = *request.add_jobs()->mutable_task();
      task.set_name(flags.sleep ? "sleep" : "noop");
      if (flags.sleep) task.add_args(*flags.sleep);
      task.set_payload(payload);
    }

    const Clock::time_point start = Clock::now();
    const auto scheduled = client.Schedule(request);
    DROVER_RETURN_IF_ERROR(scheduled.status);
    const std::vector<client::JobId>& ids = scheduled.accepted;
    if (!flags.watch) {
      DROVER_ASSIGN_OR_RETURN(const auto response, client.WaitForAll(ids));
      DROVER_RETURN_IF_ERROR(CheckCompleted(ids, response));
    }
    measured.round_trips.emplace_back(Clock::now() - start);
    measured.ids.insert(measured.ids.end(), ids.begin(), ids.end());
  }
}

// Checks that every job got a distinct id, and that a sample of the jobs is
// stored as it was sent.
absl::Status CheckStored(const client::Client& client, const BenchFlags& flags,
                         std::vector<JobId> ids) {
  constexpr size_t kSampleSize = 100;
  std::ranges::sort(ids);
  if (std::ssize(ids) != flags.jobs ||
      std::ranges::adjacent_find(ids) != ids.end()) {
    return absl::InternalError("the jobs did not each get an id of their own");
  }
  // Sample the newest jobs, because retention may have removed older ones.
  const auto sample = std::span(ids).last(std::min(ids.size(), kSampleSize));
  const std::string payload(flags.payload_bytes, 'x');
  absl::Status stored;
  const absl::Status read = client.BatchGetJobs(sample, [&](const auto& job) {
    if (job.state() != v1::Job::COMPLETED || job.attempts().empty() ||
        job.spec().task().payload() != payload) {
      stored = absl::InternalError(
          absl::StrCat("job ", job.id(), " is not stored as it ran"));
    }
    return stored.ok();
  });
  return read.ok() ? stored : read;
}

std::string FormatResults(const BenchFlags& flags,
                          std::chrono::duration<double> elapsed,
                          std::vector<Milliseconds> round_trips, bool json) {
  std::ranges::sort(round_trips);
  const auto percentile = [&round_trips](double share) {
    const auto rank = static_cast<size_t>(
        std::ceil(share * static_cast<double>(round_trips.size())));
    return round_trips[rank - 1].count();
  };
  const double rate = static_cast<double>(flags.jobs) / elapsed.count();
  if (json) {
    return absl::StrFormat(
        R"({"jobs":%d,"batch":%d,"in_flight":%d,"payload_bytes":%d,)"
        R"("seconds":%.6f,"jobs_per_second":%.0f,"round_trip_ms":)"
        R"({"p50":%.3f,"p90":%.3f,"p99":%.3f,"max":%.3f}})"
        "\n",
        flags.jobs, flags.batch, flags.in_flight, flags.payload_bytes,
        elapsed.count(), rate, percentile(0.5), percentile(0.9),
        percentile(0.99), percentile(1));
  }
  return absl::StrFormat(
      "%d %s jobs of %d bytes, %d a batch, %d batches in flight\n"
      "%.0f jobs/s (%.2f s)\n"
      "round trip of a batch: p50 %.2f ms, p90 %.2f ms, p99 %.2f ms, max %.2f "
      "ms\n",
      flags.jobs, flags.sleep ? "sleep" : "noop", flags.payload_bytes,
      flags.batch, flags.in_flight, rate, elapsed.count(), percentile(0.5),
      percentile(0.9), percentile(0.99), percentile(1));
}

}  // namespace

absl::StatusOr<int> Bench(const Invocation& invocation, Console& console) {
  const BenchFlags& flags = invocation.bench;
  if (flags.sleep) {
    DROVER_RETURN_IF_ERROR(ParseDuration("--sleep", *flags.sleep).status());
  }
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));

  std::optional<CompletionWatcher> watcher;
  if (flags.watch) watcher.emplace(client);
  std::atomic<int64_t> left = flags.jobs;
  std::vector<std::future<absl::StatusOr<Measurements>>> senders(
      flags.in_flight);
  const Clock::time_point start = Clock::now();
  for (auto& sender : senders) {
    sender = std::async(std::launch::async, [&] {
      auto measured = SendBatches(client, flags, left);
      if (!measured.ok()) left = 0;
      return measured;
    });
  }
  Measurements all;
  for (auto& sender : senders) {
    DROVER_ASSIGN_OR_RETURN(const Measurements measured, sender.get());
    std::ranges::copy(measured.ids, std::back_inserter(all.ids));
    std::ranges::copy(measured.round_trips,
                      std::back_inserter(all.round_trips));
  }
  if (watcher) DROVER_RETURN_IF_ERROR(watcher->AwaitCompleted(all.ids));
  const Clock::duration elapsed = Clock::now() - start;
  DROVER_RETURN_IF_ERROR(CheckStored(client, flags, std::move(all.ids)));
  console.Out(FormatResults(flags, elapsed, std::move(all.round_trips),
                            invocation.json));
  return kExitSuccess;
}

}  // namespace drover::cli
