// The server's side of a helper process: sends it a command, and relays the
// command's output and result. helper_main.h is the other side.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "client/base/descriptor.h"
#include "server/process/command.h"
#include "server/process/execution.h"

namespace drover::process {

// A connection to one helper process, which exits when this object is
// destroyed. One thread at a time may use it.
class Helper {
 public:
  Helper(pid_t pid, Descriptor socket, uint64_t generation)
      : pid_(pid), socket_(std::move(socket)), generation_(generation) {}

  // Runs a valid command as Launcher::Run describes. Returns nullopt if the
  // helper died before it read the command, so another helper may run it.
  std::optional<CommandResult> Run(const Command& command, Execution& execution,
                                   const Callbacks& callbacks);

  // False once the process is known to be dead.
  bool alive() const { return alive_; }
  // The value of ZygoteKeeper::generation() for the zygote that forked it.
  uint64_t generation() const { return generation_; }

 private:
  const pid_t pid_;
  const Descriptor socket_;
  const uint64_t generation_;
  bool alive_ = true;
};

}  // namespace drover::process
