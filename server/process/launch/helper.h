#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "client/base/descriptor.h"
#include "server/process/command.h"
#include "server/process/execution.h"

namespace drover::process {

// The server's end of one helper process, which exits when this is destroyed.
// For one thread at a time.
class Helper {
 public:
  Helper(pid_t pid, Descriptor socket, uint64_t generation);

  // As Launcher::Run, for a valid command. Nothing, if the helper turns out to
  // have died before it took the command, which another may then run.
  std::optional<CommandResult> Run(const Command& command, Execution& execution,
                                   const Callbacks& callbacks);

  // False once the process is known to be dead.
  bool alive() const { return alive_; }
  // That of the zygote that forked it.
  uint64_t generation() const { return generation_; }

 private:
  class Binding;

  const pid_t pid_;
  const Descriptor socket_;
  const uint64_t generation_;
  bool alive_ = true;
};

// The outcome "cannot run PROGRAM: CAUSE".
CommandResult SpawnError(const Command& command, std::string_view cause);

}  // namespace drover::process
