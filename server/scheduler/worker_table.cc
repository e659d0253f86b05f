#include "server/scheduler/worker_table.h"

#include <algorithm>

#include "client/base/limits.h"

namespace drover {
namespace {

// No job is sent ahead to a worker whose held jobs' specs have reached this
// size. That bounds the memory of the worker's queue.
constexpr int64_t kMaxBytesAhead = 16 * kMiB;

// A lender and its borrower count once for the CPUs that they share.
int64_t FreeMillicpus(const KnownWorker& worker) {
  return worker.credit_running * kMillicpusPerSlot - worker.taken.millicpus +
         worker.loans.used_millicpus;
}

}  // namespace

Availability KnownWorker::availability() const {
  if (!channel) return Availability::kFull;
  const int64_t free = FreeMillicpus(*this);
  if (free >= kMillicpusPerSlot) return Availability::kFreeSlot;
  const bool ahead =
      !recalled && loans.count == 0 &&
      free + credit_ahead * kMillicpusPerSlot >= kMillicpusPerSlot &&
      held_bytes < kMaxBytesAhead;
  return ahead ? Availability::kCanQueue : Availability::kFull;
}

Availability KnownWorker::AvailabilityFor(const Size& size) const {
  if (size == kOneSlot && kept.millicpus == 0) return availability();
  return channel && SizeToAssign(size).FitsIn(Free() - kept)
             ? Availability::kFreeSlot
             : Availability::kFull;
}

Size KnownWorker::Capacity() const {
  const int32_t cpus = slots > 0 ? slots : slots_by_credit;
  return {cpus * kMillicpusPerSlot, offer.memory_bytes(), offer.gpus()};
}

Size KnownWorker::Reserved() const {
  Size reserved = taken;
  reserved.millicpus = std::clamp<int64_t>(
      taken.millicpus - loans.used_millicpus - hung * kMillicpusPerSlot, 0,
      Capacity().millicpus);
  return reserved;
}

Size KnownWorker::Free() const {
  Size free = Capacity() - elsewhere - taken;
  free.millicpus = FreeMillicpus(*this);
  return free;
}

Size KnownWorker::FreeToBorrow() const {
  return Free() +
         Size{.millicpus = loans.size.millicpus - loans.used_millicpus};
}

Size KnownWorker::Attainable() const {
  Size attainable = Capacity() - taken_by_stuck;
  // Stuck attempts keep their slots while limbo is full. The credit shows that,
  // unless it is low because of other masters.
  if (!shared) {
    attainable.millicpus = std::min(
        attainable.millicpus, (credit_running - hung) * kMillicpusPerSlot);
  }
  return attainable;
}

Size KnownWorker::SizeToAssign(Size size) const {
  if (size.millicpus < kMillicpusPerSlot && !offer.runs_beyond_slots())
    size.millicpus = kMillicpusPerSlot;
  return size;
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
    const int64_t before = Capacity().millicpus;
    slots_by_credit = std::max(credit.running() - hung, 1);
    slots = credit.slots();
    max_limbo = credit.max_limbo();
    if (Capacity().millicpus > before) has_grown = true;
  }
  elsewhere = {.memory_bytes = credit.memory_bytes_elsewhere(),
               .gpus = credit.gpus_elsewhere()};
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
  worker.reported_wanted = {};
  worker.recalled_for_loans = false;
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
