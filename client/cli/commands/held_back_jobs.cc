#include "client/cli/commands/held_back_jobs.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "client/cli/commands/call_deadline.h"

namespace drover::cli {
namespace {

// A resource that the user named is left out. All jobs of a map name it, so no
// later item could run either. It is also the only kind that a server without
// `Attachment.max_running` has, where the map's window alone must enforce -j.
bool WaitsForAutomaticResource(const v1::Job& job) {
  return job.waiting_for() == v1::Job::RESOURCE &&
         job.spec().resources().empty();
}

}  // namespace

void HeldBackJobs::Update(client::JobId id, v1::Job::State state) {
  const MutexLock lock(mutex_);
  held_back_.erase(id);
  if (state == v1::Job::ACCEPTED) {
    waiting_[id] = Clock::now();
  } else {
    waiting_.erase(id);
  }
}

int64_t HeldBackJobs::count() const {
  const MutexLock lock(mutex_);
  return std::ssize(held_back_);
}

void HeldBackJobs::Poll() {
  constexpr size_t kMaxJobsPerRead = 200;
  constexpr std::chrono::seconds kTimeForRead{2};
  const Clock::time_point cutoff = Clock::now() - Pause();
  if (last_read_ > cutoff) return;
  std::vector<client::JobId> ids;
  {
    const MutexLock lock(mutex_);
    for (const auto& [id, since] : waiting_) {
      if (since <= cutoff) ids.push_back(id);
      if (ids.size() == kMaxJobsPerRead) break;
    }
  }
  if (ids.empty()) return;

  const auto note = [this](const v1::Job& job) {
    const MutexLock lock(mutex_);
    if (WaitsForAutomaticResource(job) && waiting_.erase(job.id()) > 0) {
      held_back_.insert(job.id());
      last_found_ = Clock::now();
    }
    return true;
  };
  // The map's own calls meet the same errors, and report them.
  const CallDeadline deadline(Clock::now() + kTimeForRead);
  client_.BatchGetJobs(ids, note, deadline.token()).IgnoreError();
  last_read_ = Clock::now();
}

HeldBackJobs::Clock::duration HeldBackJobs::Pause() const {
  return std::clamp<Clock::duration>((Clock::now() - last_found_) / 4,
                                     std::chrono::milliseconds(5),
                                     std::chrono::milliseconds(500));
}

}  // namespace drover::cli
