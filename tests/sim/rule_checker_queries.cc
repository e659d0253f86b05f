// Checks the scheduler's answers to queries, such as why a job waits.

#include <algorithm>
#include <array>

#include "tests/sim/rule_checker.h"

namespace drover::sim {

// Returns why the job must wait, without regard to quarantines.
v1::Job::WaitingFor RuleChecker::ReasonToWait(const Job& job) const {
  const JobClass& job_class = job.job_class;
  if (!IsHeld(job.last) && LacksKey(job_class)) return v1::Job::ENCRYPTION_KEY;
  if (job.last.blocked()) return v1::Job::DEPENDENCY;
  if (job.last.stop() == Change::SUPERSEDE) return v1::Job::EARLIER_ATTEMPT;
  if (!IsHeld(job.last) && job.early) return v1::Job::TIME;
  if (paused_.contains(job_class.queue)) return v1::Job::PAUSED_QUEUE;
  if (IsSuspended(job_class)) return v1::Job::SUSPENDED_CLIENT;
  if (IsHeld(job.last)) return v1::Job::SLOT;
  const auto is_full = [this](const std::string& name) {
    return IsAtLimit(name);
  };
  if (!job_class.is_probe_task &&
      std::ranges::any_of(job_class.resources, is_full))
    return v1::Job::RESOURCE;
  if (OldestServing(job_class) == nullptr) return v1::Job::WORKER;
  if (IsPausedOrFull(job_class.queue)) return v1::Job::QUEUE_LIMIT;
  return IsAtClientLimit(job_class) ? v1::Job::CLIENT_LIMIT : v1::Job::SLOT;
}

void RuleChecker::CheckQueriesOf(JobId id, const Scheduler& scheduler,
                                 Coverage& seen) const {
  const Job& job = jobs_.at(id);
  const Change& last = job.last;
  v1::Job told;
  told.set_id(id.value());
  told.set_state(last.state());
  scheduler.Annotate(told, now_.wall);
  if (last.state() == v1::Job::ACCEPTED) {
    const v1::Job::WaitingFor reason = ReasonToWait(job);
    const bool quarantine_may_come_first =
        !IsHeld(last) && MayBeBlockedByResource(job) &&
        (reason == v1::Job::WORKER || reason == v1::Job::QUEUE_LIMIT ||
         reason == v1::Job::CLIENT_LIMIT || reason == v1::Job::SLOT);
    const Size size = SizeOf(job.job_class);
    const bool lacks_room =
        reason == v1::Job::SLOT &&
        ((told.waiting_for() == v1::Job::GPU && size.gpus > 0) ||
         (told.waiting_for() == v1::Job::MEMORY && size.memory_bytes > 0) ||
         (told.waiting_for() == v1::Job::LARGER_JOB && SizesMatter()));
    const std::string& name = v1::Job::WaitingFor_Name(told.waiting_for());
    Require(told.waiting_for() == reason || lacks_room ||
                (told.waiting_for() == v1::Job::RESOURCE &&
                 quarantine_may_come_first),
            "job ", id, " is said to wait for ", name, " and not ",
            v1::Job::WaitingFor_Name(reason));
    ++seen["waiting for " + name];
    if (told.waiting_for() == v1::Job::RESOURCE &&
        job.job_class.resources.empty())
      ++seen["waiting for an automatic resource"];
  } else if (told.has_progress()) {
    Require(told.progress().note() == Signature(id, last.attempt()), "job ", id,
            " shows the progress of another attempt");
    ++seen["progress"];
  }

  // The master uses these answers to accept output and to ask for a diagnosis.
  const bool started = IsHeld(last) && last.hold() != Change::SENT;
  Require(scheduler.ChannelRunning(id) ==
              (started ? workers_.at(last.worker()).channel : ChannelId()),
          "job ", id, " is looked for on a wrong channel");
  if (!IsHeld(last)) return;
  const std::string& instance = workers_.at(last.worker()).identity.instance();
  Require(
      scheduler.HeldAttempt(instance, {id, last.ticket()}) == last.attempt() &&
          !scheduler.HeldAttempt(instance, {id, last.ticket() - 1}) &&
          !scheduler.HeldAttempt("other", {id, last.ticket()}),
      "the output of job ", id, " would go to a wrong attempt");
}

void RuleChecker::CheckCounts(const Scheduler& scheduler) const {
  std::map<std::string, CountByState> queues;
  // For each resource, this counts the running, stuck and waiting jobs.
  std::map<std::string, std::array<int64_t, 3>> resources;
  for (const JobId id : open_) {
    const Job& job = jobs_.at(id);
    ++queues[job.job_class.queue][job.last.state()];
    for (const std::string& name : job.job_class.resources) {
      auto& [running, stuck, waiting] = resources[name];
      running += IsHeld(job.last) ? 1 : 0;
      stuck += job.last.hold() == Change::HUNG ? 1 : 0;
      waiting += waiting_.contains(id) && !job.early ? 1 : 0;
    }
  }
  const SchedulerGauges gauges = scheduler.ReadGauges(now_.wall);
  for (const auto& [name, counts] : gauges.unfinished) queues.try_emplace(name);
  const bool any_due = std::ranges::any_of(
      waiting_, [this](JobId id) { return !jobs_.at(id).early; });
  Require(any_due || gauges.oldest_waiting == Duration(0),
          "a job that does not wait is counted as the oldest that does");
  Require(gauges.unfinished == queues, "the queues' jobs are miscounted");
  Require(gauges.queues_paused == std::ssize(paused_),
          "the paused queues are miscounted");
  for (const auto& [name, counts] : resources) {
    const v1::Resource told =
        scheduler.DescribeResource(name).value_or(v1::Resource());
    Require(counts == std::array<int64_t, 3>{told.running(), told.stuck(),
                                             told.waiting()} &&
                told.quarantined() == HasQuarantine(name),
            "the resource ", name, " is described wrongly");
  }

  decltype(gauges.workers) healths{};
  for (const auto& [number, worker] : workers_) {
    v1::Worker::Health health = v1::Worker::HEALTHY;
    if (worker.credit.degraded()) health = v1::Worker::DEGRADED;
    if (worker.credit.draining()) health = v1::Worker::DRAINING;
    if (!worker.channel) health = v1::Worker::DISCONNECTED;
    ++healths.at(health);
  }
  Require(gauges.workers == healths, "the workers are miscounted");
}

}  // namespace drover::sim
