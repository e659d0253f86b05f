// Works out from /proc what the threads of a process are waiting for, and puts
// that into words, such as "is opening /mnt/a.tif on an nfs4 mount".
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/process/diagnose/inspection_context.h"
#include "server/process/diagnose/thread_report.h"

namespace drover::process {

// Use a new inspector for each diagnosis, because it reads each namespace's
// mounts and sockets, and the job's descriptors, only once.
class Inspector {
 public:
  // `secrets` are masked in the arguments of every process.
  explicit Inspector(const std::vector<pid_t>& job,
                     std::vector<std::string> secrets = {})
      : context_(job), secrets_(std::move(secrets)) {}

  // Inspects those of the threads `tids` that still exist. Returns nullopt if
  // the process has gone.
  std::optional<InspectedProcess> Inspect(pid_t pid,
                                          const std::vector<pid_t>& tids);

  bool IsInJob(pid_t pid) const { return context_.IsInJob(pid); }

 private:
  InspectionContext context_;
  const std::vector<std::string> secrets_;
};

// Returns the thread that does a process's own work: its first, or the one that
// the first waits to join. The process must have a thread.
const InspectedThread& LeadThread(const InspectedProcess& process);

}  // namespace drover::process
