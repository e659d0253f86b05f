// Blocking wrappers for the master's asynchronous calls, for use by feeds.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/master/master.h"

namespace drover::feeds {

// Thread-safe. It must not be used after the master has stopped. A write that
// fails may still have been committed, so call Read to find out.
class BlockingMasterClient {
 public:
  explicit BlockingMasterClient(Master& master) : master_(master) {}

  absl::StatusOr<std::vector<SavedState>> Read(
      const std::string& key_prefix) const;
  // A long list takes several commits.
  absl::Status Write(std::vector<SavedStateWrite> saved_states) const;
  // Schedules jobs with the feed's label, in one commit with the saved states.
  absl::StatusOr<v1::ScheduleResponse> Submit(
      const std::string& feed, v1::ScheduleRequest request,
      std::vector<SavedStateWrite> saved_states) const;

  absl::Status Cancel(std::span<const JobId> ids) const;

  // Returns the jobs' current states, leaving out jobs that have been removed.
  absl::StatusOr<std::map<JobId, v1::Job::State>> StatesOf(
      std::span<const JobId> ids) const;
  absl::StatusOr<v1::Job> Get(JobId id) const;
  // Describes why a job failed, with the end of its output, for a person to
  // read. Repeated calls return the same text, which FileMover relies on.
  absl::StatusOr<std::string> ErrorText(JobId id) const;

 private:
  Master& master_;
};

}  // namespace drover::feeds
