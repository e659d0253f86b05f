// What a C++ handler is given, and what it gives back.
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
  // From 1.
  virtual int attempt() const = 0;
  // Raw bytes, not always UTF-8.
  virtual const std::vector<std::string>& args() const = 0;
  virtual std::string_view payload() const = 0;

  // Triggered by a cancel, a timeout, a kill, a drain or the end of the
  // worker's lease. A handler that has not returned within the worker's
  // `kill_grace` is STUCK.
  virtual std::stop_token stop_token() const = 0;

  // A sign of progress, for work that waits more than it computes, or that
  // computes on other threads. Costs a few nanoseconds.
  virtual void Heartbeat() = 0;

  // A heartbeat that people can read. `fraction` is clamped to [0, 1] and
  // `note` is cut at 1 KiB. Call it as often as you like: the
  // latest is sent, about four times a second.
  virtual void ReportProgress(std::optional<double> fraction,
                              std::string_view note) = 0;

 protected:
  ~JobContext() = default;
};

// Returns the job's result, of at most 1 MiB. An error, an exception
// or a larger result fails the attempt with HANDLER_ERROR. It is called on many
// threads at once, and a hung call outlives its worker, so it must own what it
// captures.
using Handler = std::function<absl::StatusOr<std::string>(JobContext&)>;

// By the names of their tasks.
using Handlers = std::map<std::string, Handler>;

}  // namespace drover
