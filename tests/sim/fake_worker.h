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
    bool has_watchdog = true;
    bool manages_streams = true;
    // It has another master, which takes what slots it can get.
    bool shared = false;
    v1::Offer offer;
  };

  FakeWorker(Traits traits, World& world)
      : traits_(std::move(traits)), world_(world) {}

  const Traits& traits() const { return traits_; }
  // Its goodbye has been acknowledged.
  bool has_left() const { return goodbye_ && unacknowledged_.empty(); }

  // The first message on a new channel. What is unacknowledged is repeated in
  // that or the next.
  v1::WorkerMessage Greeting();
  // The next message on the same channel, if there is anything to say.
  std::optional<v1::WorkerMessage> News();
  void Receive(const WorkerUpdate& update);

  // Catches up with the world's clock.
  void Work();
  void Drain(Duration grace);
  void Resize(int32_t slots) { traits_.slots = slots; }
  void Reload(v1::Offer offer);
  // Before its first greeting: it has an attempt from a store that has since
  // been replaced, under a number that this one may come to use.
  void Inherit(Ticket ticket);
  // Reports on an assignment that is over, or is another worker's.
  void Babble();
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

  struct Leftover {
    Ticket ticket;
    bool stopping = false;
  };

  struct Sent {
    uint64_t sequence = 0;
    Duration time{0};
    std::vector<v1::Report> reports;
  };

  void ShareSlots();
  void EndLeftovers();
  void MislayAttempts();
  void Start(Attempt& attempt);
  // Returns whether it has ended.
  bool Advance(Attempt& attempt);
  void Watch(Attempt& attempt);
  void End(const Attempt& attempt, v1::Failure::Reason reason);
  void GiveBack(const Ticket& ticket);
  void GiveBackAll();
  bool Has(const Ticket& ticket) const;
  v1::Report& Say(const Ticket& ticket, v1::Report::Kind kind);
  int32_t Count(bool Attempt::* flag) const;
  v1::Credit Credit() const;
  void State(v1::WorkerMessage& message);
  v1::WorkerMessage Flush();

  Traits traits_;
  World& world_;
  std::list<Attempt> attempts_;
  std::vector<Leftover> leftovers_;
  // Stopped for its goodbye, and so held until that is acknowledged.
  std::vector<Ticket> abandoned_;
  std::vector<v1::Report> unsent_;
  std::deque<Sent> unacknowledged_;
  uint64_t sequence_ = 0;
  Duration last_sent_{0};
  uint64_t connection_ = 0;
  Duration greeted_{0};
  bool offer_stated_ = false;
  v1::Credit stated_credit_;
  // How many slots its other master has, and whether this one wants more.
  int32_t lent_ = 0;
  bool backlog_ = false;
  Duration lease_end_{0};
  std::optional<Duration> drain_end_;
  bool goodbye_ = false;
};

}  // namespace drover::sim
