// The workers that the master knows: what each offers, holds and can take.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "drover/v1/worker_channel.pb.h"
#include "server/model/ids.h"
#include "server/model/record.pb.h"
#include "server/model/size.h"
#include "server/scheduler/step.h"

namespace drover {

// What a worker could do with one more job, from worst to best. With kCanQueue
// the job would be sent ahead, to wait at the worker until a slot is free.
enum class Availability { kFull, kCanQueue, kFreeSlot };

// Room on a worker that later jobs must leave for a waiting job.
struct Reservation {
  JobId job;
  // What the job needs, and the part of that which is kept so far.
  Size size;
  Size kept;
};

// The attempts on one worker that wait for other jobs. `Lending` sets this.
struct LoanTotals {
  int32_t count = 0;
  // The sizes of those that are not stuck. Only the CPUs are lent.
  Size size;
  // How much of those CPUs their borrowers have.
  int64_t used_millicpus = 0;
};

// One run of a worker's process. When its channel closes, the entry stays until
// the lease ends, so that the worker can reconnect and keep its attempts.
struct KnownWorker {
  WorkerId id() const { return WorkerId(identity.id()); }
  const std::string& name() const { return identity.name(); }
  bool has_slots() const { return credit_running > 0 || shared; }
  // For a job that takes one slot, as if no room were kept for others.
  Availability availability() const;
  // For a job of this size, in the room that is not kept for others.
  Availability AvailabilityFor(const Size& size) const;
  // What the worker has in all, and what this master's jobs have of that.
  Size Capacity() const;
  Size Reserved() const;
  // What is left for one more job. An amount is negative while the worker is
  // overcommitted or has jobs in its queue.
  Size Free() const;
  // The same for a job that a lender waits for, which may have the lent CPUs.
  Size FreeToBorrow() const;
  // What would be free if every job ended that is not stuck.
  Size Attainable() const;
  // A job of less than one CPU takes a whole slot unless the worker can share
  // one.
  Size SizeToAssign(Size size) const;
  v1::Worker::Health health() const {
    return channel ? reported_health : v1::Worker::DISCONNECTED;
  }
  // A sorted copy of `held`.
  std::vector<JobId> HeldJobs() const;
  void SetOffer(const v1::Offer& new_offer);
  void SetCredit(const v1::Credit& credit);

  record::Worker identity;
  // Zero while the worker is disconnected.
  ChannelId channel;
  SteadyTime last_heard;

  // The latest offer, and sorted copies of its tasks and labels.
  v1::Offer offer;
  std::set<std::string> tasks;
  std::map<std::string, std::string> labels;
  // True for every local worker, and until the first offer.
  bool has_watchdog = true;

  // These come from the latest Credit. The first two numbers say how many
  // jobs the worker will run at once, and how many more may be sent ahead.
  v1::Worker::Health reported_health = v1::Worker::HEALTHY;
  int32_t credit_running = 0;
  int32_t credit_ahead = 0;
  // Other masters are using some or all of the worker's slots.
  bool shared = false;
  // The sizes of its pool and its limbo. `slots` is 0 if it does not say.
  int32_t slots = 0;
  int32_t max_limbo = 0;
  // What its credit suggests for `slots`.
  int32_t slots_by_credit = 0;
  // The memory and GPUs that other masters have.
  Size elsewhere;
  // Its capacity has grown, which placement has yet to act on.
  bool has_grown = false;

  // What the worker was last told about this master's backlog, the room that it
  // wants and its suspects.
  bool reported_backlog = false;
  Size reported_wanted;
  SuspectList reported_suspects;
  // If set, the worker may not reconnect until its lease is over.
  bool broke_protocol = false;
  // The tickets in its hello that this master does not recognise. They may come
  // from a store that was replaced, whose job ids are now being used again, so
  // no assignment to this worker may reuse one.
  absl::flat_hash_set<std::pair<JobId, uint32_t>> foreign_tickets;
  // The jobs that it holds, their specs' size, and how many of them are stuck.
  // The class `Holds` sets these.
  absl::flat_hash_set<JobId, JobIdHash> held;
  int64_t held_bytes = 0;
  int32_t hung = 0;
  // What those jobs count against its credit and its offer, and the memory and
  // GPUs of the stuck ones. The class `Holds` sets these too.
  Size taken;
  Size taken_by_stuck;
  LoanTotals loans;
  // Its queued jobs have been recalled since it last had no lender.
  bool recalled_for_loans = false;
  // The reservations that the latest placement made, and the sum that they
  // keep.
  std::vector<Reservation> reservations;
  Size kept;
  // When it last ended an attempt or was sent one for a free slot.
  SteadyTime last_turnover;
  // Its queued jobs were recalled for slowness, so nothing more is sent ahead
  // until it ends an attempt.
  bool recalled = false;
};

class WorkerTable {
 public:
  KnownWorker& Add(const record::Worker& identity, SteadyTime now);
  void Remove(WorkerId id);
  // A zero channel disconnects the worker.
  void SetChannel(KnownWorker& worker, ChannelId channel);

  KnownWorker& at(WorkerId id) { return workers_.at(id); }
  const KnownWorker& at(WorkerId id) const { return workers_.at(id); }
  // These two return null if there is no such worker.
  KnownWorker* FindByChannel(ChannelId channel);
  KnownWorker* FindInstance(const std::string& instance);
  bool HasNamed(const std::string& name) const;
  // The names of the connected workers that have slots and offer the task.
  std::vector<std::string> NamesOffering(const std::string& task) const;

  // The workers in the order in which they first connected.
  std::map<WorkerId, KnownWorker>& all() { return workers_; }
  const std::map<WorkerId, KnownWorker>& all() const { return workers_; }

 private:
  std::map<WorkerId, KnownWorker> workers_;
  absl::flat_hash_map<ChannelId, KnownWorker*> by_channel_;
};

}  // namespace drover
