#include "server/scheduler/run_times.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "client/base/limits.h"

namespace drover {
namespace {

// A kind is learned once it has this many run times.
constexpr size_t kRunsToLearn = 5;
constexpr size_t kKeptRunTimes = 64;
constexpr Duration kSaveRunTimesEvery = std::chrono::seconds(1);
// An attempt is overdue at this multiple of its kind's 95th percentile, plus a
// margin for the hiccups of a busy machine, which dwarf a very quick job.
constexpr int kOverdueFactor = 3;
constexpr Duration kOverdueMargin = std::chrono::seconds(5);
// A longer run time counts as this, so that sums cannot overflow.
constexpr Duration kLongestRunTime = std::chrono::days(365);

}  // namespace

RunTimeSummary::RunTimeSummary(std::vector<Duration> run_times)
    : sorted_(std::move(run_times)) {
  std::ranges::sort(sorted_);
  mean_ = std::reduce(sorted_.begin(), sorted_.end()) / std::ssize(sorted_);
}

Duration RunTimeSummary::overdue_after() const {
  return kOverdueFactor * sorted_[sorted_.size() * 95 / 100] + kOverdueMargin;
}

std::optional<Duration> RunTimeSummary::TimeLeft(Duration elapsed) const {
  const auto longer = std::ranges::lower_bound(sorted_, elapsed);
  if (longer == sorted_.end()) return std::nullopt;
  return longer[(sorted_.end() - longer) / 2] - elapsed;
}

void RunTimes::Restore(const record::RunTimes& record) {
  Kind& kind = kinds_[record.kind()];
  for (const int64_t micros : record.recent_us())
    kind.recent.emplace_back(micros);
  kind.saved_at = FromMicros(record.saved_us());
  by_age_.emplace(kind.saved_at, record.kind());
}

void RunTimes::Learn(const std::string& name, Duration run_time) {
  if (latest_ == nullptr || latest_->first != name)
    latest_ = &*kinds_.try_emplace(name).first;
  Kind& kind = latest_->second;
  run_time = std::clamp(run_time, Duration(0), kLongestRunTime);
  if (kind.recent.size() < kKeptRunTimes) {
    kind.recent.push_back(run_time);
  } else {
    kind.recent[kind.oldest] = run_time;
    kind.oldest = (kind.oldest + 1) % kKeptRunTimes;
  }
  kind.summary.reset();
  if (!std::exchange(kind.unsaved, true)) unsaved_.push_back(latest_);
  if (kind.recent.size() <= kRunsToLearn) next_save_ = step_.now().steady;
}

std::set<std::string> RunTimes::SaveIfDue() {
  if (unsaved_.empty()) return {};
  if (step_.now().steady >= next_save_) return Save();
  step_.WakeAt(next_save_);
  return {};
}

std::set<std::string> RunTimes::Save() {
  next_save_ = step_.now().steady + kSaveRunTimesEvery;
  std::set<std::string> changed;
  for (Kinds::value_type* entry : std::exchange(unsaved_, {})) {
    auto& [name, kind] = *entry;
    AddToCommit(name, kind);
    const RunTimeSummary* summary = Find(name);
    Duration& announced = kind.announced_overdue_after;
    // A change is notable if it is more than a tenth.
    if (summary != nullptr && std::chrono::abs(summary->overdue_after() -
                                               announced) > announced / 10) {
      announced = summary->overdue_after();
      changed.insert(name);
    }
  }
  while (kinds_.size() > kMaxLearnedKinds) {
    const std::string name = by_age_.extract(by_age_.begin()).value().second;
    kinds_.erase(name);
    latest_ = nullptr;
    step_.commit().run_times.emplace_back().set_kind(name);
  }
  return changed;
}

void RunTimes::AddToCommit(const std::string& name, Kind& kind) {
  by_age_.erase({kind.saved_at, name});
  kind.saved_at = step_.now().wall;
  by_age_.emplace(kind.saved_at, name);
  kind.unsaved = false;
  record::RunTimes& record = step_.commit().run_times.emplace_back();
  record.set_kind(name);
  record.set_saved_us(ToMicros(kind.saved_at));
  const size_t count = kind.recent.size();
  for (size_t i = 0; i < count; ++i)
    record.add_recent_us(kind.recent[(kind.oldest + i) % count].count());
}

const RunTimeSummary* RunTimes::Find(const std::string& name) const {
  const auto found = kinds_.find(name);
  if (found == kinds_.end() || found->second.recent.size() < kRunsToLearn)
    return nullptr;
  const Kind& kind = found->second;
  if (!kind.summary) kind.summary.emplace(kind.recent);
  return &*kind.summary;
}

Duration RunTimes::StuckAfter(const ClassQueue& class_queue) const {
  if (!class_queue.policy.stuck_when_overdue)
    return class_queue.policy.stuck_after;
  const RunTimeSummary* summary = Find(class_queue.kind);
  return summary == nullptr ? Duration(0) : summary->overdue_after();
}

}  // namespace drover
