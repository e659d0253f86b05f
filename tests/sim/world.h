// The true state of a simulation, which the master may not know, and the
// helpers that all its parts use.
#pragma once

#include <cstdint>
#include <deque>
#include <iterator>
#include <map>
#include <random>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "client/base/time.h"
#include "server/model/ids.h"
#include "server/scheduler/step.h"

namespace drover::sim {

inline constexpr Duration kLease = std::chrono::seconds(10);

template <typename... Parts>
[[noreturn, gnu::cold]] void FailRule(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

// Throws, which ends the simulation, unless `holds` is true.
template <typename... Parts>
void Require(bool holds, const Parts&... parts) {
  if (!holds) FailRule(parts...);
}

// A seeded source of random numbers. It avoids the standard distributions, so
// that a seed gives the same run with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  int Between(int least, int most) {
    return least + static_cast<int>(engine_() % (most - least + 1));
  }
  bool Percent(int chance) { return Between(1, 100) <= chance; }
  Duration Millis(int least, int most) {
    return std::chrono::milliseconds(Between(least, most));
  }
  template <typename Range>
  auto& Pick(Range& range) {
    const int size = static_cast<int>(std::size(range));
    return *std::next(std::begin(range), Between(0, size - 1));
  }

 private:
  std::mt19937_64 engine_;
};

// Where a resource is down: its name, and a worker's name or "" for all
// workers.
using Scope = std::pair<std::string, std::string>;

// Counts how often each situation that the test must reach has come up, by
// name.
using Coverage = std::map<std::string, int64_t>;

struct World {
  struct Job {
    std::vector<std::string> resources;
    bool at_most_once = false;
    bool has_input = false;
    int reschedules = 0;
    // The numbers of the attempts that really began.
    std::set<int32_t> attempts;
    bool running = false;
    // The job hangs while this is dead, though its spec does not say so. A
    // worker can tell that from its arguments only if it `names_cause`.
    std::string cause;
    bool names_cause = true;
    // Each attempt shows no progress for this long, and then goes on.
    Duration quiet_for{0};
  };

  bool IsDead(const std::string& resource, const std::string& worker) const {
    return dead.contains({resource, ""}) || dead.contains({resource, worker});
  }

  Random random;
  Duration now{0};
  // How far the wall clock has been set away from the true time.
  Duration clock_error{0};
  // Once this is set, no more faults are injected.
  bool healed = false;
  // An attempt that has met a dead cause never goes on.
  bool hangs_are_final = false;
  // Jobs have sizes, and wait for each other.
  bool has_sizes = false;
  std::set<Scope> dead;
  std::map<JobId, Job> jobs;
  // The latest tickets that any worker has received.
  std::deque<Ticket> tickets;
};

// Returns the payload of an attempt's result, which identifies that attempt.
inline std::string Signature(JobId job, int32_t attempt) {
  return std::to_string(job.value()) + "/" + std::to_string(attempt) + ";";
}

}  // namespace drover::sim
