#include "server/scheduler/explain.h"

#include <algorithm>
#include <set>

#include "absl/time/time.h"

namespace drover::explain {

v1::Queue DescribeQueue(const ReadyQueues& ready, const Catalog& catalog,
                        const std::string& name, WallTime now) {
  v1::Queue described;
  described.set_name(name);
  described.set_paused(ready.paused().contains(name));
  described.set_limit(catalog.LimitOfQueue(name));
  Duration oldest{0};
  if (const auto queue = ready.queues().find(name);
      queue != ready.queues().end()) {
    described.set_accepted(queue->second.jobs[v1::Job::ACCEPTED]);
    described.set_started(queue->second.jobs[v1::Job::STARTED]);
    described.set_stuck(queue->second.jobs[v1::Job::STUCK]);
    oldest = ready.OldestWait(now, &queue->second);
  }
  *described.mutable_oldest_waiting() = ToProto(oldest);
  return described;
}

std::vector<v1::Queue> DescribeQueues(const ReadyQueues& ready,
                                      const Catalog& catalog,
                                      const std::string& after, size_t limit,
                                      WallTime now) {
  // A queue is listed if it has jobs, is paused or has a limit.
  std::set<std::string> names;
  for (auto entry = ready.queues().upper_bound(after);
       entry != ready.queues().end() && names.size() < limit; ++entry) {
    names.insert(entry->first);
  }
  names.insert(ready.paused().upper_bound(after), ready.paused().end());
  for (const auto& [name, most] : catalog.queue_limits) {
    if (most > 0 && name > after) names.insert(name);
  }
  std::vector<v1::Queue> described;
  for (auto name = names.begin();
       name != names.end() && described.size() < limit; ++name)
    described.push_back(DescribeQueue(ready, catalog, *name, now));
  return described;
}

std::optional<v1::Resource> DescribeResource(const Resources& resources,
                                             const ReadyQueues& ready,
                                             const std::string& name) {
  const std::optional<int64_t> waiting = ready.CountReady(name);
  if (!waiting && !resources.Knows(name)) return std::nullopt;
  v1::Resource resource = resources.Describe(name);
  resource.set_waiting(
      waiting.value_or(0) +
      (resource.automatic() ? ready.CountReadyForAutomatic(name) : 0));
  return resource;
}

std::vector<v1::Resource> DescribeResources(const Resources& resources,
                                            const ReadyQueues& ready,
                                            const std::string& after,
                                            size_t limit) {
  std::set<std::string> names = resources.NamesAfter(after, limit);
  names.merge(ready.ResourcesAfter(after, limit));
  std::vector<v1::Resource> described;
  for (auto name = names.begin();
       name != names.end() && described.size() < limit; ++name)
    described.push_back(DescribeResource(resources, ready, *name).value());
  return described;
}

std::string DescribeNextProbe(const v1::Resource& resource, WallTime now) {
  WallTime next = WallTime::max();
  for (const v1::Resource::Quarantine& quarantine : resource.quarantines()) {
    if (quarantine.has_next_probe_time())
      next = std::min(next, FromProto(quarantine.next_probe_time()));
  }
  if (next == WallTime::max() || next <= now) return "";
  return absl::FormatTime("; the next probe is at %Y-%m-%dT%H:%M:%SZ",
                          absl::FromUnixMicros(ToMicros(next)),
                          absl::UTCTimeZone());
}

std::vector<std::pair<ChannelId, v1::Worker>> DescribeWorkers(
    const WorkerTable& workers) {
  std::vector<std::pair<ChannelId, v1::Worker>> described;
  for (const auto& [id, known] : workers.all()) {
    v1::Worker& worker =
        described.emplace_back(known.channel, v1::Worker()).second;
    worker.set_name(known.name());
    worker.set_instance(known.identity.instance());
    worker.set_health(known.health());
    worker.mutable_tasks()->Add(known.tasks.begin(), known.tasks.end());
    worker.set_runs_commands(known.offer.runs_commands());
    worker.mutable_labels()->insert(known.labels.begin(), known.labels.end());
    *worker.mutable_capacity() = ToProto(known.Capacity());
    *worker.mutable_reserved() = ToProto(known.Reserved());
  }
  return described;
}

SchedulerGauges ReadGauges(const ReadyQueues& ready, const Resources& resources,
                           const WorkerTable& workers, WallTime now) {
  SchedulerGauges gauges{.unfinished = ready.unfinished(),
                         .oldest_waiting = ready.OldestWait(now),
                         .resources_quarantined = resources.quarantined(),
                         .queues_paused = std::ssize(ready.paused())};
  for (const auto& [id, worker] : workers.all()) {
    ++gauges.workers[worker.health()];
    if (!worker.channel) continue;
    gauges.capacity += worker.Capacity();
    gauges.reserved += worker.Reserved();
  }
  return gauges;
}

}  // namespace drover::explain
