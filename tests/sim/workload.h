// Random jobs, workers and configurations.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "drover/v1/work_manager.pb.h"
#include "server/model/catalog.h"
#include "tests/sim/fake_worker.h"
#include "tests/sim/world.h"

namespace drover::sim {

inline constexpr std::array kResources = {"nfs", "db"};
inline constexpr std::array kMemos = {"a", "b", "c"};
inline constexpr std::array kQueues = {"default", "bulk", "urgent"};

inline std::shared_ptr<const Catalog> RandomCatalog(Dice& dice) {
  auto catalog = std::make_shared<Catalog>();
  catalog->tasks["page"];
  catalog->defaults.stall_after = dice.Millis(300, 2000);
  catalog->defaults.retry_backoff = dice.Millis(0, 1000);
  catalog->queues["bulk"].max_attempts = dice.Between(1, 3);
  if (dice.Percent(30)) catalog->queues["urgent"].on_stuck = v1::JobSpec::KILL;
  if (dice.Percent(30)) catalog->queue_limits["bulk"] = dice.Between(1, 3);
  catalog->retention.keep_for = dice.Millis(1, 20'000);
  catalog->tasks["convert"].resources = {"nfs"};
  for (const char* name : kResources) {
    ResourceRules& rules = catalog->resources[name];
    rules.limit = dice.Percent(40) ? dice.Between(1, 4) : 0;
    rules.probe_task = dice.Percent(40) ? "probe" : "";
    rules.probe_after = std::chrono::milliseconds(500);
  }
  return catalog;
}

inline v1::JobSpec RandomJob(Dice& dice) {
  v1::JobSpec spec;
  if (dice.Percent(30)) {
    spec.mutable_command()->add_argv("true");
  } else {
    spec.mutable_task()->set_name(dice.Percent(25) ? "convert" : "noop");
  }
  if (dice.Percent(80)) spec.set_queue(dice.Pick(kQueues));
  if (dice.Percent(20)) spec.set_priority(dice.Between(-1, 1));
  if (dice.Percent(35)) spec.add_resources(dice.Pick(kResources));
  if (dice.Percent(10)) (*spec.mutable_worker_labels())["gpu"] = "yes";
  if (dice.Percent(20))
    *spec.mutable_stuck_after() = ToProto(dice.Millis(1, 3000));
  if (dice.Percent(15)) *spec.mutable_delay() = ToProto(dice.Millis(0, 8000));
  if (dice.Percent(20)) spec.set_on_stuck(v1::JobSpec::KILL);
  if (dice.Percent(10)) spec.set_unique_key(std::to_string(dice.Between(1, 3)));
  if (dice.Percent(15)) spec.set_on_stuck_task("page");
  if (dice.Percent(15)) {
    spec.set_at_most_once(true);
    return spec;
  }
  if (dice.Percent(30)) spec.set_max_attempts(dice.Between(1, 4));
  if (dice.Percent(6))
    *spec.mutable_repeat_after() = ToProto(dice.Millis(1, 4000));
  return spec;
}

// On recent jobs, and on places in an order that makes no cycle but by keys.
inline void AddDependencies(Dice& dice, int last_job,
                            v1::ScheduleRequest& request) {
  const bool forwards = dice.Percent(30);
  for (int i = 0; i < request.jobs_size(); ++i) {
    v1::JobSpec& spec = *request.mutable_jobs(i);
    while (last_job > 0 && dice.Percent(35))
      spec.add_depends_on(dice.Between(std::max(1, last_job - 15), last_job));
    for (int other = 0; other < request.jobs_size(); ++other) {
      if ((forwards ? other > i : other < i) && dice.Percent(30))
        spec.add_depends_on_index(other);
    }
  }
}

// The local worker can run every job, so none waits for ever.
inline FakeWorker::Traits RandomWorker(Dice& dice, bool local) {
  FakeWorker::Traits traits{.local = local,
                            .slots = dice.Between(1, 4),
                            .ahead = dice.Percent(60) ? dice.Between(1, 6) : 0,
                            .max_limbo = dice.Between(0, 10)};
  for (const char* task : {"noop", "convert", "probe", "page"}) {
    if (local || dice.Percent(85)) traits.offer.add_tasks(task);
  }
  traits.offer.set_runs_commands(local || dice.Percent(70));
  traits.offer.set_has_watchdog(local || dice.Percent(80));
  if (local || dice.Percent(30))
    (*traits.offer.mutable_labels())["gpu"] = "yes";
  return traits;
}

}  // namespace drover::sim
