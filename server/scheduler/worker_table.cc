#include "server/scheduler/worker_table.h"

#include <algorithm>

#include "client/base/limits.h"

namespace drover {
namespace {

// Bounds the memory of a worker's queue.
constexpr int64_t kMaxBytesAhead = 16 * kMiB;

}  // namespace

bool Member::Serves(const JobClass& job_class) const {
  if (!channel || !has_slots() ||
      !(job_class.task.empty() ? runs_commands
                               : tasks.contains(job_class.task)))
    return false;
  if (job_class.needs_managed_streams && !manages_streams) return false;
  return std::ranges::includes(labels, job_class.worker_labels);
}

Room Member::room() const {
  const auto count = static_cast<int64_t>(held.size());
  if (!channel) return Room::kNone;
  if (count < credit_running) return Room::kFreeSlot;
  const bool ahead = !recalled &&
                     count < int64_t{credit_running} + credit_ahead &&
                     held_bytes < kMaxBytesAhead;
  return ahead ? Room::kAhead : Room::kNone;
}

std::vector<JobId> Member::HeldJobs() const {
  std::vector<JobId> jobs(held.begin(), held.end());
  std::ranges::sort(jobs);
  return jobs;
}

void Member::Take(const v1::Offer& offer) {
  tasks = {offer.tasks().begin(), offer.tasks().end()};
  labels = {offer.labels().begin(), offer.labels().end()};
  runs_commands = offer.runs_commands();
  has_watchdog = offer.has_watchdog() || identity.local();
  manages_streams = offer.manages_streams();
}

void Member::Take(const v1::Credit& credit) {
  credit_running = credit.draining() ? 0 : credit.running();
  credit_ahead = credit.draining() ? 0 : credit.ahead();
  shared = credit.shared() && !credit.draining();
  stated_health = credit.draining()   ? v1::Worker::DRAINING
                  : credit.degraded() ? v1::Worker::DEGRADED
                                      : v1::Worker::HEALTHY;
}

Member& WorkerTable::Add(const record::Worker& identity, SteadyTime now) {
  Member& member = members_[WorkerId(identity.id())];
  member.identity = identity;
  member.last_heard = now;
  return member;
}

void WorkerTable::Remove(WorkerId id) {
  Connect(at(id), ChannelId());
  members_.erase(id);
}

void WorkerTable::Connect(Member& member, ChannelId channel) {
  by_channel_.erase(member.channel);
  member.channel = channel;
  if (channel) by_channel_[channel] = &member;
}

Member* WorkerTable::FindByChannel(ChannelId channel) {
  const auto member = by_channel_.find(channel);
  return member == by_channel_.end() ? nullptr : member->second;
}

bool WorkerTable::HasNamed(const std::string& name) const {
  return std::ranges::any_of(members_, [&](const auto& entry) {
    return entry.second.identity.name() == name;
  });
}

std::vector<std::string> WorkerTable::NamesOffering(
    const std::string& task) const {
  std::vector<std::string> names;
  for (const auto& [id, member] : members_) {
    if (member.channel && member.has_slots() && member.tasks.contains(task))
      names.push_back(member.identity.name());
  }
  return names;
}

Member* WorkerTable::FindInstance(const std::string& instance) {
  for (auto& [id, member] : members_) {
    if (member.identity.instance() == instance) return &member;
  }
  return nullptr;
}

}  // namespace drover
