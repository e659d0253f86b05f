// The interface for C++ handlers: functions that a worker runs as jobs.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace drover {

// One attempt of one job, as its handler sees it. Thread-safe, and valid until
// the handler returns.
class JobContext {
 public:
  virtual int64_t job_id() const = 0;
  // The attempt's number, starting at 1.
  virtual int attempt() const = 0;
  // The task's arguments. They are raw bytes, and need not be UTF-8.
  virtual const std::vector<std::string>& args() const = 0;
  virtual std::string_view payload() const = 0;

  // The job's share of its worker. The GPUs are named as they would be in
  // CUDA_VISIBLE_DEVICES.
  virtual double cpus() const { return 1; }
  virtual std::vector<std::string> gpus() const { return {}; }

  // Triggered by a cancel, a timeout, a kill, a drain or the end of the
  // worker's lease. A handler that does not return within the worker's
  // `kill_grace` after that is reported as STUCK.
  virtual std::stop_token stop_token() const = 0;

  // Signals progress, so that the job is not taken to have stalled. Call it in
  // work that mostly waits, or that computes on other threads. Costs a few
  // nanoseconds.
  virtual void Heartbeat() = 0;

  // Sends a heartbeat with a status for people to read. `fraction` is clamped
  // to [0, 1] and `note` is cut at 1 KiB. Call it as often as you like: only
  // the latest status is sent, about four times a second.
  virtual void ReportProgress(std::optional<double> fraction,
                              std::string_view note) = 0;

 protected:
  ~JobContext() = default;
};

// Runs one attempt and returns the job's result, of at most 1 MiB. An error, an
// exception or a larger result fails the attempt with HANDLER_ERROR. A handler
// is called on many threads at once. A hung call can outlive its worker, so the
// handler must own what it captures.
using Handler = std::function<absl::StatusOr<std::string>(JobContext&)>;

// Maps task names to their handlers.
using Handlers = std::map<std::string, Handler>;

}  // namespace drover
