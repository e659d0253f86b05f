#pragma once

#include <sys/types.h>

#include <array>
#include <string>
#include <vector>

#include "server/process/protocol.h"

namespace drover::process {

// Starts commands as cheaply as vfork, but without waiting for the exec: a
// helper stays in control while a spawn hangs on a dead mount. For a process
// with one thread, no signal handlers and one command at a time.
class Spawner {
 public:
  Spawner();
  Spawner(const Spawner&) = delete;
  Spawner& operator=(const Spawner&) = delete;
  ~Spawner();

  // Returns the child, or -1 and errno. `stdio`, all above 2, become its
  // descriptors 0, 1 and 2. The child shares this process's memory until its
  // exec, so what `command` points to must not change until it is reaped.
  // `request` is the kRun that the command came with.
  pid_t Start(DecodedCommand command, const Message& request,
              std::array<int, 3> stdio);

  // Once the child is reaped, notes in `exit_report` the step at which it
  // failed.
  void ReportFailure(ExitReport& exit_report) const;

  struct Plan;

 private:
  // The files at which a program may be, and what to run it with.
  struct Program {
    void Set(std::vector<std::string> files,
             std::vector<const char*> arguments);

    std::vector<std::string> paths;
    // Both end with a null. The second begins with a spare place.
    std::vector<const char*> path_pointers;
    std::vector<const char*> argv;
  };

  Plan* plan_;  // Null if it could not be mapped.
  DecodedCommand command_;
  Program bash_;
  Program program_;
};

}  // namespace drover::process
