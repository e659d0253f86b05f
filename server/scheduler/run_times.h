// Learns how long the successful attempts of each kind of job take, and stores
// that.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "server/model/record.pb.h"
#include "server/scheduler/current_step.h"
#include "server/scheduler/ready_queues.h"

namespace drover {

// The figures that follow from a kind's recent run times.
class RunTimeSummary {
 public:
  // There must be at least one run time.
  explicit RunTimeSummary(std::vector<Duration> run_times);

  Duration median() const { return sorted_[sorted_.size() / 2]; }
  Duration mean() const { return mean_; }
  // An attempt that has run this long is *overdue*: far slower than is usual
  // for its kind.
  Duration overdue_after() const;
  // The median of what was left of the runs that got as far as `elapsed`, or
  // nothing if none did.
  std::optional<Duration> TimeLeft(Duration elapsed) const;

 private:
  std::vector<Duration> sorted_;
  Duration mean_{0};
};

class RunTimes {
 public:
  explicit RunTimes(CurrentStep& step) : step_(step) {}

  void Restore(const record::RunTimes& record);
  // Call this for each successful attempt, with the name of its kind.
  void Learn(const std::string& name, Duration run_time);

  // Calls Save about once a second, and at once for a kind that is new.
  std::set<std::string> SaveIfDue();
  // Adds what has been learned since the last call to the step's commit.
  // Returns the kinds whose `overdue_after` is new, or has changed notably
  // since it was last returned.
  std::set<std::string> Save();

  // Returns null until the kind has run often enough. The result is valid until
  // the next call of a method that is not const.
  const RunTimeSummary* Find(const std::string& name) const;
  // How long a job of this class may run before it is STUCK, or 0 for ever.
  Duration StuckAfter(const ClassQueue& class_queue) const;

 private:
  struct Kind {
    // Once this is full, each new run time replaces the one at `oldest`.
    std::vector<Duration> recent;
    size_t oldest = 0;
    bool unsaved = false;
    // The kind's key in `by_age_`.
    WallTime saved_at;
    Duration announced_overdue_after{0};
    // It is worked out when it is first needed after a change.
    mutable std::optional<RunTimeSummary> summary;
  };
  using Kinds = std::map<std::string, Kind>;

  void AddToCommit(const std::string& name, Kind& kind);

  CurrentStep& step_;
  Kinds kinds_;
  // The kind that was learned last, which saves most lookups, or null.
  Kinds::value_type* latest_ = nullptr;
  // Beyond kMaxLearnedKinds, the first of these is forgotten.
  std::set<std::pair<WallTime, std::string>> by_age_;
  std::vector<Kinds::value_type*> unsaved_;
  SteadyTime next_save_;
};

}  // namespace drover
