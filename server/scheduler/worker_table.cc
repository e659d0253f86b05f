#include "server/scheduler/worker_table.h"

#include <algorithm>

#include "client/base/limits.h"

namespace drover {
namespace {

// No job is sent ahead to a worker whose held jobs' specs have reached this
// size. That bounds the memory of the worker's queue.
constexpr int64_t kMaxBytesAhead = 16 * kMiB;

}  // namespace

Availability KnownWorker::availability() const {
  const int64_t count = std::ssize(held);
  if (!channel) return Availability::kFull;
  if (count < credit_running) return Availability::kFreeSlot;
  const bool ahead = !recalled &&
                     count < int64_t{credit_running} + credit_ahead &&
                     held_bytes < kMaxBytesAhead;
  return ahead ? Availability::kCanQueue : Availability::kFull;
}

std::vector<JobId> KnownWorker::HeldJobs() const {
  std::vector<JobId> jobs(held.begin(), held.end());
  std::ranges::sort(jobs);
  return jobs;
}

void KnownWorker::SetOffer(const v1::Offer& new_offer) {
  offer = new_offer;
  tasks = {offer.tasks().begin(), offer.tasks().end()};
  labels = {offer.labels().begin(), offer.labels().end()};
  has_watchdog = offer.has_watchdog() || identity.local();
}

void KnownWorker::SetCredit(const v1::Credit& credit) {
  credit_running = credit.draining() ? 0 : credit.running();
  credit_ahead = credit.draining() ? 0 : credit.ahead();
  shared = credit.shared() && !credit.draining();
  // A draining worker need not repeat its size.
  if (!credit.draining()) {
    slots = credit.slots();
    max_limbo = credit.max_limbo();
  }
  reported_health = credit.draining()   ? v1::Worker::DRAINING
                    : credit.degraded() ? v1::Worker::DEGRADED
                                        : v1::Worker::HEALTHY;
}

KnownWorker& WorkerTable::Add(const record::Worker& identity, SteadyTime now) {
  KnownWorker& worker = workers_[WorkerId(identity.id())];
  worker.identity = identity;
  worker.last_heard = now;
  return worker;
}

void WorkerTable::Remove(WorkerId id) {
  SetChannel(at(id), ChannelId());
  workers_.erase(id);
}

void WorkerTable::SetChannel(KnownWorker& worker, ChannelId channel) {
  by_channel_.erase(worker.channel);
  worker.channel = channel;
  if (channel) by_channel_[channel] = &worker;
}

KnownWorker* WorkerTable::FindByChannel(ChannelId channel) {
  const auto worker = by_channel_.find(channel);
  return worker == by_channel_.end() ? nullptr : worker->second;
}

bool WorkerTable::HasNamed(const std::string& name) const {
  return std::ranges::any_of(
      workers_, [&](const auto& entry) { return entry.second.name() == name; });
}

std::vector<std::string> WorkerTable::NamesOffering(
    const std::string& task) const {
  std::vector<std::string> names;
  for (const auto& [id, worker] : workers_) {
    if (worker.channel && worker.has_slots() && worker.tasks.contains(task))
      names.push_back(worker.name());
  }
  return names;
}

KnownWorker* WorkerTable::FindInstance(const std::string& instance) {
  for (auto& [id, worker] : workers_) {
    if (worker.identity.instance() == instance) return &worker;
  }
  return nullptr;
}

}  // namespace drover
