// The Dispatcher is a worker's event loop. It owns the dispatcher thread, the
// pool of slots, and one MasterSession for each master.
#pragma once

#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "client/base/mutex.h"
#include "server/model/statistics.h"
#include "server/worker/master_session.h"

namespace drover::worker {

// Each iteration of the loop empties the Mailbox, updates the sessions and
// sends each master its batch. The loop never waits for a job. The public
// methods are documented on Worker, which validates their arguments. Any thread
// may call them.
class Dispatcher {
 public:
  Dispatcher(WorkerOptions options, std::shared_ptr<const Handlers> handlers,
             std::shared_ptr<const TaskRegistry> registry);
  ~Dispatcher();

  void AddMaster(std::string name, std::shared_ptr<Endpoint> endpoint);
  void RemoveMaster(std::string name);
  absl::Status Reconfigure(WorkerConfig config);
  void Resize(int slots);
  // Starts the drain, or shortens its grace period. The future gives the value
  // that Worker::Drain returns.
  std::shared_future<bool> Drain(std::chrono::milliseconds grace);
  void NoteStopSignal() { services_->stop_signal.request_stop(); }
  void CutDrainShort();
  v1::Worker Status() const;
  MasterCount CountMasters() const { return masters_; }

 private:
  void Run();
  // How many attempts have a slot or need one, over all sessions.
  int Demand() const;
  // If two sessions have reached replicas of the same master, drains one and
  // gives its addresses to the other.
  void MergeReplicas();
  void UpdateSlotShares(pool::TimePoint now);
  // Destroys the sessions whose drain is over. If the whole worker is draining
  // and none is left, completes that drain.
  void RemoveDrainedSessions();
  v1::Worker Inspect(const v1::Inspection& inspection);
  pool::TimePoint NextDeadline() const;

  const std::shared_ptr<Services> services_;
  const std::shared_ptr<const Handlers> handlers_;
  pool::Pool pool_;
  std::atomic<bool> draining_{false};
  std::atomic<MasterCount> masters_;
  mutable Mutex mutex_;
  // The latest registry, for Status. The loop has its own pointer in context_.
  std::shared_ptr<const TaskRegistry> registry_ DROVER_GUARDED_BY(mutex_);

  // Only the dispatcher thread uses the members in this group.
  WorkerContext context_;
  // The key is the session's number.
  std::map<size_t, std::unique_ptr<MasterSession>> sessions_;
  // The number of the session that serves each replica set.
  std::map<uint32_t, size_t> replica_sets_;
  size_t masters_added_ = 0;
  std::vector<SlotDemand> demands_;
  enum class Stage { kServing, kDraining, kDrained } stage_ = Stage::kServing;
  bool no_grace_ = false;
  bool all_goodbyes_acknowledged_ = true;
  bool running_ = true;
  std::promise<bool> drain_result_;

  const std::shared_future<bool> drained_ = drain_result_.get_future();
  std::thread thread_;
};

}  // namespace drover::worker
