#include "server/metrics/exposition.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <concepts>
#include <limits>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/base/slot_count.h"
#include "server/model/size.h"
#include "server/model/spec.h"

namespace drover {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;
using Labels = std::vector<ClientMetric::Label>;

// Builds a list of metric families. Gauge, Counter and Distribution each begin
// a family, and Add appends a series to the latest one.
class Families {
 public:
  Families& Gauge(const std::string& name, const std::string& help) {
    return Begin(name, help, MetricType::Gauge);
  }
  Families& Counter(const char* name, const char* help) {
    return Begin(name, help, MetricType::Counter);
  }
  Families& Distribution(const char* name, const char* help) {
    return Begin(name, help, MetricType::Histogram);
  }

  Families& Add(std::integral auto value, Labels labels = {}) {
    return Add(static_cast<double>(value), std::move(labels));
  }
  Families& Add(double value, Labels labels = {}) {
    ClientMetric& metric = NewSeries(std::move(labels));
    // The family's type decides which of the two is printed.
    metric.gauge.value = metric.counter.value = value;
    return *this;
  }
  Families& Add(Duration value) {
    return Add(std::chrono::duration<double>(value).count());
  }
  Families& Add(const Histogram& histogram, Labels labels = {}) {
    ClientMetric::Histogram& out = NewSeries(std::move(labels)).histogram;
    out.sample_sum = histogram.sum();
    for (size_t i = 0; i < histogram.counts().size(); ++i) {
      out.sample_count += histogram.counts()[i];
      const bool last = i == histogram.bounds().size();
      out.bucket.push_back(
          {out.sample_count, last ? std::numeric_limits<double>::infinity()
                                  : histogram.bounds()[i]});
    }
    return *this;
  }

  std::string Serialize() const {
    return prometheus::TextSerializer().Serialize(families_);
  }

 private:
  Families& Begin(const std::string& name, const std::string& help,
                  MetricType type) {
    families_.push_back({name, help, type, {}});
    return *this;
  }

  ClientMetric& NewSeries(Labels labels) {
    ClientMetric& metric = families_.back().metric.emplace_back();
    metric.label = std::move(labels);
    return metric;
  }

  std::vector<prometheus::MetricFamily> families_;
};

void AddPool(const v1::Worker& worker, Families& out) {
  const auto is_busy = [](const v1::Slot& slot) { return slot.job_id() != 0; };
  const SlotCount slots = CountSlots(worker);
  Duration oldest{0};
  for (const auto* threads : {&worker.slots(), &worker.limbo()}) {
    for (const v1::Slot& slot : *threads) {
      if (is_busy(slot)) oldest = std::max(oldest, FromProto(slot.duration()));
    }
  }
  out.Gauge("drover_slots", "The slots of this process's pool.")
      .Add(slots.all - slots.busy, {{"state", "idle"}})
      .Add(slots.busy, {{"state", "busy"}});
  out.Gauge("drover_limbo_threads",
            "Replaced threads that wait for their jobs to end.")
      .Add(worker.limbo_size());
  out.Gauge("drover_limbo_capacity", "How many threads limbo can take.")
      .Add(worker.max_limbo());
  out.Counter("drover_slots_replaced_total",
              "Threads replaced because their jobs got stuck, or were held up "
              "by their clients.")
      .Add(worker.slots_replaced());
  out.Gauge("drover_oldest_running_seconds",
            "The age of the oldest running attempt, stuck or not.")
      .Add(oldest);
  out.Gauge("drover_watchdog_last_tick_timestamp_seconds",
            "When the watchdog last looked at the pool.")
      .Add(FromProto(worker.watchdog_tick_time()).time_since_epoch());
}

// Adds a gauge for each of the CPUs, the memory and the GPUs.
void AddSizes(const std::string& prefix, const std::string& owner,
              const Size& capacity, const Size& reserved, Families& out) {
  const auto add = [&](const char* name, const char* what,
                       int64_t Size::* amount, double unit) {
    out.Gauge(prefix + name, absl::StrCat("The ", what, " of ", owner,
                                          ", and what jobs have reserved."))
        .Add(static_cast<double>(capacity.*amount) / unit,
             {{"kind", "capacity"}})
        .Add(static_cast<double>(reserved.*amount) / unit,
             {{"kind", "reserved"}});
  };
  add("cpus", "CPUs", &Size::millicpus, kMillicpusPerSlot);
  add("memory_bytes", "memory", &Size::memory_bytes, 1);
  add("gpus", "GPUs", &Size::gpus, 1);
}

void AddCounts(const std::string& queue, const CountByState& counts,
               bool finished, Families& out) {
  for (int number = v1::Job::ACCEPTED; number < v1::Job::State_ARRAYSIZE;
       ++number) {
    const auto state = static_cast<v1::Job::State>(number);
    if (IsFinished(state) != finished) continue;
    out.Add(counts[state],
            {{"queue", queue},
             {"state", absl::AsciiStrToLower(v1::Job::State_Name(state))}});
  }
}

void AddMaster(MasterStatistics master, Families& out) {
  JobCounters& counters = master.counters;
  SchedulerGauges& gauges = master.gauges;
  // Always report the default queue, so that the series exist without jobs.
  counters.EntryFor(kDefaultQueue);
  out.Gauge("drover_jobs", "Unfinished jobs.");
  for (const auto& [queue, counts] : counters.finished)
    AddCounts(queue, gauges.unfinished[queue], /*finished=*/false, out);
  out.Counter("drover_jobs_finished_total", "Jobs that have finished.");
  for (const auto& [queue, counts] : counters.finished)
    AddCounts(queue, counts, /*finished=*/true, out);
  out.Counter("drover_jobs_stuck_total", "Times that a job was declared stuck.")
      .Add(counters.stuck);
  out.Counter("drover_jobs_out_of_memory_total",
              "Attempts that were stopped for the memory that they used.")
      .Add(counters.out_of_memory);
  out.Gauge("drover_jobs_lending",
            "Running jobs that wait for other jobs, and lend them their CPUs.")
      .Add(gauges.lending);
  AddSizes("drover_cluster_", "all connected workers", gauges.capacity,
           gauges.reserved, out);
  out.Gauge("drover_jobs_overdue",
            "Running jobs that have taken far longer than their kind does.")
      .Add(gauges.overdue);
  out.Gauge("drover_oldest_waiting_seconds",
            "How long the longest-waiting job that is due has been so.")
      .Add(gauges.oldest_waiting);
  out.Gauge("drover_workers", "The workers that this master knows.");
  for (int health = v1::Worker::HEALTHY; health < v1::Worker::Health_ARRAYSIZE;
       ++health) {
    out.Add(
        gauges.workers[health],
        {{"health", absl::AsciiStrToLower(v1::Worker::Health_Name(health))}});
  }
  out.Counter("drover_workers_lost_total", "Workers whose leases ran out.")
      .Add(counters.workers_lost);
  out.Gauge("drover_resources_quarantined",
            "Resources under quarantine, on any worker.")
      .Add(gauges.resources_quarantined);
  out.Gauge("drover_feeds_troubled",
            "Watched folders and schedules that have a problem.")
      .Add(master.feeds_troubled);
  out.Counter("drover_quarantines_total", "Quarantines that have begun.")
      .Add(counters.quarantines);
  out.Gauge("drover_queues_paused", "Queues that are paused.")
      .Add(gauges.queues_paused);
  out.Gauge("drover_store_bytes",
            "How much the store holds, without the space that it will reuse.")
      .Add(master.store_bytes);
  out.Counter("drover_jobs_removed_total", "Old jobs removed from the store.")
      .Add(counters.removed);
  out.Distribution("drover_queue_wait_seconds",
                   "From when a job was due until it started.")
      .Add(counters.queue_wait);
  out.Distribution("drover_run_seconds", "How long attempts ran.")
      .Add(counters.run_time);
  out.Distribution("drover_commit_seconds",
                   "How long writes to the store took.")
      .Add(master.commit_time);
  out.Distribution("drover_batch_size",
                   "Changes in a commit, and jobs sent to a worker at once.")
      .Add(master.commit_changes, {{"kind", "commit"}})
      .Add(master.dispatch_size, {{"kind", "dispatch"}});
}

}  // namespace

std::string Expose(const MetricsSnapshot& snapshot) {
  Families out;
  out.Gauge("drover_build_info", "Always 1.")
      .Add(1.0, {{"version", snapshot.version}});
  AddPool(snapshot.worker, out);
  AddSizes("drover_worker_", "this process's worker",
           FromProto(snapshot.worker.capacity()),
           FromProto(snapshot.worker.reserved()), out);
  if (snapshot.masters) {
    out.Gauge("drover_masters", "The masters that this worker works for.")
        .Add(snapshot.masters->connected, {{"state", "connected"}})
        .Add(snapshot.masters->disconnected, {{"state", "disconnected"}});
  }
  if (snapshot.master) AddMaster(*snapshot.master, out);
  if (!snapshot.masters) {
    out.Gauge("drover_leader",
              "1 if this process schedules, and 0 if it relays to another "
              "replica.")
        .Add(snapshot.master.has_value());
    out.Gauge("drover_store_healthy",
              "0 while the store hangs, fails or cannot be reached.")
        .Add(snapshot.store_healthy);
    out.Gauge("drover_store_full",
              "1 while new jobs are refused as the store's disk is full.")
        .Add(snapshot.store_full);
    out.Counter("drover_commit_failures_total",
                "Writes to the store that failed.")
        .Add(snapshot.commit_failures);
    out.Distribution("drover_rpc_seconds",
                     "How long unary calls took, waits included.");
    for (const auto& [method, times] : snapshot.call_times)
      out.Add(times, {{"method", std::string(method)}});
  }
  return out.Serialize();
}

}  // namespace drover
