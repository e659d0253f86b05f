#include "tests/sim/network.h"

#include <utility>

#include "server/channel/protocol.h"
#include "tests/sim/workload.h"
#include "tests/store_calls.h"

namespace drover::sim {

Network::Network(int machines, World& world, std::vector<Input>& inputs)
    : world_(world), inputs_(inputs), machines_(machines) {
  for (size_t i = 0; i < machines_.size(); ++i)
    machines_[i].name = "host" + std::to_string(i);
  machines_.front().local = random_.Percent(65);
}

void Network::Operate() {
  for (Machine& machine : machines_) Operate(machine);
  std::erase_if(late_messages_, [this](LateMessages& late) {
    if (world_.now < std::max(late.arrival, master_back_at_)) return false;
    for (v1::WorkerMessage& message : late.messages)
      Deliver(late.channel, /*local=*/false, std::move(message));
    if (random_.Percent(70))
      inputs_.emplace_back(input::ChannelClosed{late.channel});
    return true;
  });
}

void Network::Boot(Machine& machine) {
  const bool first = &machine == &machines_.front();
  FakeWorker& worker = machine.worker.emplace(
      FakeWorker::Options{
          .name = machine.name,
          .instance = machine.name + "." + std::to_string(++last_instance_),
          .local = machine.local,
          .slots =
              random_.Between(first && world_.has_sizes ? kMostSlots : 1, 4),
          .ahead = random_.Percent(60) ? random_.Between(1, 6) : 0,
          .max_limbo = random_.Between(0, 10),
          .has_watchdog = machine.local || random_.Percent(80),
          .manages_streams = first || random_.Percent(70),
          .runs_beyond_slots = random_.Percent(85),
          .states_size = world_.has_sizes || random_.Percent(90),
          .honours_suspects = random_.Percent(85),
          .shared = !machine.local && random_.Percent(30),
          .offer = RandomOffer(random_, first)},
      world_);
  if (machine.local || !random_.Percent(25)) return;
  const JobId last(std::ssize(world_.jobs));
  for (int count = random_.Between(1, 4); count > 0; --count)
    worker.AddForeignAttempt(
        {last + count, static_cast<uint32_t>(random_.Between(1, 2))});
}

void Network::Operate(Machine& machine) {
  if (machine.worker && machine.worker->has_left()) Kill(machine);
  if (!machine.worker) {
    if (world_.now < machine.down_until) return;
    Boot(machine);
  }
  FakeWorker& worker = *machine.worker;
  const bool reachable =
      world_.now >= std::max(machine.cut_off_until, master_back_at_);
  // This comes first, so that a late acknowledgement cannot renew a lease that
  // has already run out.
  worker.Work();
  while (reachable && !machine.to_worker.empty() && random_.Percent(85)) {
    const WorkerUpdate update = std::move(machine.to_worker.front());
    machine.to_worker.pop_front();
    worker.Receive(update);
    if (update.close) Disconnect(machine);
  }
  if (random_.Percent(70)) worker.Work();
  if (machine.channel) {
    if (auto news = worker.NextMessage())
      machine.to_master.push_back(std::move(*news));
  } else if (reachable && !worker.has_left()) {
    machine.channel = ++last_channel_;
    machine.to_master.push_back(worker.FirstMessage());
  }
  while (reachable && !machine.to_master.empty() && random_.Percent(85)) {
    Deliver(machine.channel, machine.local,
            std::move(machine.to_master.front()));
    machine.to_master.pop_front();
  }
}

void Network::Deliver(ChannelId channel, bool local,
                      v1::WorkerMessage message) {
  Must(CheckProtocol(message, message.has_hello()));
  inputs_.emplace_back(input::FromWorker{channel, local, std::move(message)});
}

void Network::Post(const std::map<ChannelId, WorkerUpdate>& worker_updates) {
  if (worker_updates.empty()) return;
  for (Machine& machine : machines_) {
    if (const auto update = worker_updates.find(machine.channel);
        update != worker_updates.end())
      machine.to_worker.push_back(update->second);
  }
}

void Network::LoseMaster(bool same_process, Duration back_at) {
  for (Machine& machine : machines_) {
    if (machine.local && !same_process) Kill(machine);
    Disconnect(machine);
  }
  // A relay may deliver a channel's first messages after the worker has given
  // it up.
  std::erase_if(late_messages_, [](const LateMessages& late) {
    return !late.messages.front().has_hello();
  });
  master_back_at_ = back_at;
}

void Network::Heal() {
  world_.healed = true;
  world_.dead.clear();
  for (Machine& machine : machines_) {
    if (machine.worker && machine.worker->options().slots == 0)
      machine.worker->Resize(random_.Between(1, 4));
  }
  if (auto& first = machines_.front().worker) {
    first->Reload(RandomOffer(random_, /*everything=*/true));
    if (world_.has_sizes) first->Resize(kMostSlots);
  }
}

void Network::Kill(Machine& machine) {
  if (machine.worker) machine.worker->Die();
  machine.worker.reset();
  Disconnect(machine);
}

// Breaks the machine's channel. The master may notice late, or never.
void Network::Disconnect(Machine& machine) {
  if (!machine.channel) return;
  if (!machine.local && !machine.to_master.empty() && random_.Percent(60)) {
    late_messages_.push_back({world_.now + random_.Millis(0, 5000),
                              machine.channel, std::move(machine.to_master)});
  } else if (machine.local || random_.Percent(70)) {
    inputs_.emplace_back(input::ChannelClosed{machine.channel});
  }
  machine.channel = ChannelId();
  machine.to_master.clear();
  machine.to_worker.clear();
}

void Network::CrashWorker() {
  Machine& machine = random_.Pick(machines_);
  if (machine.local) return;
  Kill(machine);
  machine.down_until = world_.now + random_.Millis(0, 15'000);
}

void Network::TakeOverWorker() {
  Machine& machine = random_.Pick(machines_);
  if (!machine.local && machine.worker && machine.worker->TakeOver())
    Disconnect(machine);
}

std::string Network::TakeOverLocalWorker() {
  Machine& machine = machines_.front();
  return machine.local && machine.worker && machine.worker->TakeOver()
             ? machine.worker->options().instance
             : "";
}

void Network::DrainWorker() {
  if (auto& worker = random_.Pick(machines_).worker)
    worker->Drain(random_.Millis(0, 3000));
}

void Network::ResizeWorker() {
  if (auto& worker = random_.Pick(machines_).worker)
    worker->Resize(random_.Between(world_.has_sizes ? 1 : 0, 5));
}

void Network::ReloadWorker() {
  if (auto& worker = random_.Pick(machines_).worker)
    worker->Reload(RandomOffer(random_, random_.Percent(30)));
}

void Network::ExpelWorker() {
  Machine& machine = random_.Pick(machines_);
  if (!machine.channel) return;
  inputs_.emplace_back(
      input::ChannelClosed{machine.channel, /*broke_protocol=*/true});
  machine.to_master.clear();
  Disconnect(machine);
}

void Network::SendStrayReport() {
  if (auto& worker = random_.Pick(machines_).worker) worker->SendStrayReport();
}

void Network::Partition() {
  if (Machine& machine = random_.Pick(machines_); !machine.local)
    machine.cut_off_until = world_.now + random_.Millis(100, 15'000);
}

void Network::BreakChannel() { Disconnect(random_.Pick(machines_)); }

void Network::FlipResource() {
  const char* name = random_.Pick(random_.Percent(50) ? kResources : kCauses);
  const auto named = [&](const Scope& scope) { return scope.first == name; };
  if (std::erase_if(world_.dead, named) > 0) return;
  world_.dead.emplace(name,
                      random_.Percent(50) ? "" : random_.Pick(machines_).name);
}

}  // namespace drover::sim
