#include "server/scheduler/estimates.h"

#include <algorithm>
#include <chrono>

#include "client/base/limits.h"

namespace drover {
namespace {

using FractionalSeconds = std::chrono::duration<double>;

// A queue with more job classes than this gets no `time_left`.
constexpr size_t kMaxClassesToEstimate = 1000;

Duration TimeSinceStart(const Job& job, WallTime now) {
  return std::max(now - job.since, Duration(0));
}

bool IsOverdue(const Job& job, const RunTimeSummary* summary, WallTime now) {
  return job.started() && summary != nullptr &&
         TimeSinceStart(job, now) >= summary->overdue_after();
}

}  // namespace

std::optional<v1::Estimate> Estimates::Of(const Job& job, WallTime now) const {
  const RunTimeSummary* summary = run_times_.Find(job.kind());
  if (summary == nullptr) return std::nullopt;
  v1::Estimate estimate;
  estimate.set_kind(job.kind());
  *estimate.mutable_usual_run_time() = ToProto(summary->median());
  *estimate.mutable_overdue_after() = ToProto(summary->overdue_after());
  estimate.set_overdue(IsOverdue(job, summary, now));
  if (job.hold != record::Change::RUNNING) return estimate;
  if (const auto left = summary->TimeLeft(TimeSinceStart(job, now)))
    *estimate.mutable_time_left() = ToProto(*left);
  return estimate;
}

std::map<JobId, v1::Estimate> Estimates::OfJobsOn(
    const std::set<ChannelId>& channels, WallTime now) const {
  std::map<JobId, v1::Estimate> estimates;
  for (const auto& [worker_id, worker] : workers_.all()) {
    if (!channels.contains(worker.channel)) continue;
    for (const JobId id : worker.held) {
      const Job& job = jobs_.at(id);
      if (!job.started()) continue;
      if (auto estimate = Of(job, now)) estimates[id] = *std::move(estimate);
    }
  }
  return estimates;
}

void Estimates::AddTo(std::span<v1::Queue> queues, WallTime now) const {
  std::map<std::string, Workload> workloads;
  for (const auto& [worker_id, worker] : workers_.all()) {
    for (const JobId id : worker.held) {
      const Job& job = jobs_.at(id);
      AddHeld(job, now, workloads[job.job_class().queue]);
    }
  }
  for (v1::Queue& queue : queues) {
    Workload& workload = workloads[queue.name()];
    queue.set_overdue(workload.overdue);
    if (workload.running == 0) continue;
    AddReady(queue.name(), workload);
    if (!workload.predictable) continue;
    // The slots in use share the work, but cannot beat the longest job.
    const FractionalSeconds left(
        std::max(workload.total / static_cast<double>(workload.running),
                 workload.longest));
    *queue.mutable_time_left() = ToProto(std::chrono::round<Duration>(
        std::min<FractionalSeconds>(left, kMaxDuration)));
  }
}

int64_t Estimates::CountOverdue(WallTime now) const {
  int64_t count = 0;
  for (const auto& [worker_id, worker] : workers_.all()) {
    count += std::ranges::count_if(worker.held, [&](JobId id) {
      const Job& job = jobs_.at(id);
      return job.started() && IsOverdue(job, run_times_.Find(job.kind()), now);
    });
  }
  return count;
}

void Estimates::Workload::Add(Duration each, int64_t count) {
  const double seconds = FractionalSeconds(each).count();
  total += seconds * static_cast<double>(count);
  longest = std::max(longest, seconds);
}

void Estimates::AddHeld(const Job& job, WallTime now,
                        Workload& workload) const {
  const RunTimeSummary* summary = run_times_.Find(job.kind());
  const bool overdue = IsOverdue(job, summary, now);
  if (overdue) ++workload.overdue;
  // Nothing tells when a stuck job will end.
  if (job.hold == record::Change::HUNG) return;
  if (job.started()) ++workload.running;
  if (summary == nullptr || overdue) {
    workload.predictable = false;
  } else if (job.started()) {
    workload.Add(
        summary->TimeLeft(TimeSinceStart(job, now)).value_or(Duration(0)), 1);
  } else {
    workload.Add(summary->mean(), 1);
  }
}

void Estimates::AddReady(const std::string& queue, Workload& workload) const {
  const auto classes = ready_.ClassesOf(queue, kMaxClassesToEstimate + 1);
  if (classes.size() > kMaxClassesToEstimate) workload.predictable = false;
  for (const ClassQueue* class_queue : classes) {
    if (class_queue->ready.empty()) continue;
    if (const RunTimeSummary* summary = run_times_.Find(class_queue->kind)) {
      workload.Add(summary->mean(), std::ssize(class_queue->ready));
    } else {
      workload.predictable = false;
    }
  }
}

}  // namespace drover
