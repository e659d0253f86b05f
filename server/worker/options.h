// The settings of a Worker.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/base/limits.h"
#include "drover/handler.h"
#include "drover/pool.h"
#include "server/model/task_template.h"
#include "server/process/diagnose/diagnosis.h"
#include "server/process/launch/launcher.h"
#include "server/worker/job_rights.h"

namespace drover {

// The settings that can change while a worker runs; see Worker::Reconfigure.
struct WorkerConfig {
  // If false, the worker runs only handlers and `tasks`.
  bool allow_commands = true;
  // The environment that a command's own `env` is added to. Commands inherit
  // nothing from the worker's environment.
  std::map<std::string, std::string> base_env;
  // Named tasks that run a command. None may have the name of a handler.
  std::map<std::string, TaskTemplate> tasks;
  std::map<std::string, std::string> labels;
  // The memory that jobs may reserve between them.
  int64_t memory_bytes = 0;
  // The GPUs that jobs may reserve, as CUDA_VISIBLE_DEVICES names them.
  std::vector<std::string> gpus;
  JobRights rights;
};

struct WorkerOptions {
  // From 1 to kMaxNameBytes of printable UTF-8.
  std::string name = "local";
  // From 0 to kMaxSlots.
  int slots = 1;
  // The most stuck threads that may be detached from their slots. The default
  // is the larger of 64 and 4 x slots.
  std::optional<int> max_limbo;
  // The time from SIGTERM to SIGKILL, and the time that a handler has to return
  // after its stop token is triggered.
  std::chrono::milliseconds kill_grace = std::chrono::seconds(5);
  // How long processes that a command leaves behind may run on, provided that
  // they make progress.
  std::chrono::milliseconds leftover_limit = process::kDefaultLeftoverLimit;
  // How long commands wait for a new process if this one goes. It applies to a
  // master that gives no lease, and needs a launcher that keeps commands.
  std::chrono::milliseconds wait_for_takeover{0};
  // How long a drain waits for its goodbye to be acknowledged.
  std::chrono::milliseconds goodbye_wait = std::chrono::seconds(5);
  // How long to wait for a diagnosis before reporting a partial one.
  std::chrono::milliseconds diagnosis_wait = std::chrono::seconds(1);
  WorkerConfig config;
  // Handlers to add to the built-in `noop`, `echo` and `sleep`, whose names
  // cannot be reused.
  Handlers handlers;
  // Starts commands. If it is null, the worker runs only handlers, and
  // `config.tasks` must be empty.
  std::shared_ptr<process::Launcher> launcher;

  // The worker is part of a master's process and cannot exit by itself, so a
  // request to drain resizes it to 0 instead.
  bool is_built_in = false;
  // Where commands reach their master, as DROVER_JOB_SERVER. If it is empty,
  // that is the name that was given to Worker::AddMaster.
  std::string server_address;
  // Called once, when a drain has ended, whoever started it. It must not block.
  std::function<void()> on_drained;
  // Called when a master asks for a restart, on a thread of its own, so it may
  // block. It arranges the restart, or returns why not. The worker's destructor
  // waits for it and sends the answer. If it is empty, restarts are refused.
  std::function<absl::Status()> restart;

  // Tests replace the clock that times attempts, and the diagnosis of handlers.
  std::shared_ptr<const pool::Clock> clock;
  std::function<process::Diagnosis(pid_t, const process::DiagnosisAids&)>
      diagnose_thread = process::DiagnoseThread;
};

}  // namespace drover
