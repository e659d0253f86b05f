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
  machines_.front().local = dice_.Percent(65);
}

void Network::Operate() {
  for (Machine& machine : machines_) Operate(machine);
  std::erase_if(stragglers_, [this](Straggler& late) {
    if (world_.now < std::max(late.arrival, master_back_at_)) return false;
    for (v1::WorkerMessage& message : late.messages)
      Deliver(late.link, /*local=*/false, std::move(message));
    if (dice_.Percent(70)) inputs_.emplace_back(input::LinkClosed{late.link});
    return true;
  });
}

void Network::Boot(Machine& machine) {
  const bool first = &machine == &machines_.front();
  FakeWorker& worker = machine.worker.emplace(
      FakeWorker::Traits{
          .name = machine.name,
          .instance = machine.name + "." + std::to_string(++last_instance_),
          .local = machine.local,
          .slots = dice_.Between(1, 4),
          .ahead = dice_.Percent(60) ? dice_.Between(1, 6) : 0,
          .max_limbo = dice_.Between(0, 10),
          .has_watchdog = machine.local || dice_.Percent(80),
          .manages_streams = first || dice_.Percent(70),
          .shared = !machine.local && dice_.Percent(30),
          .offer = RandomOffer(dice_, first)},
      world_);
  if (machine.local || !dice_.Percent(25)) return;
  const JobId last(std::ssize(world_.jobs));
  for (int count = dice_.Between(1, 4); count > 0; --count)
    worker.Inherit({last + count, static_cast<uint32_t>(dice_.Between(1, 2))});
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
  // Before any acknowledgement can renew a lease that has run out.
  worker.Work();
  while (reachable && !machine.to_worker.empty() && dice_.Percent(85)) {
    const Letter letter = std::move(machine.to_worker.front());
    machine.to_worker.pop_front();
    worker.Receive(letter);
    if (letter.close) Disconnect(machine);
  }
  if (dice_.Percent(70)) worker.Work();
  if (machine.link) {
    if (auto news = worker.News())
      machine.to_master.push_back(std::move(*news));
  } else if (reachable && !worker.has_left()) {
    machine.link = ++last_link_;
    machine.to_master.push_back(worker.Greeting());
  }
  while (reachable && !machine.to_master.empty() && dice_.Percent(85)) {
    Deliver(machine.link, machine.local, std::move(machine.to_master.front()));
    machine.to_master.pop_front();
  }
}

void Network::Deliver(LinkId link, bool local, v1::WorkerMessage message) {
  Must(CheckProtocol(message, message.has_hello()));
  inputs_.emplace_back(input::FromWorker{link, local, std::move(message)});
}

void Network::Post(const std::map<LinkId, Letter>& letters) {
  if (letters.empty()) return;
  for (Machine& machine : machines_) {
    if (const auto letter = letters.find(machine.link); letter != letters.end())
      machine.to_worker.push_back(letter->second);
  }
}

void Network::LoseMaster(bool same_process, Duration back_at) {
  for (Machine& machine : machines_) {
    if (machine.local && !same_process) Kill(machine);
    Disconnect(machine);
  }
  // A relay may still bring a channel that the master had yet to hear of.
  std::erase_if(stragglers_, [](const Straggler& late) {
    return !late.messages.front().has_hello();
  });
  master_back_at_ = back_at;
}

void Network::Heal() {
  world_.healed = true;
  world_.dead.clear();
  for (Machine& machine : machines_) {
    if (machine.worker && machine.worker->traits().slots == 0)
      machine.worker->Resize(dice_.Between(1, 4));
  }
  if (auto& first = machines_.front().worker)
    first->Reload(RandomOffer(dice_, /*everything=*/true));
}

void Network::Kill(Machine& machine) {
  if (machine.worker) machine.worker->Die();
  machine.worker.reset();
  Disconnect(machine);
}

// The master may notice late, or never.
void Network::Disconnect(Machine& machine) {
  if (!machine.link) return;
  if (!machine.local && !machine.to_master.empty() && dice_.Percent(60)) {
    stragglers_.push_back({world_.now + dice_.Millis(0, 5000), machine.link,
                           std::move(machine.to_master)});
  } else if (machine.local || dice_.Percent(70)) {
    inputs_.emplace_back(input::LinkClosed{machine.link});
  }
  machine.link = LinkId();
  machine.to_master.clear();
  machine.to_worker.clear();
}

void Network::CrashWorker() {
  Machine& machine = dice_.Pick(machines_);
  if (machine.local) return;
  Kill(machine);
  machine.down_until = world_.now + dice_.Millis(0, 15'000);
}

void Network::DrainWorker() {
  if (auto& worker = dice_.Pick(machines_).worker)
    worker->Drain(dice_.Millis(0, 3000));
}

void Network::ResizeWorker() {
  if (auto& worker = dice_.Pick(machines_).worker)
    worker->Resize(dice_.Between(0, 5));
}

void Network::ReloadWorker() {
  if (auto& worker = dice_.Pick(machines_).worker)
    worker->Reload(RandomOffer(dice_, dice_.Percent(30)));
}

void Network::ExpelWorker() {
  Machine& machine = dice_.Pick(machines_);
  if (!machine.link) return;
  inputs_.emplace_back(
      input::LinkClosed{machine.link, /*broke_protocol=*/true});
  machine.to_master.clear();
  Disconnect(machine);
}

void Network::SendStrayReport() {
  if (auto& worker = dice_.Pick(machines_).worker) worker->Babble();
}

void Network::Partition() {
  if (Machine& machine = dice_.Pick(machines_); !machine.local)
    machine.cut_off_until = world_.now + dice_.Millis(100, 15'000);
}

void Network::BreakChannel() { Disconnect(dice_.Pick(machines_)); }

void Network::FlipResource() {
  const char* name = dice_.Pick(kResources);
  const auto named = [&](const Scope& scope) { return scope.first == name; };
  if (std::erase_if(world_.dead, named) > 0) return;
  world_.dead.emplace(name,
                      dice_.Percent(50) ? "" : dice_.Pick(machines_).name);
}

}  // namespace drover::sim
