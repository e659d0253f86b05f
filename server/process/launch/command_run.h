// The server's side of one command: sends it to a helper, and follows it there
// until it has ended.
#pragma once

#include <optional>

#include "server/process/command.h"
#include "server/process/execution.h"
#include "server/process/launch/callbacks.h"
#include "server/process/launch/helper.h"
#include "server/process/launch/leftovers.h"

namespace drover::process {

// Used once, by one thread.
class CommandRun {
 public:
  CommandRun(Helper& helper, const Command& command, Execution& execution,
             const Callbacks& callbacks)
      : helper_(helper),
        command_(command),
        execution_(execution),
        callbacks_(callbacks) {}

  // Runs a valid command on an idle helper, as Launcher::Run describes. Returns
  // nullopt if the helper died before it read the command, so that another may
  // run it.
  std::optional<CommandResult> Start();
  // Does the same for a command that an earlier server has started.
  CommandResult Resume();

 private:
  // Returns 0 or an errno, which is ECANCELED if the command has been stopped.
  int SendRequest();
  // Calls the callbacks until the command has ended or the helper has died.
  void Follow();
  // Waits for a message or, if there are leftovers, for their next check.
  void AwaitNews();
  // Returns false if the output must wait for the spool's file.
  bool DeliverOutput();
  void DeliverProgress();
  CommandResult Result() const;

  Helper& helper_;
  const Command& command_;
  Execution& execution_;
  const Callbacks& callbacks_;
  SpoolSizes delivered_ = {};
  uint32_t progress_count_ = 0;
  bool asked_for_file_ = false;
  std::optional<LeftoverWatch> leftovers_;
};

}  // namespace drover::process
