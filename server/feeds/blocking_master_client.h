// What feeds ask of the master, as calls that wait for their answers.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/master/master.h"

namespace drover::feeds {

// Thread-safe. The master must not have been stopped. After an error a write
// may or may not have been committed, and only Read tells which.
class BlockingMasterClient {
 public:
  explicit BlockingMasterClient(Master& master) : master_(master) {}

  absl::StatusOr<std::vector<SavedState>> Read(const std::string& prefix) const;
  absl::Status Write(std::vector<SavedStateWrite> saved_states) const;
  // Labels the jobs as the feed's, and commits them with the memos.
  absl::StatusOr<v1::ScheduleResponse> Submit(
      const std::string& feed, v1::ScheduleRequest request,
      std::vector<SavedStateWrite> saved_states) const;

  absl::Status Cancel(std::span<const JobId> ids) const;

  // Leaves out jobs that have been removed.
  absl::StatusOr<std::map<JobId, v1::Job::State>> StatesOf(
      std::span<const JobId> ids) const;
  absl::StatusOr<v1::Job> Get(JobId id) const;
  // Why a job failed, with the end of what it wrote, for a person to read. It
  // is the same whenever it is asked for.
  absl::StatusOr<std::string> ErrorText(JobId id) const;

 private:
  absl::Status AddStates(std::span<const JobId> ids,
                         std::map<JobId, v1::Job::State>& states) const;

  Master& master_;
};

}  // namespace drover::feeds
