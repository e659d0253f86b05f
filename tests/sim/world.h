// What is really so in a simulation, whatever the master believes.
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
[[noreturn, gnu::cold]] void Complain(const Parts&... complaint) {
  std::ostringstream message;
  (message << ... << complaint);
  throw std::runtime_error(message.str());
}

// Ends the simulation, by an exception, unless a rule holds.
template <typename... Parts>
void Require(bool holds, const Parts&... complaint) {
  if (!holds) Complain(complaint...);
}

// Gives the same numbers with every standard library.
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

// A resource and a worker's name, or "" for every worker.
using Scope = std::pair<std::string, std::string>;

// How often each noteworthy thing has happened, by name.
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
  };

  bool IsDead(const std::string& resource, const std::string& worker) const {
    return dead.contains({resource, ""}) || dead.contains({resource, worker});
  }

  Random random;
  Duration now{0};
  // How far the wall clock has been set.
  Duration clock_error{0};
  // Nothing hangs or fails any more.
  bool healed = false;
  std::set<Scope> dead;
  std::map<JobId, Job> jobs;
  // The latest that have reached any worker.
  std::deque<Ticket> tickets;
};

// What an attempt returns, so that a result can be traced to it.
inline std::string Signature(JobId job, int32_t attempt) {
  return std::to_string(job.value()) + "/" + std::to_string(attempt) + ";";
}

}  // namespace drover::sim
