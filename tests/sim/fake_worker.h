// One life of a worker that keeps to worker_channel.proto and only pretends to
// run jobs.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "server/scheduler/step.h"
#include "tests/sim/world.h"

namespace drover::sim {

class FakeWorker {
 public:
  struct Traits {
    std::string name;
    std::string instance;
    bool local = false;
    int32_t slots = 1;
    int32_t ahead = 0;
    int32_t max_limbo = 0;
    v1::Offer offer;
  };

  FakeWorker(Traits traits, World& world)
      : traits_(std::move(traits)), world_(world) {}

  const Traits& traits() const { return traits_; }
  // Its goodbye has been acknowledged.
  bool has_left() const { return goodbye_ && unacknowledged_.empty(); }

  // The first message on a new channel, which repeats what is unacknowledged.
  v1::WorkerMessage Greeting();
  // The next message on the same channel, if there is anything to say.
  std::optional<v1::WorkerMessage> News();
  void Receive(const Letter& letter);

  // Catches up with the world's clock.
  void Work();
  void Drain(Duration grace);
  // Ends every attempt without a word.
  void Die();

 private:
  struct Attempt {
    Dispatch order;
    bool started = false;
    Duration start{0};
    Duration last_progress{0};
    // It hangs until the first, and then is busy until the second.
    Duration hang_end{0};
    Duration end{0};
    bool stuck = false;
    bool in_limbo = false;
    bool unkillable = false;
    bool stopping = false;
  };

  struct Sent {
    uint64_t sequence = 0;
    Duration time{0};
    std::vector<v1::Report> reports;
  };

  void Start(Attempt& attempt);
  // Returns whether it has ended.
  bool Advance(Attempt& attempt);
  void Watch(Attempt& attempt);
  void End(const Attempt& attempt, v1::Failure::Reason reason);
  void GiveBack(const Ticket& ticket);
  void GiveBackAll();
  v1::Report& Say(const Ticket& ticket, v1::Report::Kind kind);
  int32_t Count(bool Attempt::* flag) const;
  v1::Credit Credit() const;
  v1::WorkerMessage Flush();

  const Traits traits_;
  World& world_;
  std::list<Attempt> attempts_;
  // Stopped for its goodbye, and so held until that is acknowledged.
  std::vector<Ticket> abandoned_;
  std::vector<v1::Report> unsent_;
  std::deque<Sent> unacknowledged_;
  uint64_t sequence_ = 0;
  Duration last_sent_{0};
  std::string stated_credit_;
  Duration lease_end_{0};
  std::optional<Duration> drain_end_;
  bool goodbye_ = false;
};

}  // namespace drover::sim
