// Random jobs, workers and configurations.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "drover/v1/work_manager.pb.h"
#include "drover/v1/worker_channel.pb.h"
#include "server/model/catalog.h"
#include "tests/sim/world.h"

namespace drover::sim {

inline constexpr std::array kResources = {"nfs", "db"};
inline constexpr std::array kCauses = {"mount:/a", "host:b"};
inline constexpr std::array kReleased = {"nfs", "db", "mount:/a", "task:noop"};
inline constexpr std::array kSavedStates = {"a", "b", "c"};
inline constexpr std::array kQueues = {"default", "bulk", "urgent"};
inline constexpr std::array kAttachments = {"firstAttachedClient",
                                            "secondAttachedClient"};

// Returns one key for each character of `digits`, made of that digit alone. The
// first key encrypts.
inline Keyring KeysWithDigits(const std::string& digits) {
  std::string text;
  for (const char digit : digits) text += std::string(64, digit) + "\n";
  return Keyring::Parse(text, "keys").value();
}

inline constexpr char kEveryKey[] = "ab";
inline constexpr std::array kKeyFiles = {kEveryKey, "ba", "a", "b"};

// No job needs more than this.
inline constexpr int kMostSlots = 3;
inline constexpr int kMostMemory = 6;
inline constexpr int kMostGpus = 2;

// Limits are multiplied by `scale`.
inline std::shared_ptr<const Catalog> RandomCatalog(Random& random, int scale,
                                                    bool has_sizes) {
  auto catalog = std::make_shared<Catalog>();
  if (has_sizes && random.Percent(30))
    catalog->queues["urgent"].millicpus = 500 * random.Between(1, 4);
  catalog->keys = KeysWithDigits(random.Pick(kKeyFiles));
  catalog->tasks["page"];
  catalog->defaults.stall_after = random.Millis(300, 2000);
  catalog->defaults.retry_backoff = random.Millis(0, 1000);
  catalog->queues["bulk"].max_attempts = random.Between(1, 3);
  if (random.Percent(30))
    catalog->queues["urgent"].on_stuck = v1::JobSpec::KILL;
  if (random.Percent(30))
    catalog->queue_limits["bulk"] = scale * random.Between(1, 3);
  catalog->retention.keep_for = random.Millis(1, 20'000);
  if (random.Percent(20)) {
    catalog->retention = {.keep_for = Duration(0),
                          .max_bytes = random.Between(1, 20'000),
                          .keep_at_least = random.Millis(0, 3000)};
  }
  if (random.Percent(20))
    catalog->tasks["convert"].choices.timeout = random.Millis(500, 5000);
  catalog->tasks["convert"].resources = {"nfs"};
  for (const char* name : kResources) {
    ResourceRules& rules = catalog->resources[name];
    rules.limit = random.Percent(40) ? scale * random.Between(1, 4) : 0;
    rules.probe_task = random.Percent(40) ? "probe" : "";
    rules.probe_after = std::chrono::milliseconds(500);
  }
  for (const char* name : {"mount:/a", "task:noop"}) {
    if (random.Percent(70))
      catalog->resources[name].probe_after = std::chrono::milliseconds(500);
  }
  return catalog;
}

inline v1::JobSpec RandomJob(Random& random, WallTime now) {
  v1::JobSpec spec;
  if (random.Percent(30)) {
    spec.mutable_command()->add_argv("true");
    if (random.Percent(40)) spec.mutable_command()->add_raw_env("A=1");
  } else {
    spec.mutable_task()->set_name(random.Percent(25) ? "convert" : "noop");
  }
  if (random.Percent(80)) spec.set_queue(random.Pick(kQueues));
  if (random.Percent(20)) spec.set_priority(random.Between(-1, 1));
  if (random.Percent(35)) spec.add_resources(random.Pick(kResources));
  if (random.Percent(10)) (*spec.mutable_worker_labels())["gpu"] = "yes";
  if (random.Percent(20))
    *spec.mutable_stuck_after() = ToProto(random.Millis(1, 3000));
  if (!spec.has_stuck_after() && random.Percent(10))
    spec.set_stuck_when_overdue(true);
  if (random.Percent(20))
    *spec.mutable_stall_after() = ToProto(random.Millis(300, 20'000));
  if (random.Percent(15))
    *spec.mutable_delay() = ToProto(random.Millis(0, 8000));
  if (random.Percent(5))
    *spec.mutable_run_at() = ToProto(now + random.Millis(-2000, 8000));
  if (random.Percent(10))
    *spec.mutable_timeout() = ToProto(random.Millis(1, 5000));
  if (random.Percent(20)) spec.set_on_stuck(v1::JobSpec::KILL);
  if (random.Percent(10))
    spec.set_unique_key(std::to_string(random.Between(1, 3)));
  if (random.Percent(15)) spec.set_on_stuck_task("page");
  if (random.Percent(15)) {
    spec.set_at_most_once(true);
    return spec;
  }
  if (random.Percent(30)) spec.set_max_attempts(random.Between(1, 4));
  if (random.Percent(6))
    *spec.mutable_repeat_after() = ToProto(random.Millis(1, 4000));
  return spec;
}

inline void AddRandomSize(Random& random, v1::JobSpec& spec) {
  static constexpr std::array kCpus = {0.1, 0.3, 0.5,
                                       1.5, 2.0, 1.0 * kMostSlots};
  if (random.Percent(35)) spec.set_cpus(random.Pick(kCpus));
  if (random.Percent(20)) spec.set_memory_bytes(random.Between(1, kMostMemory));
  if (random.Percent(10)) spec.set_gpus(random.Between(1, kMostGpus));
}

// On recent jobs, and on places in an order that makes no cycle but by keys.
inline void AddDependencies(Random& random, int last_job,
                            v1::ScheduleRequest& request) {
  const bool forwards = random.Percent(30);
  for (int i = 0; i < request.jobs_size(); ++i) {
    v1::JobSpec& spec = *request.mutable_jobs(i);
    while (last_job > 0 && random.Percent(35))
      spec.add_depends_on(random.Between(std::max(1, last_job - 15), last_job));
    for (int other = 0; other < request.jobs_size(); ++other) {
      if ((forwards ? other > i : other < i) && random.Percent(30))
        spec.add_depends_on_index(other);
    }
  }
}

inline v1::Offer RandomOffer(Random& random, bool everything) {
  v1::Offer offer;
  for (const char* task : {"noop", "convert", "probe", "page"}) {
    if (everything || random.Percent(85)) offer.add_tasks(task);
  }
  offer.set_runs_commands(everything || random.Percent(70));
  if (everything || random.Percent(30))
    (*offer.mutable_labels())["gpu"] = "yes";
  offer.set_memory_bytes(
      random.Between(everything ? kMostMemory : 0, 2 * kMostMemory));
  offer.set_gpus(random.Between(everything ? kMostGpus : 0, kMostGpus));
  offer.set_refuses_confined(!everything && random.Percent(20));
  offer.add_handlers("noop");
  return offer;
}

}  // namespace drover::sim
