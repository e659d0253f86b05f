#include "server/worker/memory_guard.h"

#include <pthread.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "server/log/log.h"

namespace drover::worker {
namespace {

using namespace std::chrono_literals;

constexpr auto kLimitRefreshInterval = 2s;
// The guard looks again before the fastest allocator could use up what is free.
constexpr int64_t kFastestBytesPerMillisecond = int64_t{8} << 20;
constexpr std::chrono::milliseconds kShortestGuardPause = 5ms;
constexpr std::chrono::milliseconds kLongestGuardPause = 500ms;
// The time from one look until a job that the next look stops is dead.
constexpr auto kTimeToReact = 15ms;
// A stopped job that is still there after this long is not expected to go.
constexpr auto kTimeToFree = 2s;
// If no job was to blame, they are measured again after this long, or once this
// much more is in use.
constexpr auto kBlamelessPause = 1s;
constexpr int64_t kBlamelessGrowthBytes = int64_t{2} << 20;

// Returns how much of a container's limit the guard keeps free. That also
// leaves room to cache the server's own code, without which it could not act.
int64_t ReserveOf(const process::Container& container) {
  constexpr int64_t kLeast = int64_t{32} << 20;
  constexpr int64_t kMost = int64_t{256} << 20;
  return std::min(std::clamp(container.limit_bytes / 20, kLeast, kMost),
                  container.limit_bytes / 5);
}

}  // namespace

MemoryGuard::~MemoryGuard() {
  {
    const MutexLock lock(mutex_);
    closing_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void MemoryGuard::Add(Job& job) {
  const MutexLock lock(mutex_);
  jobs_.try_emplace(&job);
  WakeIfNeeded();
}

void MemoryGuard::Remove(Job& job) {
  const MutexLock lock(mutex_);
  jobs_.erase(&job);
}

void MemoryGuard::RefreshLimit() {
  const Clock::time_point now = Clock::now();
  if (now < limit_read_at_.load() + kLimitRefreshInterval) return;
  limit_read_at_ = now;
  std::optional<process::Container> found = process::FindContainer(files_);
  const MutexLock lock(mutex_);
  container_ = std::move(found);
  WakeIfNeeded();
}

void MemoryGuard::WakeIfNeeded() {
  if (!idle_ || !container_ || jobs_.empty()) return;
  try {
    if (!thread_.joinable()) thread_ = std::thread([this] { Run(); });
  } catch (const std::system_error&) {
    return;  // The next call tries again.
  }
  idle_ = false;
  wake_.notify_one();
}

void MemoryGuard::Run() {
  pthread_setname_np(pthread_self(), "drover-memory");
  MutexLock lock(mutex_);
  while (!closing_) {
    idle_ = !container_ || jobs_.empty();
    if (idle_) {
      wake_.wait(lock);
    } else {
      wake_.wait_for(lock, Check(*container_));
    }
  }
}

MemoryGuard::Clock::duration MemoryGuard::Check(
    const process::Container& container) {
  const Look look{Clock::now(), process::ReadFreeBytes(container)};
  const Look before = std::exchange(last_look_, look);
  const int64_t spare = look.free_bytes - ReserveOf(container);
  // What will go before the guard can act again, at the present rate.
  const int64_t going =
      std::max<int64_t>(before.free_bytes - look.free_bytes, 0) /
      std::max<int64_t>((look.time - before.time) / 1ms, 1) *
      kTimeToReact.count();
  if (spare > going) {
    blameless_.reset();
    return std::clamp(
        std::chrono::milliseconds(spare / kFastestBytesPerMillisecond),
        kShortestGuardPause, kLongestGuardPause);
  }
  const bool as_before =
      blameless_ && look.time < blameless_->time + kBlamelessPause &&
      look.free_bytes > blameless_->free_bytes - kBlamelessGrowthBytes;
  if (as_before || spare + BytesBeingFreed(look.time) > going ||
      StopJobToBlame(container)) {
    return kShortestGuardPause;
  }
  if (!std::exchange(blameless_, look) && spare <= 0) {
    Log(LogLevel::kWarn,
        "the container is near its memory limit, and no job is to blame",
        {{"limit_bytes", container.limit_bytes},
         {"free_bytes", look.free_bytes}});
  }
  return kShortestGuardPause;
}

int64_t MemoryGuard::BytesBeingFreed(Clock::time_point now) const {
  int64_t sum = 0;
  for (const auto& [job, stopped] : jobs_) {
    if (stopped && now < stopped->time + kTimeToFree) sum += stopped->bytes;
  }
  return sum;
}

bool MemoryGuard::StopJobToBlame(const process::Container& container) {
  Job* largest = nullptr;
  int64_t most = 0;
  int64_t total = 0;
  for (const auto& [job, stopped] : jobs_) {
    const int64_t excess = stopped ? 0 : job->MeasureExcess();
    if (excess <= 0) continue;
    total += excess;
    if (excess <= most) continue;
    most = excess;
    largest = job;
  }
  // If stopping them all would not even free half the reserve, then something
  // else has filled the container.
  if (largest == nullptr || total < ReserveOf(container) / 2) return false;
  largest->StopForContainer(container.limit_bytes, most);
  jobs_[largest] = {.time = Clock::now(), .bytes = most};
  return true;
}

}  // namespace drover::worker
