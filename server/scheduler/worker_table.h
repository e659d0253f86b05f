// The workers that a master knows, and what each can take.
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
#include "server/model/job_class.h"
#include "server/model/record.pb.h"
#include "server/scheduler/step.h"

namespace drover {

// What a worker could do with one more job.
enum class Availability { kFull, kCanQueue, kFreeSlot };

// One life of a worker's process. It outlives its channel by a lease.
struct KnownWorker {
  WorkerId id() const { return WorkerId(identity.id()); }
  bool CanRun(const JobClass& job_class) const;
  bool has_slots() const { return credit_running > 0 || shared; }
  Availability availability() const;
  v1::Worker::Health health() const {
    return channel ? reported_health : v1::Worker::DISCONNECTED;
  }
  // In order of id.
  std::vector<JobId> HeldJobs() const;
  void Take(const v1::Offer& offer);
  void Take(const v1::Credit& credit);

  record::Worker identity;
  // None while it is disconnected.
  ChannelId channel;
  SteadyTime last_heard;

  std::set<std::string> tasks;
  std::map<std::string, std::string> labels;
  bool runs_commands = false;
  bool has_watchdog = true;
  bool manages_streams = false;

  v1::Worker::Health reported_health = v1::Worker::HEALTHY;
  int32_t credit_running = 0;
  int32_t credit_ahead = 0;
  // Other masters are using some or all of its slots.
  bool shared = false;
  // What it was last told of this master's backlog.
  bool reported_backlog = false;
  // It broke the protocol, and may not come back until its lease is over.
  bool broke_protocol = false;
  // What its hello had that is not this master's: perhaps from a store that has
  // been replaced, whose ids come round again. None of these may be sent to it.
  absl::flat_hash_set<std::pair<JobId, uint32_t>> foreign_tickets;
  absl::flat_hash_set<JobId, RunHash> held;
  int64_t held_bytes = 0;
  // When it last ended an attempt or was sent one for a free slot.
  SteadyTime last_turnover;
  // Its queue was recalled, and nothing more is sent ahead until it ends an
  // attempt.
  bool recalled = false;
};

class WorkerTable {
 public:
  KnownWorker& Add(const record::Worker& identity, SteadyTime now);
  void Remove(WorkerId id);
  // With no link, disconnects it.
  void Connect(KnownWorker& worker, ChannelId channel);

  KnownWorker& at(WorkerId id) { return workers_.at(id); }
  const KnownWorker& at(WorkerId id) const { return workers_.at(id); }
  // Null if there is none.
  KnownWorker* FindByChannel(ChannelId channel);
  KnownWorker* FindInstance(const std::string& instance);
  bool HasNamed(const std::string& name) const;
  // Of those that are connected and have slots.
  std::vector<std::string> NamesOffering(const std::string& task) const;

  // Oldest first.
  std::map<WorkerId, KnownWorker>& all() { return workers_; }
  const std::map<WorkerId, KnownWorker>& all() const { return workers_; }

 private:
  std::map<WorkerId, KnownWorker> workers_;
  absl::flat_hash_map<ChannelId, KnownWorker*> by_channel_;
};

}  // namespace drover
