// When the master must next look at each attempt that it watches itself.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>

#include "client/base/time.h"
#include "server/model/ids.h"

namespace drover {

class AttemptTimers {
 public:
  // What the master has seen of an attempt.
  struct Times {
    SteadyTime started;
    SteadyTime last_progress;
    std::optional<SteadyTime> told_to_stop;
  };

  // An attempt that is already there keeps its times.
  Times& Add(JobId job, const Times& times) {
    return entries_.try_emplace(job, times).first->second.times;
  }

  // Null if the job is not there.
  Times* Find(JobId job) {
    const auto entry = entries_.find(job);
    return entry == entries_.end() ? nullptr : &entry->second.times;
  }

  void Remove(JobId job) {
    if (const auto entry = entries_.extract(job))
      by_due_.erase({entry.mapped().due, job});
  }

  // SteadyTime::max() means never.
  void SetDue(JobId job, SteadyTime due) {
    by_due_.erase({std::exchange(entries_.at(job).due, due), job});
    if (due != SteadyTime::max()) by_due_.emplace(due, job);
  }

  std::optional<SteadyTime> next_due() const {
    if (by_due_.empty()) return std::nullopt;
    return by_due_.begin()->first;
  }

  // The job stays, and is not due again until SetDue says so.
  std::optional<JobId> TakeDue(SteadyTime now) {
    if (by_due_.empty() || by_due_.begin()->first > now) return std::nullopt;
    return by_due_.extract(by_due_.begin()).value().second;
  }

 private:
  struct Entry {
    Times times;
    SteadyTime due = SteadyTime::max();
  };

  std::map<JobId, Entry> entries_;
  std::set<std::pair<SteadyTime, JobId>> by_due_;
};

}  // namespace drover
