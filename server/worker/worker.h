// A worker runs its masters' attempts on a watched pool, and reports on them as
// worker_channel.proto describes.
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

// Thread-safe. Only Drain and the destructor wait.
class Worker {
 public:
  // INVALID_ARGUMENT names the option that is wrong.
  static absl::StatusOr<std::unique_ptr<Worker>> Start(WorkerOptions options);

  // Closes the channels, kills commands and triggers handlers' stop tokens.
  // Waits about a second at most for them; what still hangs is left behind
  // with all the memory that it needs.
  ~Worker();

  // Connects, and connects again with a growing pause whenever the channel
  // closes. Attempts go on meanwhile, for as long as the master's lease.
  void AddMaster(std::string name, std::shared_ptr<Endpoint> endpoint);

  // Takes no more from the master of that name, and says goodbye to it when its
  // attempts have ended or are stuck.
  void RemoveMaster(std::string name);

  // Applies to attempts that arrive from now on, and announces the new offer.
  // After an error the old configuration stays.
  absl::Status Reconfigure(WorkerConfig config);

  // A surplus slot goes when its attempt ends.
  absl::Status Resize(int slots);

  // Returns what has not started and takes no more; gives running attempts
  // `grace` to end; stops the rest, which are left unreported and so run again;
  // then says goodbye. It never waits for a stuck attempt, and returns within
  // `grace` + `kill_grace` + `goodbye_wait` + 3 s. True if every master
  // acknowledged the goodbye. The worker runs nothing afterwards.
  bool Drain(std::chrono::milliseconds grace);

  // Says that this process has been signalled to stop, and so will drain. A
  // command that dies of the same signal then counts as interrupted.
  void NoteStopSignal();

  // Ends the grace of the drain that is under way, or of the one to come.
  void CutDrainShort();

  // Waits for no attempt, master or loop. `watchdog_tick_time` is about a
  // second old at most, unless the watchdog is wedged.
  v1::Worker Status() const;
  MasterCount CountMasters() const;

 private:
  explicit Worker(std::unique_ptr<worker::Dispatcher> dispatcher);

  const std::unique_ptr<worker::Dispatcher> dispatcher_;
};

}  // namespace drover
