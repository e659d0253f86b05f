// Logs stuck jobs by cause, so that a thousand jobs on one dead mount make a
// few lines. The first job of a cause is logged at once, as "job stuck". Later
// ones are counted, and logged together within a minute as "more jobs stuck".
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "client/base/time.h"
#include "server/model/record.pb.h"

namespace drover {

// It remembers the 1,000 latest causes, each for an hour after its last job.
// Jobs with no cause are grouped by the program that hangs. Not thread-safe.
class StuckLog {
 public:
  // `change` has a diagnosis.
  void Add(const record::Change& change, SteadyTime now);

  // When Flush should be called, if any job has yet to be logged.
  std::optional<SteadyTime> flush_time() const { return flush_time_; }
  // Logs the jobs that have been counted.
  void Flush();

 private:
  struct Group {
    SteadyTime last_seen;
    // The jobs that have yet to be logged: their number, the first 10 ids, and
    // the summary of the first.
    int64_t count = 0;
    std::string ids;
    std::string why;
  };

  // Marks the cause as seen, and returns whether it was known.
  bool Remember(const std::string& cause, SteadyTime now);
  static void LogCounted(const std::string& cause, Group& group);

  std::map<std::string, Group> groups_;
  std::optional<SteadyTime> flush_time_;
};

}  // namespace drover
