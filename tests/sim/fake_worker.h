// A simulated worker process. It follows worker_channel.proto, and only
// pretends to run jobs.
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
  struct Options {
    std::string name;
    std::string instance;
    bool local = false;
    int32_t slots = 1;
    int32_t ahead = 0;
    int32_t max_limbo = 0;
    bool has_watchdog = true;
    bool manages_streams = true;
    bool runs_beyond_slots = true;
    // Whether its credit says how large its pool and its limbo are.
    bool states_size = true;
    bool honours_suspects = true;
    // The worker also serves another master, which takes every slot that it can
    // get.
    bool shared = false;
    v1::Offer offer;
  };

  FakeWorker(Options options, World& world)
      : options_(std::move(options)), world_(world) {}

  const Options& options() const { return options_; }
  // Whether the master has acknowledged the worker's goodbye.
  bool has_left() const { return goodbye_ && unacknowledged_.empty(); }

  // Returns the first message of a new channel. Unacknowledged reports are
  // repeated in this message or the next.
  v1::WorkerMessage FirstMessage();
  // Returns the next message on the current channel, if there is anything to
  // send.
  std::optional<v1::WorkerMessage> NextMessage();
  void Receive(const WorkerUpdate& update);

  // Advances the worker's attempts to the world's current time.
  void Work();
  void Drain(Duration grace);
  void Resize(int32_t slots) { options_.slots = slots; }
  void Reload(v1::Offer offer);
  // Gives the worker, before its first hello, an attempt from a store that has
  // since been replaced. The present store may later use the same ticket.
  void AddForeignAttempt(Ticket ticket);
  // Sends a report on an assignment that has ended or belongs to another
  // worker.
  void SendStrayReport();
  // Ends every attempt without reporting it, as a crash does.
  void Die();
  // Replaces the process by one that takes over some of its running attempts.
  // The caller must close the channel. Returns false if it is draining.
  bool TakeOver();

 private:
  struct Attempt {
    Dispatch order;
    bool started = false;
    Duration start{0};
    Duration last_progress{0};
    // The attempt hangs until `hang_end`, and then works until `end`.
    Duration hang_end{0};
    Duration end{0};
    bool stuck = false;
    bool in_limbo = false;
    bool unkillable = false;
    bool stopping = false;
    bool met_dead_cause = false;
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

  // Starts the attempts that have room, in order.
  void StartAttempts();
  void ShareSlots();
  void EndLeftovers();
  void ForgetAttempts();
  // Reports the attempt RETURNED if it names a suspect that the master has not
  // allowed for, and says whether it did.
  bool ReturnForSuspect(const Attempt& attempt);
  void Start(Attempt& attempt);
  // The job's cause, if it is dead and this worker can tell that the job names
  // it.
  std::string SuspectOf(const Attempt& attempt) const;
  // Returns whether the attempt has ended.
  bool Advance(Attempt& attempt);
  void Watch(Attempt& attempt);
  void End(const Attempt& attempt, v1::Failure::Reason reason);
  void Return(const Ticket& ticket);
  void ReturnAll();
  bool Has(const Ticket& ticket) const;
  v1::Report& AddReport(const Ticket& ticket, v1::Report::Kind kind);
  int32_t Count(bool Attempt::* flag) const;
  v1::Credit Credit() const;
  void AddOfferAndCredit(v1::WorkerMessage& message);
  v1::WorkerMessage Flush();

  Options options_;
  World& world_;
  std::list<Attempt> attempts_;
  std::vector<Leftover> leftovers_;
  // Attempts that were stopped for the goodbye. They count as held until the
  // master acknowledges it.
  std::vector<Ticket> abandoned_;
  std::vector<v1::Report> unsent_;
  std::deque<Sent> unacknowledged_;
  uint64_t sequence_ = 0;
  Duration last_sent_{0};
  uint64_t connection_ = 0;
  Duration connected_at_{0};
  bool offer_stated_ = false;
  v1::Credit stated_credit_;
  // How many slots the other master has, and whether this master wants more.
  int32_t lent_ = 0;
  bool backlog_ = false;
  SuspectList suspects_;
  Duration lease_end_{0};
  std::optional<Duration> drain_end_;
  bool goodbye_ = false;
  v1::Hello::Takeover takeover_ = v1::Hello::TAKEOVER_UNSPECIFIED;
};

}  // namespace drover::sim
