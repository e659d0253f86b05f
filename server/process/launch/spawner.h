// Spawner is how a helper starts a command's main process: it clones a child
// that sets up its descriptors, rights, folder and limits, and then calls exec.
#pragma once

#include <sys/types.h>

#include <array>
#include <string>
#include <vector>

#include "server/process/launch/spawn_request.h"

namespace drover::process {

// Starts a command as cheaply as vfork does, but without waiting for the exec,
// so the helper stays in control while a spawn hangs on a dead mount. The
// process must have one thread and no signal handlers, and run one command at a
// time.
class Spawner {
 public:
  Spawner();
  Spawner(const Spawner&) = delete;
  Spawner& operator=(const Spawner&) = delete;
  ~Spawner();

  // Returns the child's pid, or -1 with errno set. The descriptors in `stdio`,
  // all above 2, become the child's 0, 1 and 2. The child shares this process's
  // memory until its exec, so the strings of `command` must not change until
  // the child is reaped.
  pid_t Start(DecodedCommand command, std::array<int, 3> stdio);

  // Returns the step at which the spawn failed, if it did. Call it once the
  // child has been reaped.
  SpawnFailure failure() const;

  struct Plan;

 private:
  // The paths at which to look for a program, and its arguments.
  struct Program {
    void Set(std::vector<std::string> files,
             std::vector<const char*> arguments);

    std::vector<std::string> paths;
    // Both arrays end with a null. `argv` also begins with a spare element.
    std::vector<const char*> path_pointers;
    std::vector<const char*> argv;
  };

  Plan* plan_;  // Null if its memory could not be mapped.
  DecodedCommand command_;
  std::string cgroup_procs_;
  Program bash_;
  Program program_;
};

}  // namespace drover::process
