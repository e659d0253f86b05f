// Gives commands cgroups (v2) of their own, in which the kernel enforces their
// memory limits. They are made inside a cgroup that has been delegated to this
// process, such as that of a systemd unit:
//
//   droverd.service/server     this process, its helpers, and jobs with no
//   limit droverd.service/job-NAME   one attempt that has a limit
//
// packaging/systemd relies on there being no deeper level with controllers.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "client/base/mutex.h"

namespace drover::process {

struct JobCgroup {
  std::string folder;
  // False if the kernel does not account for swap, and so cannot limit it.
  bool limits_swap = false;
};

// What has happened in a job's cgroup.
struct CgroupOutcome {
  // The kernel has killed a process for want of memory.
  bool killed = false;
  // The job's own limit was the cause, and not one of an ancestor.
  bool reached_limit = false;
};

// Thread-safe. Its methods may wait for the kernel, but not for any job.
class JobCgroups {
 public:
  // Moves this process and its descendants into `server`, and enables the
  // memory controller. Returns NOT_FOUND if no cgroup is delegated, or another
  // error if one is but cannot be used.
  static absl::StatusOr<std::shared_ptr<JobCgroups>> Claim();

  // Makes a cgroup, or finds the one that an earlier process made under that
  // name, and sets its limit.
  absl::StatusOr<JobCgroup> Open(const std::string& name, int64_t limit_bytes);

  // Removes a cgroup, now if it is empty, or else in a later RemoveUnused.
  CgroupOutcome Close(const JobCgroup& cgroup);

  // Removes the empty cgroups that are closed, and those of an earlier process
  // that have not been opened within 30 s.
  void RemoveUnused();

 private:
  using Clock = std::chrono::steady_clock;

  JobCgroups(std::string root, Descriptor lock);

  const std::string root_;
  const Descriptor lock_;
  Mutex mutex_;
  // The folders that no attempt has open, and when each may be removed.
  std::map<std::string, Clock::time_point> unused_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::process
