// Decides whether droverd may restart in place, and starts the new program.
// program.cc does what comes between: it hands over the worker's commands and
// stops the master.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "client/base/host_port.h"
#include "server/config/flags.h"
#include "server/daemon/program_start.h"

namespace drover {

// Thread-safe.
class Restarter {
 public:
  enum class Port { kGrpc, kMetrics };

  // `fixed` is what the process runs with. `on_accepted` is called when a
  // request has been accepted, and must not block.
  Restarter(ProgramStart start, Flags flags, FixedSettings fixed,
            std::function<void()> on_accepted)
      : start_(std::move(start)),
        flags_(std::move(flags)),
        fixed_(std::move(fixed)),
        on_accepted_(std::move(on_accepted)) {}

  // Has the program on disk check the configuration, which may take 10 seconds,
  // and accepts the request if it passes. A refusal is logged, and is
  // FAILED_PRECONDITION with the reason.
  absl::Status Request();
  bool accepted() const { return accepted_; }
  // Refuses later requests, because the process is stopping.
  void Close() { closed_ = true; }

  // Whether this process has come from a restart.
  bool has_restarted() const;
  // Returns the address to listen on. Port 0 becomes the port from before the
  // restart, if that is still free, so that clients find the new process.
  HostPort AddressFor(Port port, HostPort configured) const;
  void NoteBound(Port port, uint16_t number) {
    bound_[static_cast<size_t>(port)] = number;
  }

  [[noreturn]] void Exec() const;

 private:
  absl::Status Check() const;
  absl::Status CheckKeepsItsJobs() const;
  ProgramStart::Notes PortNotes() const;

  const ProgramStart start_;
  const Flags flags_;
  const FixedSettings fixed_;
  const std::function<void()> on_accepted_;
  std::atomic<bool> accepted_ = false;
  std::atomic<bool> closed_ = false;
  std::array<std::atomic<uint16_t>, 2> bound_ = {};
};

// The new program's side of Restarter::Request. Returns whether this process
// was started for that check.
bool IsRestartCheck(const ProgramStart& start);
// Checks the files and ports that a start needs, which a plain --check does
// not, and returns the answer to print.
absl::StatusOr<std::string> AnswerRestartCheck(const ProgramStart& start,
                                               const Settings& settings);

}  // namespace drover
