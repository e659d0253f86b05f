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
enum class Room { kNone, kAhead, kFreeSlot };

// One life of a worker's process. It outlives its channel by a lease.
struct Member {
  WorkerId id() const { return WorkerId(identity.id()); }
  bool Serves(const JobClass& job_class) const;
  bool has_slots() const { return credit_running > 0 || shared; }
  Room room() const;
  v1::Worker::Health health() const {
    return channel ? stated_health : v1::Worker::DISCONNECTED;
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

  v1::Worker::Health stated_health = v1::Worker::HEALTHY;
  int32_t credit_running = 0;
  int32_t credit_ahead = 0;
  // Other masters are using some or all of its slots.
  bool shared = false;
  // What it was last told of this master's backlog.
  bool told_of_backlog = false;
  // It broke the protocol, and may not come back until its lease is over.
  bool expelled = false;
  // What its hello had that is not this master's: perhaps from a store that has
  // been replaced, whose ids come round again. None of these may be sent to it.
  absl::flat_hash_set<std::pair<JobId, uint32_t>> foreign;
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
  Member& Add(const record::Worker& identity, SteadyTime now);
  void Remove(WorkerId id);
  // With no link, disconnects it.
  void Connect(Member& member, ChannelId channel);

  Member& at(WorkerId id) { return members_.at(id); }
  const Member& at(WorkerId id) const { return members_.at(id); }
  // Null if there is none.
  Member* FindByChannel(ChannelId channel);
  Member* FindInstance(const std::string& instance);
  bool HasNamed(const std::string& name) const;
  // Of those that are connected and have slots.
  std::vector<std::string> NamesOffering(const std::string& task) const;

  // Oldest first.
  std::map<WorkerId, Member>& members() { return members_; }
  const std::map<WorkerId, Member>& members() const { return members_; }

 private:
  std::map<WorkerId, Member> members_;
  absl::flat_hash_map<ChannelId, Member*> by_channel_;
};

}  // namespace drover
