// What the inspections of one diagnosis have in common: which processes are the
// job's, and the mounts, sockets and descriptors, each of which is read only
// once.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/process/diagnose/mounts.h"
#include "server/process/diagnose/owners.h"
#include "server/process/diagnose/peers.h"

namespace drover::process {

class InspectionContext {
 public:
  explicit InspectionContext(const std::vector<pid_t>& job)
      : job_(job.begin(), job.end()) {}

  bool IsInJob(pid_t pid) const { return job_.contains(pid); }

  // In these, `folder` is a thread's folder in /proc.
  const MountTable& Mounts(const std::string& folder);
  // A shared table that lacks the socket `inode` is read again. Pass 0 to get a
  // fresh table without naming a socket.
  const PeerTable& Peers(const std::string& folder, uint64_t inode);

  // Returns the descriptors whose link in /proc reads `link`, or only those of
  // the job.
  std::vector<OpenDescriptor> Owners(const std::string& link);
  std::vector<OpenDescriptor> OwnersInJob(const std::string& link);

  // What is read of the whole machine is shared with other diagnoses, so that
  // many jobs that get stuck together do not each read it. What was read
  // since recently() will do. If it lacks the thing that is looked for, the
  // caller asks for what was read since just_now().
  std::chrono::steady_clock::time_point recently() const { return recently_; }
  std::chrono::steady_clock::time_point just_now() const { return just_now_; }

  // Whether this diagnosis may pause once more for 1 ms, to tell a busy thread
  // from one that was caught between two waits.
  bool MayPause() { return pauses_left_-- > 0; }

 private:
  const std::set<pid_t> job_;
  const std::chrono::steady_clock::time_point just_now_ =
      std::chrono::steady_clock::now() - std::chrono::milliseconds(50);
  const std::chrono::steady_clock::time_point recently_ =
      just_now_ - std::chrono::seconds(1);
  // Both caches are keyed by the text of the namespace's link in /proc.
  std::map<std::string, MountTable> mounts_;
  std::map<std::string, std::shared_ptr<const PeerTable>> peers_;
  std::optional<std::multimap<std::string, OpenDescriptor>> job_descriptors_;
  int pauses_left_ = 10;
};

// Whether this program can see into process `pid` only by the capabilities that
// setcap gave it. A job lacks those, so its diagnosis must not reveal what that
// process is doing.
bool IsHiddenFromJobs(pid_t pid);

}  // namespace drover::process
