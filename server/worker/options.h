// How a worker is set up.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "client/base/limits.h"
#include "drover/handler.h"
#include "drover/pool.h"
#include "server/model/task_template.h"
#include "server/process/diagnose/diagnosis.h"
#include "server/process/launch/launcher.h"

namespace drover {

// What can change while a worker runs.
struct WorkerConfig {
  // False leaves only handlers and `tasks`.
  bool allow_commands = true;
  // What a command's own `env` is added to. Nothing else is inherited.
  std::map<std::string, std::string> base_env;
  // Named command tasks. None may have a handler's name.
  std::map<std::string, TaskTemplate> tasks;
  std::map<std::string, std::string> labels;
};

struct WorkerOptions {
  // From 1 to kMaxNameBytes of printable UTF-8.
  std::string name = "local";
  // From 0 to kMaxSlots.
  int slots = 1;
  // Unset: the larger of 64 and 4 x slots.
  std::optional<int> max_limbo;
  // From SIGTERM to SIGKILL, and how long a handler has to obey its token.
  std::chrono::milliseconds kill_grace = std::chrono::seconds(5);
  // How long a command's leftover processes may go on while they make progress.
  std::chrono::milliseconds leftover_limit = process::LeftoverLimits().total;
  // How long a drain waits for its goodbye to be acknowledged.
  std::chrono::milliseconds goodbye_wait = std::chrono::seconds(5);
  // How long a report waits for a diagnosis before it goes without.
  std::chrono::milliseconds diagnosis_wait = std::chrono::seconds(1);
  WorkerConfig config;
  // Beside the built-in `noop`, `echo` and `sleep`, whose names are taken.
  Handlers handlers;
  // Null makes a worker of handlers alone: it offers no commands, and
  // `config.tasks` must be empty.
  std::shared_ptr<process::Launcher> launcher;

  // It cannot exit alone, so an order to drain resizes it to 0.
  bool is_masters_own = false;
  // Called once, when a drain has ended, whoever began it. It must not block.
  std::function<void()> on_drained;

  // For tests: what attempts are timed by, and how a handler is examined.
  std::shared_ptr<const pool::Clock> clock;
  std::function<process::Diagnosis(pid_t)> diagnose_thread =
      process::DiagnoseThread;
};

}  // namespace drover
