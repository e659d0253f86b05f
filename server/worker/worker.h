// A worker runs attempts for one or more masters on a watched pool, and reports
// on them as worker_channel.proto describes. This is the folder's entry point;
// the work is done by the Dispatcher.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "drover/v1/worker.pb.h"
#include "server/channel/channel.h"
#include "server/model/statistics.h"
#include "server/worker/options.h"

namespace drover {

namespace worker {
class Dispatcher;
}

// A running worker. Thread-safe. Only Drain and the destructor block.
class Worker {
 public:
  // Starts the worker's threads. INVALID_ARGUMENT names an option that is
  // wrong.
  static absl::StatusOr<std::unique_ptr<Worker>> Start(WorkerOptions options);

  // Closes the channels, kills commands and triggers handlers' stop tokens.
  // Waits about a second at most for them. An attempt that still hangs is left
  // running, and keeps alive the memory that it needs.
  ~Worker();

  // Connects to a master, and reconnects with backoff whenever the channel
  // closes. Attempts keep running meanwhile, until the master's lease runs out.
  void AddMaster(std::string name, std::shared_ptr<Endpoint> endpoint);

  // Takes no more work from the master of that name, and says goodbye to it
  // once its attempts have ended or are stuck.
  void RemoveMaster(std::string name);

  // Applies `config` to the attempts that arrive from now on, and tells the
  // masters what the worker now offers. On an error, nothing changes.
  absl::Status Reconfigure(WorkerConfig config);

  // Changes the number of slots. A surplus slot is removed when its attempt
  // ends.
  absl::Status Resize(int slots);

  // Stops taking work, returns unstarted attempts to their masters, and gives
  // running ones `grace` to end. The rest are stopped and left unreported, so
  // their jobs run again. Then the worker says goodbye, and runs nothing more.
  //
  // Drain never waits for a stuck attempt, and takes at most `grace` +
  // `kill_grace` + `goodbye_wait` + 3 s. Returns true if every master
  // acknowledged the goodbye.
  bool Drain(std::chrono::milliseconds grace);

  // Records that this process has received a stop signal, and so will drain. A
  // command that dies of SIGTERM then counts as interrupted, not as failed.
  void NoteStopSignal();

  // Ends the grace period of the current drain, or skips that of a future one.
  void CutDrainShort();

  // Describes the slots and limbo, without waiting for any attempt, any master
  // or the dispatcher thread. `watchdog_tick_time` is at most about a second
  // old, unless the watchdog hangs.
  v1::Worker Status() const;
  MasterCount CountMasters() const;

 private:
  explicit Worker(std::unique_ptr<worker::Dispatcher> dispatcher);

  const std::unique_ptr<worker::Dispatcher> dispatcher_;
};

}  // namespace drover
