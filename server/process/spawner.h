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
  pid_t Start(DecodedCommand command, std::array<int, 3> stdio);

  // Once the child is reaped, notes in `ending` the step at which it failed.
  void ReportFailure(Ending& ending) const;

  struct Plan;

 private:
  Plan* plan_;  // Null if it could not be mapped.
  DecodedCommand command_;
  std::vector<std::string> candidates_;
  std::vector<const char*> candidate_pointers_;
};

}  // namespace drover::process
