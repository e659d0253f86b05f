#include "server/master/core/store_health.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/text.h"
#include "server/log/log.h"

namespace drover {
namespace {

constexpr Duration kLongestHealthTick = std::chrono::milliseconds(500);
// Two failures within this time mean that the store keeps failing. It counts as
// healthy again after this long without a failure.
constexpr Duration kFailureMemory = std::chrono::seconds(10);
constexpr size_t kBytesPerExtraSecond = 8 * kMiB;

void LogHealth(const absl::Status& status, const char* if_ok,
               const char* if_error) {
  if (status.ok()) return Log(LogLevel::kInfo, if_ok);
  Log(LogLevel::kError, if_error, {{"why", std::string(status.message())}});
}

}  // namespace

StoreHealth::StoreHealth(const Store& store, HealthOptions options)
    : store_(store), options_(std::move(options)) {
  monitor_.PostAfter(Duration(0), [this] { Tick(); });
}

void StoreHealth::BeginCommit(size_t bytes) {
  static thread_local const pid_t kThread = gettid();
  const std::chrono::seconds extra(bytes / kBytesPerExtraSecond);
  const MutexLock lock(mutex_);
  commit_ = {Instant::Now().steady, options_.hang_after + extra, kThread};
}

void StoreHealth::EndCommit() {
  const MutexLock lock(mutex_);
  commit_.reset();
  hang_ = absl::OkStatus();
  hangs_ = false;
}

void StoreHealth::NoteFailure(const absl::Status& cause) {
  if (options_.on_failure) options_.on_failure();
  const SteadyTime now = Instant::Now().steady;
  const MutexLock lock(mutex_);
  if (failed_at_ && now < *failed_at_ + kFailureMemory)
    failing_until_ = now + kFailureMemory;
  failed_at_ = now;
  last_failure_ = cause;
  recovered_ = false;
}

void StoreHealth::NoteRecovery() {
  const MutexLock lock(mutex_);
  recovered_ = true;
}

absl::Status StoreHealth::CheckHang() const {
  if (!hangs_) return absl::OkStatus();
  const MutexLock lock(mutex_);
  return hang_;
}

absl::Status StoreHealth::Check() const {
  {
    const MutexLock lock(mutex_);
    if (!hang_.ok()) return hang_;
    if (!recovered_ || Instant::Now().steady < failing_until_)
      return last_failure_;
  }
  return store_.Health();
}

void StoreHealth::Tick() {
  DetectHang();
  const absl::Status hang = CheckHang();
  const bool hangs = !hang.ok();
  if (std::exchange(logged_hang_, hangs) != hangs)
    LogHealth(hang, "the store no longer hangs", "the store hangs");
  const absl::Status problem = store_.Health();
  if (std::exchange(logged_problem_, problem).code() != problem.code())
    LogHealth(problem, "the store is healthy again", "the store is unhealthy");
  monitor_.PostAfter(std::min(kLongestHealthTick, options_.hang_after),
                     [this] { Tick(); });
}

void StoreHealth::DetectHang() {
  MutexLock lock(mutex_);
  if (!commit_) return;
  const OpenCommit commit = *commit_;
  const Duration taken = Instant::Now().steady - commit.began;
  if (taken < commit.allowed) return;
  lock.unlock();
  std::string why = absl::StrCat("a write to the store has not returned for ",
                                 FormatDuration(taken));
  if (options_.describe_thread)
    absl::StrAppend(&why, ": ",
                    Printable(options_.describe_thread(commit.thread)));
  lock.lock();
  // The commit may have ended while its thread was being described.
  if (!commit_ || commit_->began != commit.began) return;
  hang_ = absl::UnavailableError(why);
  hangs_ = true;
}

}  // namespace drover
