// Who waits for whom, among a job's threads and the other processes that they
// wait for.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/process/diagnose/inspector.h"

namespace drover::process {

// Inspects a job's processes at once, and any other process or thread when a
// wait first leads to it. The pointers that it returns stay valid.
class WaitGraph {
 public:
  // `pids` are the job's processes, with parents before their children. For a
  // handler, `handler_thread` is its thread in this process, and comes first.
  // `secrets` are masked in command lines.
  WaitGraph(const std::vector<pid_t>& pids, std::optional<pid_t> handler_thread,
            std::vector<std::string> secrets = {});

  // In the order given above, without the processes that have gone.
  const std::vector<InspectedProcess*>& job() const { return job_; }

  // Returns null if the process has gone, or if too many outside the job have
  // been inspected already.
  InspectedProcess* FindProcess(pid_t pid);

  // Returns the threads that `awaited` stands for, as far as they can be seen.
  std::vector<InspectedThread*> Resolve(const Awaited& awaited);

  // Returns the shortest chain of waits from `from` to `to`, with both ends, or
  // nothing. If they are the same thread, the chain is a cycle.
  std::vector<InspectedThread*> FindPath(InspectedThread* from,
                                         const InspectedThread* to);

  // Whether `thread` is in a cycle of waits that nothing outside can break:
  // each thread that its waits lead to can be woken only by another of them.
  bool IsDeadlocked(InspectedThread* thread);

 private:
  void AddToJob(pid_t pid, const std::vector<pid_t>& tids);

  Inspector inspector_;
  std::map<pid_t, InspectedProcess> processes_;
  std::vector<InspectedProcess*> job_;
  size_t other_processes_ = 0;
  // Threads that were left out of their process's inspection, such as one that
  // holds a handler's mutex. The key is the thread's id.
  std::map<pid_t, InspectedThread> other_threads_;
};

}  // namespace drover::process
