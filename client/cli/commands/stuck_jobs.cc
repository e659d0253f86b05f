#include "client/cli/commands/stuck_jobs.h"

#include <algorithm>
#include <cstddef>
#include <set>

#include "client/base/status_macros.h"

namespace drover::cli {
namespace {

constexpr size_t kMaxStuckJobs = 10'000;
constexpr size_t kRereadsPerRefresh = 50;

std::set<client::JobId> StuckIds(const v1::ListWorkersResponse& workers) {
  std::set<client::JobId> ids;
  for (const v1::Worker& worker : workers.workers()) {
    for (const auto* slots : {&worker.slots(), &worker.limbo()}) {
      for (const v1::Slot& slot : *slots) {
        if (slot.stuck() && ids.size() < kMaxStuckJobs)
          ids.insert(slot.job_id());
      }
    }
  }
  return ids;
}

}  // namespace

absl::StatusOr<std::vector<StuckJob>> StuckJobCache::Refresh(
    const client::Client& client, const v1::ListWorkersResponse& workers,
    const std::stop_token& stop) {
  ++refreshes_;
  const std::set<client::JobId> stuck = StuckIds(workers);
  std::erase_if(entries_, [&](const auto& entry) {
    return !stuck.contains(entry.first);
  });

  std::vector<client::JobId> to_read;
  to_read.reserve(stuck.size());
  for (const auto& [id, entry] : entries_) to_read.push_back(id);
  std::ranges::sort(to_read, {},
                    [this](client::JobId id) { return entries_[id].read_at; });
  to_read.resize(std::min(to_read.size(), kRereadsPerRefresh));
  for (const client::JobId id : stuck) {
    if (!entries_.contains(id)) to_read.push_back(id);
  }
  DROVER_RETURN_IF_ERROR(client.BatchGetJobs(
      to_read,
      [this](const v1::Job& job) {
        if (job.has_diagnosis())
          entries_[job.id()] = {StuckJob::Of(job), refreshes_};
        return true;
      },
      stop));

  std::vector<StuckJob> jobs;
  jobs.reserve(entries_.size());
  for (const auto& [id, entry] : entries_) jobs.push_back(entry.job);
  return jobs;
}

}  // namespace drover::cli
