// The machines that workers run on, and their channels to the master.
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

// The first machine's worker can run every job once the world is healed, so
// none waits for ever. It is mostly the master's own.
class Network {
 public:
  // What reaches the master is added to `inputs`.
  Network(int machines, World& world, std::vector<Input>& inputs);

  // Lets every worker work, and moves some of the messages.
  void Operate();
  // Sends these on their way.
  void Post(const std::map<ChannelId, WorkerUpdate>& worker_updates);
  // Every channel breaks, and none opens before `back_at`.
  void LoseMaster(bool same_process, Duration back_at);
  void Heal();

  // Each of these befalls one machine.
  void CrashWorker();
  void DrainWorker();
  void ResizeWorker();
  void ReloadWorker();
  void ExpelWorker();
  void SendStrayReport();
  void Partition();
  void BreakChannel();
  // There, or everywhere: a resource dies or comes back.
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

  // What was still on its way when a worker gave up a channel.
  struct Straggler {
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
  std::vector<Straggler> stragglers_;
  Duration master_back_at_{0};
  ChannelId last_channel_;
  int last_instance_ = 0;
};

}  // namespace drover::sim
