// A worker runs attempts for one or more masters on a watched pool, and reports
// on them as worker_channel.proto describes. This is the folder's entry point.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/mutex.h"
#include "client/base/time.h"
#include "drover/v1/worker.pb.h"
#include "server/channel/channel.h"
#include "server/model/statistics.h"
#include "server/worker/master_session.h"
#include "server/worker/options.h"

namespace drover {

// Owns the pool of slots, one MasterSession for each master, and the dispatcher
// thread, which runs the event loop and never waits for a job. Thread-safe.
// Only TakeOverCommands, Drain, HandOver and the destructor block.
class Worker {
 public:
  // Starts the worker's threads. INVALID_ARGUMENT names any wrong option.
  static absl::StatusOr<std::unique_ptr<Worker>> Start(WorkerOptions options);

  // Closes the channels, kills commands and triggers handlers' stop tokens.
  // Waits about a second at most for them. An attempt that still hangs is left
  // running, and keeps alive the memory that it needs.
  ~Worker();

  // Takes over the commands that an earlier process has left running, and
  // returns the Hello.instance that it had at each master, by name. Call it
  // before AddMaster, which resumes that master's commands. Once the masters
  // have been added, call KillUnclaimedCommands for the rest.
  std::map<std::string, std::string> TakeOverCommands();
  void KillUnclaimedCommands();

  // Connects to a master, and reconnects with backoff whenever the channel
  // closes. Attempts keep running meanwhile, until the master's lease runs out.
  void AddMaster(std::string name, std::shared_ptr<Endpoint> endpoint);

  // Takes no more work from the master of that name, and says goodbye to it
  // once its attempts have ended or are stuck.
  void RemoveMaster(std::string name);

  // Applies `config` to the attempts that arrive from now on, and tells the
  // masters what the worker now offers. On an error, nothing changes.
  absl::Status Reconfigure(WorkerConfig config);

  // Sets the number of slots. A surplus slot is removed when its attempt ends.
  absl::Status Resize(int slots);

  // Stops taking work, returns unstarted attempts to their masters, and gives
  // running ones `grace` to end. The rest are stopped and left unreported, so
  // their jobs run again. Then the worker says goodbye, and runs nothing more.
  //
  // Drain never waits for a stuck attempt, and takes at most `grace` +
  // `kill_grace` + `goodbye_wait` + 3 s. Returns true if every master
  // acknowledged the goodbye.
  bool Drain(std::chrono::milliseconds grace) {
    return BeginDrain(grace).get();
  }

  // Acts as Drain does, but leaves the commands running for the next process.
  // This process should then end, or execute another program, without
  // destroying the worker.
  void HandOver(std::chrono::milliseconds grace);

  // Records that this process has received a stop signal, and so will drain. A
  // command that dies of SIGTERM then counts as interrupted, not as failed.
  void NoteStopSignal() { shared_->stop_signal.request_stop(); }

  // Ends the grace period of the current drain, or skips that of a future one.
  void CutDrainShort();

  // Describes the slots and limbo, without waiting for any attempt, any master
  // or the dispatcher thread. `watchdog_tick_time` is at most about a second
  // old, unless the watchdog hangs.
  v1::Worker Status() const;
  MasterCount CountMasters() const { return masters_; }

 private:
  Worker(WorkerOptions options, std::shared_ptr<const Handlers> handlers,
         std::shared_ptr<const worker::TaskRegistry> registry);

  // Starts the drain, or shortens its grace period, without waiting for it.
  std::shared_future<bool> BeginDrain(std::chrono::milliseconds grace);

  // These run on the dispatcher thread. Each iteration of Run's loop empties
  // the Mailbox, updates the sessions and sends each master its batch.
  void Run();
  // Makes the registry's tasks, memory and GPUs those of later assignments.
  void UseRegistry(std::shared_ptr<const worker::TaskRegistry> registry);
  // How many slots the attempts of all sessions have or need.
  int Demand() const;
  // If two sessions have reached replicas of the same master, drains one and
  // gives its addresses to the other.
  void MergeReplicas();
  void UpdateSlotShares(pool::TimePoint now);
  // Destroys the sessions whose drain is over. If the whole worker is draining
  // and none is left, completes that drain.
  void RemoveDrainedSessions();
  void HandleWorkerRequest(const v1::Inspection& inspection,
                           const std::function<void(v1::Finding)>& answer);
  // Calls WorkerOptions::restart on another thread, and then `done` on this
  // one.
  void RequestRestart(const std::function<void(const absl::Status&)>& done);
  pool::TimePoint NextDeadline() const;

  const std::shared_ptr<worker::SharedParts> shared_;
  const std::shared_ptr<const Handlers> handlers_;
  const Instant started_ = Instant::Now();
  pool::Pool pool_;
  std::atomic<bool> draining_{false};
  std::atomic<MasterCount> masters_;
  mutable Mutex mutex_;
  // The latest registry, for Status. The loop has its own pointer in context_.
  std::shared_ptr<const worker::TaskRegistry> registry_
      DROVER_GUARDED_BY(mutex_);

  // Only the dispatcher thread uses the members in this group.
  worker::WorkerContext context_;
  // The key is the session's number.
  std::map<size_t, std::unique_ptr<worker::MasterSession>> sessions_;
  // The number of the session that serves each replica set.
  std::map<uint32_t, size_t> replica_sets_;
  // The commands that no session has yet, by master and then by instance.
  std::map<std::string, std::map<std::string, std::vector<worker::TakenOver>>>
      taken_over_;
  size_t masters_added_ = 0;
  std::vector<worker::SlotDemand> demands_;
  enum class Stage { kServing, kDraining, kDrained } stage_ = Stage::kServing;
  bool drain_cut_short_ = false;
  bool all_goodbyes_acknowledged_ = true;
  bool running_ = true;
  std::promise<bool> drain_result_;
  std::future<void> restart_request_;

  const std::shared_future<bool> drained_ = drain_result_.get_future();
  std::thread thread_;
};

}  // namespace drover
