#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/mutex.h"
#include "server/process/command.h"
#include "server/process/execution.h"

namespace drover::process {

class Helper;
class ZygoteKeeper;

struct LauncherOptions {
  // If set, a file (created if missing) that this launcher's helpers hold a
  // lock on. Create first waits until the helpers of an earlier launcher with
  // the same file have killed their trees, so that attempts never overlap.
  std::string lock_file;
  // After this long, Create stops waiting for them and goes on.
  std::chrono::milliseconds lock_wait = std::chrono::seconds(5);
  // Helpers kept for reuse. Set it to at least the number of slots.
  size_t max_idle_helpers = 64;
  // How long a command waits for descriptors, processes or memory before it
  // fails. Without that, a moment's shortage would fail a whole backlog.
  std::chrono::milliseconds shortage_wait = std::chrono::seconds(10);
};

// Runs commands, each under a long-lived helper process that holds none of
// this process's descriptors. When this process dies, however it dies, the
// helpers kill every command's tree. Thread-safe.
//
// Helpers are forked from a zygote: this same executable, started again and
// taken over before main(). Linking this library into the executable is all
// that needs. A running command costs this process three descriptors, and an
// idle helper one.
class Launcher {
 public:
  // Starts the zygote, and one thread that replaces it if it dies. Call it at
  // start-up, before opening files that could hang; threads may already exist.
  // Commands inherit the limits, umask and working folder of this moment.
  static absl::StatusOr<std::shared_ptr<Launcher>> Create(
      const LauncherOptions& options = {});

  // Ends the idle helpers and the zygote. No Run may be in progress, so a
  // thread that could be abandoned inside Run holds its own shared_ptr.
  ~Launcher();

  // Runs `command` in a session of its own, with only descriptors 0, 1 and 2,
  // default signal dispositions and no signal blocked. What its main process
  // leaves behind may go on within the command's `leftover_limits`. Blocks
  // until the whole tree is really gone, which for an unkillable process may be
  // never. Every failure is an CommandResult, and affects no other command.
  CommandResult Run(const Command& command, Execution& execution,
                    const Callbacks& callbacks = {});

 private:
  Launcher(const LauncherOptions& options,
           std::unique_ptr<ZygoteKeeper> zygote);

  CommandResult TryToRun(const Command& command, Execution& execution,
                         const Callbacks& callbacks);
  absl::StatusOr<std::unique_ptr<Helper>> TakeHelper();
  void ReturnHelper(std::unique_ptr<Helper> helper);

  const size_t max_idle_helpers_;
  const std::chrono::milliseconds shortage_wait_;
  const std::unique_ptr<ZygoteKeeper> zygote_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Helper>> idle_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::process
