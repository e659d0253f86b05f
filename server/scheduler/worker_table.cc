#include "server/scheduler/worker_table.h"

#include <algorithm>

#include "client/base/limits.h"

namespace drover {
namespace {

// Bounds the memory of a worker's queue.
constexpr int64_t kMaxBytesAhead = 16 * kMiB;

}  // namespace

bool Member::Serves(const Profile& profile) const {
  if (!link || !has_slots() ||
      !(profile.task.empty() ? runs_commands : tasks.contains(profile.task)))
    return false;
  if (profile.needs_managed_streams && !manages_streams) return false;
  return std::ranges::includes(labels, profile.worker_labels);
}

Room Member::room() const {
  const auto count = static_cast<int64_t>(held.size());
  if (!link) return Room::kNone;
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

Member& Fleet::Add(const record::Worker& identity, SteadyTime now) {
  Member& member = members_[WorkerId(identity.id())];
  member.identity = identity;
  member.last_heard = now;
  return member;
}

void Fleet::Remove(WorkerId id) {
  Connect(at(id), LinkId());
  members_.erase(id);
}

void Fleet::Connect(Member& member, LinkId link) {
  by_link_.erase(member.link);
  member.link = link;
  if (link) by_link_[link] = &member;
}

Member* Fleet::FindLink(LinkId link) {
  const auto member = by_link_.find(link);
  return member == by_link_.end() ? nullptr : member->second;
}

bool Fleet::HasNamed(const std::string& name) const {
  return std::ranges::any_of(members_, [&](const auto& entry) {
    return entry.second.identity.name() == name;
  });
}

std::vector<std::string> Fleet::NamesOffering(const std::string& task) const {
  std::vector<std::string> names;
  for (const auto& [id, member] : members_) {
    if (member.link && member.has_slots() && member.tasks.contains(task))
      names.push_back(member.identity.name());
  }
  return names;
}

Member* Fleet::FindInstance(const std::string& instance) {
  for (auto& [id, member] : members_) {
    if (member.identity.instance() == instance) return &member;
  }
  return nullptr;
}

}  // namespace drover
