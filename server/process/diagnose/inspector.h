// Works out from /proc what the threads of a process are waiting for, and puts
// that into words, such as "is opening /mnt/a.tif on an nfs4 mount".
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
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
#include "server/process/diagnose/thread_report.h"

namespace drover::process {

// A longer path is cut.
inline constexpr size_t kMaxDiagnosedPathBytes = 512;

// Use a new inspector for each diagnosis, because it reads each namespace's
// mounts and sockets, and the job's descriptors, only once.
class Inspector {
 public:
  explicit Inspector(const std::vector<pid_t>& job)
      : job_(job.begin(), job.end()) {}

  // Inspects those of the threads `tids` that still exist. Returns nullopt if
  // the process has gone.
  std::optional<InspectedProcess> Inspect(pid_t pid,
                                          const std::vector<pid_t>& tids);

  bool IsInJob(pid_t pid) const { return job_.contains(pid); }

 private:
  friend class ThreadInspection;

  // In these, `folder` is a thread's folder in /proc.
  const MountTable& Mounts(const std::string& folder);
  // The table has the socket `inode` if there is one. That may be 0.
  const PeerTable& Peers(const std::string& folder, uint64_t inode);

  // Returns the descriptors whose link in /proc reads `link`, or only those of
  // the job.
  std::vector<OpenDescriptor> Owners(const std::string& link);
  std::vector<OpenDescriptor> OwnersInJob(const std::string& link);

  const std::set<pid_t> job_;
  // What is read of the whole machine is shared with other diagnoses, so that
  // many jobs that get stuck together do not each read it. What was read
  // recently will do, unless it lacks the thing that is looked for.
  const std::chrono::steady_clock::time_point just_now_ =
      std::chrono::steady_clock::now() - std::chrono::milliseconds(50);
  const std::chrono::steady_clock::time_point recently_ =
      just_now_ - std::chrono::seconds(1);
  // Both caches are keyed by the text of the namespace's link in /proc.
  std::map<std::string, MountTable> mounts_;
  std::map<std::string, std::shared_ptr<const PeerTable>> peers_;
  std::optional<std::multimap<std::string, OpenDescriptor>> job_descriptors_;
  // How many more times this diagnosis may pause for 1 ms to tell a busy thread
  // from one that was caught between two waits.
  int pauses_left_ = 10;
};

// Returns the thread that does a process's own work: its first, or the one that
// the first waits to join. The process must have a thread.
const InspectedThread& LeadThread(const InspectedProcess& process);

// Returns how often a thread has gone to sleep.
uint64_t CountSleeps(pid_t pid, pid_t tid);

// Returns "gzip (pid 77)".
std::string NameWithPid(pid_t pid);

}  // namespace drover::process
