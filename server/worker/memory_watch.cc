#include "server/worker/memory_watch.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/base/quantities.h"
#include "server/log/log.h"
#include "server/model/failure.h"
#include "server/process/diagnose/tree.h"
#include "server/process/memory/resident.h"

namespace drover::worker {
namespace {

using namespace std::chrono_literals;

// The watchdog ticks every 20 ms, and also sees commands that have only just
// started. Most of those end before a sample would tell anything.
constexpr auto kAgeAtFirstMemorySample = 10ms;
// A tree that has grown by this much is looked at again at the next tick.
constexpr int64_t kNotableGrowthBytes = int64_t{1} << 20;
// Samples may cost about a tenth of a core, and of the tree's own CPU time.
constexpr int kSampleCostFactor = 10;

std::string DescribeMemoryStop(const MemoryRecord& record, int64_t limit) {
  const std::string peak = FormatSize(record.peak_bytes);
  switch (record.stop) {
    case MemoryRecord::Stop::kContainer:
      return absl::StrCat(
          "its worker's container was near its memory limit of ",
          FormatSize(record.container_limit_bytes),
          ", and this job used the most that it had not asked for; its peak "
          "was ",
          peak);
    case MemoryRecord::Stop::kKernelShortage:
      return absl::StrCat(
          "the kernel killed it because its worker ran out of memory; its "
          "peak was ",
          peak, ", within its limit of ", FormatSize(limit));
    default:
      return absl::StrCat("it needed more than its memory limit of ",
                          FormatSize(limit), "; its peak was ", peak);
  }
}

}  // namespace

std::string MemoryWatch::Begin(std::string_view instance) {
  OpenCgroup(instance);
  if (!cgroup_) return {};
  kernel_enforces_ = cgroup_->limits_swap;
  return cgroup_->folder;
}

// For systemd to restart a unit, its memory controller must be disabled, and
// then a cgroup forgets what it has counted. So samples enforce the limit too.
void MemoryWatch::TakeOver(std::string_view instance,
                           const MemoryRecord& earlier) {
  {
    const MutexLock lock(mutex_);
    record_ = earlier;
    peak_ = process::MemoryPeak(earlier.seen);
  }
  OpenCgroup(instance);
}

void MemoryWatch::OpenCgroup(std::string_view instance) {
  if (limit() <= 0 || control_.cgroups() == nullptr) return;
  absl::StatusOr<process::JobCgroup> opened = control_.cgroups()->Open(
      absl::StrCat(assignment_.job_id(), "-", assignment_.ticket(), "-",
                   std::string(instance)),
      limit());
  if (opened.ok()) {
    cgroup_ = *std::move(opened);
    return;
  }
  Log(LogLevel::kWarn, "a job has no cgroup, so samples limit its memory",
      {{"job", assignment_.job_id()},
       {"why", std::string(opened.status().message())}});
}

void MemoryWatch::End(const process::CommandResult& command,
                      v1::Result& result) {
  using Stop = MemoryRecord::Stop;
  LeaveGuard();
  const process::CgroupOutcome outcome =
      cgroup_ ? control_.cgroups()->Close(*cgroup_) : process::CgroupOutcome();
  // The master runs a job again if its lease ran out.
  if (result.failure().reason() == v1::Failure::WORKER_LOST) return;

  const MutexLock lock(mutex_);
  int64_t peak = peak_.LikelyBytes(command);
  if (limit() > 0 && peak > limit()) {
    peak = peak_.ProvenBytes(command);
    if (kernel_enforces_) peak = std::min(peak, limit());
    if (peak > limit()) NoteStop(Stop::kOverLimit);
  }
  if (outcome.killed) {
    NoteStop(outcome.reached_limit ? Stop::kKernelAtLimit
                                   : Stop::kKernelShortage);
  }
  if (record_.stop == Stop::kKernelAtLimit) peak = std::max(peak, limit());
  record_.peak_bytes = std::max(record_.peak_bytes, peak);
  // A command that never ran has no peak.
  if (record_.peak_bytes > 0) result.set_peak_memory_bytes(record_.peak_bytes);
  if (record_.stop != Stop::kNone) {
    SetFailure(v1::Failure::OUT_OF_MEMORY, DescribeMemoryStop(record_, limit()),
               result);
  }
}

bool MemoryWatch::SampleIsDue(std::chrono::nanoseconds running_for) {
  if (running_for < kAgeAtFirstMemorySample || sampling_) return false;
  if (sampler_ == nullptr) sampler_ = std::make_unique<Sampler>();
  Sampler& sampler = *sampler_;
  if (running_for - sampler.checked_at < CheckInterval(running_for))
    return false;
  sampler.checked_at = running_for;
  // Allocating takes CPU time, but starting a process that allocates takes very
  // little. So a tree that has hardly run is still sampled, only less often.
  const auto cpu = sampler.tree.CpuSinceSample();
  const bool due = !cpu || *cpu > sampler.tree.cost() * kSampleCostFactor ||
                   (*cpu > 0ns && running_for - sampler.sampled_at >=
                                      IdleInterval(running_for));
  if (!due) {
    sampler.growing = false;
    return false;
  }
  sampler.sampled_at = running_for;
  sampling_ = true;
  return true;
}

// Returns how often to check whether the tree has run.
std::chrono::nanoseconds MemoryWatch::CheckInterval(
    std::chrono::nanoseconds age) const {
  using std::chrono::nanoseconds;
  const bool samples_enforce = limit() > 0 && !kernel_enforces_;
  const nanoseconds wanted =
      sampler_->growing
          ? 0ns
          : std::min<nanoseconds>(age / 25, samples_enforce ? 30ms : 240ms);
  return std::max<nanoseconds>(
      {wanted, sampler_->tree.cost() * kSampleCostFactor,
       100us * static_cast<int64_t>(sampler_->tree.size())});
}

// Returns how often to sample a tree that hardly runs.
std::chrono::nanoseconds MemoryWatch::IdleInterval(
    std::chrono::nanoseconds age) const {
  using std::chrono::nanoseconds;
  if (limit() <= 0 || kernel_enforces_)
    return std::min<nanoseconds>(age / 8, 5s);
  return std::min(
      age / 8, std::clamp<nanoseconds>(sampler_->tree.cost() * 1000, 90ms, 1s));
}

void MemoryWatch::Sample() {
  const std::optional<pid_t> helper = execution_.helper_pid();
  if (!helper) return SkipSample();
  if (!guarded_.exchange(true)) control_.guard().Add(*this);
  control_.guard().RefreshLimit();

  // A peak that is only a little higher is not worth a costly sample.
  const int64_t peak = record().peak_bytes;
  int64_t threshold = peak + peak / 20;
  if (limit() > 0) threshold = std::min(threshold, limit());
  process::MemorySample sample = sampler_->tree.Sample(*helper, threshold);
  // Once this command has ended, its helper may be running another.
  if (execution_.helper_pid() != helper) {
    LeaveGuard();
    return SkipSample();
  }
  // The cgroup does not count shared memory that another has allocated.
  if (kernel_enforces_)
    sample.proven_bytes = std::min(sample.proven_bytes, limit());
  bool stopped = false;
  {
    const MutexLock lock(mutex_);
    sampler_->growing =
        sample.resident_bytes > latest_.resident_bytes + kNotableGrowthBytes;
    latest_ = sample;
    peak_.Add(sample);
    record_.peak_bytes = std::max(record_.peak_bytes, peak_.sampled_bytes());
    if (limit() > 0 && sample.proven_bytes > limit())
      NoteStop(MemoryRecord::Stop::kOverLimit);
    stopped = record_.stop != MemoryRecord::Stop::kNone;
  }
  if (stopped) kill_();
  sampling_ = false;
}

// The last sample may be old, and a new one could hang. So this adds to the
// last what the processes have gained since.
int64_t MemoryWatch::MeasureExcess() {
  const std::optional<pid_t> helper = execution_.helper_pid();
  // A job with a limit is stopped for that as soon as it is over it.
  if (!helper || limit() > 0) return 0;
  const int64_t resident = process::ResidentBelow(*helper);
  if (execution_.helper_pid() != helper) return 0;
  const MutexLock lock(mutex_);
  return latest_.used_bytes + resident - latest_.resident_bytes;
}

void MemoryWatch::StopForContainer(int64_t container_limit_bytes,
                                   int64_t excess_bytes) {
  {
    const MutexLock lock(mutex_);
    NoteStop(MemoryRecord::Stop::kContainer);
    record_.container_limit_bytes = container_limit_bytes;
    record_.peak_bytes = std::max(record_.peak_bytes, excess_bytes);
  }
  // With memory this short, the helper may be slow to wake. So the tree is also
  // killed from here, provided that the helper still runs this command.
  if (const std::optional<pid_t> helper = execution_.helper_pid()) {
    std::vector<pid_t> roots = process::ChildFinder().OfProcess(*helper);
    if (execution_.helper_pid() == helper) process::KillTrees(std::move(roots));
  }
  kill_();
  Log(LogLevel::kWarn, "stopped a job, as the container is near its limit",
      {{"job", assignment_.job_id()}, {"limit_bytes", container_limit_bytes}});
}

void MemoryWatch::NoteStop(MemoryRecord::Stop why) {
  if (record_.stop == MemoryRecord::Stop::kNone) record_.stop = why;
}

void MemoryWatch::LeaveGuard() {
  if (guarded_) control_.guard().Remove(*this);
}

int64_t MemoryWatch::used_bytes() const {
  const MutexLock lock(mutex_);
  return latest_.used_bytes;
}

MemoryRecord MemoryWatch::record() const {
  const MutexLock lock(mutex_);
  MemoryRecord record = record_;
  record.seen = peak_.seen();
  return record;
}

}  // namespace drover::worker
