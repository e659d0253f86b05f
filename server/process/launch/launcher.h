// Launcher runs commands as child processes. It is the entry point of this
// library, and the only way in which the worker starts a program.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/mutex.h"
#include "server/process/command.h"
#include "server/process/execution.h"
#include "server/process/launch/callbacks.h"
#include "server/process/launch/takeover.h"
#include "server/process/launch/zygote_keeper.h"

namespace drover::process {

struct LauncherOptions {
  // If set, the file by which a later launcher finds this one's commands; see
  // takeover.h. Its folder should hold nothing else. Create first waits until
  // the helpers of an earlier launcher have killed the commands that are not
  // kept, so that an attempt never overlaps with one from before a restart.
  std::string lock_file;
  // The longest that Create waits for those helpers before it goes on.
  std::chrono::milliseconds lock_wait = std::chrono::seconds(5);
  // How many idle helpers are kept for reuse, each for up to a minute. Set it
  // to at least the number of slots.
  size_t max_idle_helpers = 64;
  // How long a command waits for descriptors, processes or memory before it
  // fails. Without the wait, a brief shortage would fail a whole backlog.
  std::chrono::milliseconds shortage_wait = std::chrono::seconds(10);
};

// Runs each command under a long-lived helper process that holds none of this
// process's descriptors. When this process dies, however it dies, the helpers
// kill the tree of every command that is not kept. Thread-safe.
//
// Helpers are forked from the zygote, which is this same executable started
// again (see zygote_main.h). An executable needs only to link this library. A
// helper costs this process a descriptor, and a command one or two.
//
// Destroying a launcher ends its idle helpers and the zygote. A thread that
// could be abandoned inside Run must therefore hold its own shared_ptr.
class Launcher : public std::enable_shared_from_this<Launcher> {
 public:
  // Starts the zygote, and one thread that replaces it if it dies. Call it at
  // start-up, before opening files that could hang. Other threads may already
  // exist. Commands inherit the limits, umask and working folder that the
  // process has at this call.
  static absl::StatusOr<std::shared_ptr<Launcher>> Create(
      const LauncherOptions& options = {});

  // Runs `command` in a session of its own, with only descriptors 0, 1 and 2,
  // default signal dispositions and no signal blocked. Processes that outlive
  // the main one may go on within the command's `leftover_limit`. Blocks until
  // the whole tree is gone, which for an unkillable process may be never. Every
  // failure is reported in the result, and affects no other command.
  CommandResult Run(const Command& command, Execution& execution,
                    const Callbacks& callbacks = {});

  // Whether Command::keeping has any effect.
  bool keeps_commands() const { return !options_.lock_file.empty(); }
  // Returns the commands that earlier launchers have kept. Call it once, soon
  // after Create.
  std::vector<KeptCommand> TakeOver() const;
  // Acts as Run does, for one of those commands. `command` is used only for its
  // `leftover_limit`, and to describe errors.
  static CommandResult Resume(Helper& helper, const Command& command,
                              Execution& execution, const Callbacks& callbacks);

 private:
  explicit Launcher(const LauncherOptions& options)
      : options_(options), zygote_(options.lock_file) {}

  // Does the work of Run, but does not wait for a shortage to pass.
  CommandResult TryToRun(const Command& command, Execution& execution,
                         const Callbacks& callbacks);
  // Returns nullopt if the process died before it read the command.
  std::optional<CommandResult> RunOn(std::shared_ptr<HelperProcess> process,
                                     const Command& command,
                                     Execution& execution,
                                     const Callbacks& callbacks);
  absl::StatusOr<std::shared_ptr<HelperProcess>> TakeHelper();
  void ReturnHelper(std::shared_ptr<HelperProcess> process);

  const LauncherOptions options_;
  ZygoteKeeper zygote_;
  Mutex mutex_;
  std::vector<std::shared_ptr<HelperProcess>> idle_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::process
