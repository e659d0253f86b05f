#include "server/master/core/stuck_log.h"

#include <algorithm>
#include <chrono>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "client/base/hang_cause.h"
#include "client/base/text.h"
#include "server/log/log.h"

namespace drover {
namespace {

constexpr Duration kCountStuckJobsFor = std::chrono::minutes(1);
constexpr Duration kRememberCauseFor = std::chrono::hours(1);
constexpr size_t kMaxLoggedCauses = 1000;
constexpr int64_t kMaxLoggedIds = 10;
constexpr size_t kMaxLoggedSummaryBytes = 2048;

std::string CauseForLog(const v1::Diagnosis& diagnosis) {
  std::string cause = DescribeHangCause(diagnosis);
  if (!cause.empty()) return cause;
  const std::string program = HungProcessName(diagnosis);
  return program.empty() ? "unknown" : "unknown, in " + program;
}

}  // namespace

void StuckLog::Add(const record::Change& change, SteadyTime now) {
  const v1::Diagnosis& diagnosis = change.diagnosis();
  const std::string cause = CauseForLog(diagnosis);
  // A hidden change is about a job that was stuck already, so it is not counted
  // again. It is news if it has a new cause, such as one that a stack shows.
  const bool was_stuck = change.hidden();
  if (was_stuck && !diagnosis.has_hang_cause()) return;
  const bool cause_was_known = Remember(cause, now);
  if (!cause_was_known) {
    Log(LogLevel::kWarn, was_stuck ? "cause found" : "job stuck",
        {{"job", change.job_id()},
         {"attempt", change.attempt()},
         {"cause", cause},
         {"why", diagnosis.summary()}});
    return;
  }
  if (was_stuck) return;
  Group& group = groups_[cause];
  if (++group.count == 1) {
    group.ids = absl::StrCat(change.job_id());
    group.why = Printable(diagnosis.summary(), kMaxLoggedSummaryBytes);
  } else if (group.count <= kMaxLoggedIds) {
    absl::StrAppend(&group.ids, " ", change.job_id());
  }
  if (!flush_time_) flush_time_ = now + kCountStuckJobsFor;
}

void StuckLog::Flush() {
  for (auto& [cause, group] : groups_) LogCounted(cause, group);
  flush_time_.reset();
}

bool StuckLog::Remember(const std::string& cause, SteadyTime now) {
  if (groups_.size() == kMaxLoggedCauses && !groups_.contains(cause)) {
    const auto oldest = std::ranges::min_element(
        groups_, {}, [](const auto& entry) { return entry.second.last_seen; });
    LogCounted(oldest->first, oldest->second);
    groups_.erase(oldest);
  }
  const auto [entry, is_new] = groups_.try_emplace(cause);
  const bool known =
      !is_new && now - entry->second.last_seen < kRememberCauseFor;
  entry->second.last_seen = now;
  return known;
}

void StuckLog::LogCounted(const std::string& cause, Group& group) {
  if (group.count == 0) return;
  Log(LogLevel::kWarn, "more jobs stuck",
      {{"count", group.count},
       {"jobs", group.ids},
       {"cause", cause},
       {"why", group.why}});
  group.count = 0;
}

}  // namespace drover
