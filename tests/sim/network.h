// The simulated machines that workers run on, and their channels to the master.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/scheduler/step.h"
#include "tests/sim/fake_worker.h"
#include "tests/sim/world.h"

namespace drover::sim {

// Once the faults have ended, the first machine's worker can run every job, so
// no job waits for ever. In most runs that worker is the master's built-in one.
class Network {
 public:
  // Messages that reach the master are added to `inputs`.
  Network(int machines, World& world, std::vector<Input>& inputs);

  // Advances every worker, and delivers some of the messages in each direction.
  void Operate();
  // Queues the master's updates for delivery to the workers.
  void Post(const std::map<ChannelId, WorkerUpdate>& worker_updates);
  // Breaks every channel. No new one opens before `back_at`.
  void LoseMaster(bool same_process, Duration back_at);
  // Lets the built-in worker outlive the master's process, which LoseMaster
  // must then be told is the same. Returns its instance, or nothing if it
  // cannot.
  std::string TakeOverLocalWorker();
  void Heal();

  // Each of these injects one fault on a random machine.
  void CrashWorker();
  void TakeOverWorker();
  void DrainWorker();
  void ResizeWorker();
  void ReloadWorker();
  void ExpelWorker();
  void SendStrayReport();
  void Partition();
  void BreakChannel();
  // Makes a resource fail or recover, on one machine or on all.
  void FlipResource();

 private:
  struct Machine {
    std::string name;
    bool local = false;
    std::optional<FakeWorker> worker;
    ChannelId channel;
    std::deque<v1::WorkerMessage> to_master;
    std::deque<WorkerUpdate> to_worker;
    Duration down_until{0};
    Duration cut_off_until{0};
  };

  // Messages that were still in transit when a worker gave up a channel.
  struct LateMessages {
    Duration arrival{0};
    ChannelId channel;
    std::deque<v1::WorkerMessage> messages;
  };

  void Boot(Machine& machine);
  void Operate(Machine& machine);
  void Deliver(ChannelId channel, bool local, v1::WorkerMessage message);
  void Kill(Machine& machine);
  void Disconnect(Machine& machine);

  World& world_;
  Random& random_ = world_.random;
  std::vector<Input>& inputs_;
  std::vector<Machine> machines_;
  std::vector<LateMessages> late_messages_;
  Duration master_back_at_{0};
  ChannelId last_channel_;
  int last_instance_ = 0;
};

}  // namespace drover::sim
