// Checks which job goes to which worker, and when.

#include <algorithm>

#include "server/model/attachment.h"
#include "server/model/job_kind.h"
#include "server/model/spec.h"
#include "tests/sim/rule_checker.h"

namespace drover::sim {

void RuleChecker::CheckAssignment(Job& job, const Change& change,
                                  const Step& step) {
  const JobId id(change.job_id());
  const JobClass& job_class = job.job_class;
  Worker& worker = workers_.at(change.worker());
  Require(job.last.state() == v1::Job::ACCEPTED && !job.early &&
              job.not_before <= latest_wall_,
          "job ", id, " is sent before it is due");
  Require(Serves(worker, job_class), "job ", id, " is sent to an unfit worker");
  const bool may_borrow = any_size_ && JobsThatMayBorrow().contains(id);
  const auto lends_place = [&](JobId other) {
    return may_borrow && MayBeLending(jobs_.at(other)) &&
           jobs_.at(other).job_class.queue == job_class.queue;
  };
  Require(!IsPausedOrFull(
              job_class.queue,
              static_cast<int32_t>(std::ranges::count_if(open_, lends_place))),
          "job ", id, " is sent while its queue is paused or at its limit");
  Require(!IsAtClientLimit(job_class), "job ", id,
          " is sent while its client is at its limit");
  Require(!LacksKey(job_class), "job ", id, " is sent without its key");
  Require(!IsSuspended(job_class), "job ", id,
          " is sent while its client is suspended");
  const bool may_queue = !job_class.at_most_once &&
                         job_class.resources.empty() &&
                         job.last.suspects().empty() && !job.last.doubted();
  CheckRoom(id, job, worker, may_queue);
  CheckDispatch(job, change, step);
  CheckRouter(job, worker);
  if (!may_borrow && !job.may_have_claim) CheckTurn(id, job, worker);
  CheckResources(id, job_class, worker);

  job.may_have_claim = false;
  job.attempt = {.sent_ahead = !worker.has_free_slot() &&
                               SizeOf(job_class) == kOneSlot &&
                               !HasLenders(worker),
                 .sent_in = steps_,
                 .sent_on = worker.channel,
                 .size = SizeOn(worker, job)};
  CheckContainment(id, job, worker);
  if (job.attempt.sent_ahead) {
    ++coverage_["sent ahead"];
  } else {
    worker.last_turnover = now_.steady;
  }
  if (change.ticket() > job.last.ticket() + 1) ++coverage_["ticket skipped"];
  ++assignments_;
  last_chosen_ = change.worker();
  turns_[job_class.queue] = change.id();
}

void RuleChecker::CheckDispatch(const Job& job, const Change& change,
                                const Step& step) const {
  const JobId id(change.job_id());
  const Worker& worker = workers_.at(change.worker());
  uint32_t ticket = job.last.ticket() + 1;
  while (worker.tickets.contains({id.value(), ticket})) ++ticket;
  Require(
      change.ticket() == ticket && change.attempt() == job.last.attempt() + 1,
      "job ", id, " is sent under a wrong number");
  const Policy policy = catalog_->PolicyFor(job.job_class);
  const auto is_it = [&](const Dispatch& order) {
    return order.ticket.job == id && order.ticket.number == ticket &&
           order.attempt == change.attempt() &&
           (order.stuck_after == policy.stuck_after ||
            policy.stuck_when_overdue) &&
           order.stall_after == policy.stall_after &&
           order.timeout == policy.timeout &&
           order.size == SizeOn(worker, job) &&
           (order.beyond_slots == (order.size.millicpus < kMillicpusPerSlot) ||
            (order.beyond_slots && HasLenders(worker))) &&
           order.confined == job.job_class.confined &&
           (order.input_in_doubt || !job.input_in_doubt);
  };
  Require(step.worker_updates.contains(worker.channel) &&
              std::ranges::any_of(
                  step.worker_updates.at(worker.channel).dispatches, is_it),
          "job ", id, " is not sent as it is assigned");
}

void RuleChecker::CheckRouter(const Job& job, const Worker& chosen) {
  // A quarantine or a reservation leaves the router only some of the workers.
  if (MayBeBlockedByResource(job) || SizesMatter()) return;
  const uint32_t number = chosen.identity.id();
  const bool round_robin = options_.router == "round-robin";
  const auto is_better = [&](const auto& entry) {
    const auto& [other, worker] = entry;
    if (!worker.has_free_slot()) return false;
    const bool sooner =
        round_robin
            ? std::pair(other <= last_chosen_, other) <
                  std::pair(number <= last_chosen_, number)
            : worker.held * chosen.slots() < chosen.held * worker.slots();
    return (sooner || !chosen.has_free_slot()) && Serves(worker, job.job_class);
  };
  Require(options_.router == "single"
              ? OldestServing(job.job_class) == &chosen
              : std::ranges::none_of(workers_, is_better),
          "job ", job.last.job_id(), " does not go where the router ",
          options_.router, " should send it");
  if (workers_.size() > 1) ++coverage_[options_.router];
}

// Checks that no earlier job was passed over. That includes a job that needs a
// free slot or more room, as later jobs could otherwise starve it.
void RuleChecker::CheckTurn(JobId id, const Job& job, const Worker& worker) {
  const bool sizes_matter = SizesMatter();
  if (sizes_matter && job.job_class.queue == kInternalQueue) return;
  const int64_t own_turn = turns_[job.job_class.queue];
  for (const JobId other : waiting_) {
    const Job& rival = jobs_.at(other);
    const JobClass& job_class = rival.job_class;
    const bool first =
        job_class.queue == job.job_class.queue
            ? std::pair(job_class.priority, id) >
                  std::pair(job.job_class.priority, other)
            : rival.last.id() < own_turn && turns_[job_class.queue] < own_turn;
    if (!first || rival.early || MustWait(job_class) ||
        MayBeBlockedByResource(rival) ||
        (sizes_matter && MayPass(job, other, worker)))
      continue;
    Require(options_.router == "single" ? OldestServing(job_class) != &worker
                                        : !Serves(worker, job_class),
            "job ", id, " overtakes job ", other);
  }
}

void RuleChecker::CheckResources(JobId id, const JobClass& job_class,
                                 const Worker& worker) {
  for (const std::string& name : job_class.resources) {
    if (!job_class.is_probe_task && IsAtLimit(name)) {
      const auto lenders = std::ranges::count_if(open_, [&](JobId other) {
        const Job& holder = jobs_.at(other);
        return MayBeLending(holder) &&
               std::ranges::count(holder.job_class.resources, name) > 0;
      });
      Require(JobsThatMayBorrow().contains(id) &&
                  !IsAtLimit(name, static_cast<int32_t>(lenders)),
              "job ", id, " exceeds the limit of ", name);
    }
    auto found = quarantines_.find({name, worker.identity.name()});
    if (found == quarantines_.end()) found = quarantines_.find({name, ""});
    if (found == quarantines_.end()) continue;
    Quarantine& quarantine = found->second;
    const auto is_hung = [this](JobId probe) {
      return jobs_.at(probe).last.hold() == Change::HUNG;
    };
    Require(latest_wall_ >= quarantine.first_probe &&
                (job_class.is_probe_task || !CanRunProbeTask(found->first)) &&
                std::ranges::all_of(quarantine.probes, is_hung),
            "job ", id, " breaks the quarantine of ", name);
    Require(quarantine.probes.size() < 3, name, " gets a fourth stuck probe");
    quarantine.probes.insert(id);
    ++coverage_[job_class.is_probe_task ? "probe task" : "probe job"];
    if (quarantine.probes.size() == 3) ++coverage_["third probe"];
  }
}

void RuleChecker::CountStrikes(const Job& job, const Change& change) {
  const bool was_hung = job.last.hold() == Change::HUNG;
  const bool hangs = !was_hung && change.hold() == Change::HUNG;
  const bool moves = was_hung && change.hold() == Change::RUNNING;
  const bool succeeds = change.has_result() && !change.result().has_failure();
  const std::string& worker = workers_.at(change.worker()).identity.name();
  const v1::Failure::Reason reason = change.result().failure().reason();
  const bool killed = was_hung && (reason == v1::Failure::KILLED_STUCK ||
                                   reason == v1::Failure::TIMED_OUT);
  const auto reports = reports_.find(JobId(change.job_id()));
  const bool fails_by_itself =
      !was_hung && reports != reports_.end() && !reports->second.stopped &&
      (reason == v1::Failure::EXIT_CODE || reason == v1::Failure::SIGNAL ||
       reason == v1::Failure::HANDLER_ERROR);
  std::vector<std::string> names = job.job_class.resources;
  const bool automatic = names.empty();
  if (automatic) {
    const auto& suspects = (hangs ? change : job.last).suspects();
    names.assign(suspects.begin(), suspects.end());
    // A hang on a suspect does not count against the kind.
    if (!hangs || names.empty()) names.push_back(job.kind);
  }
  for (const std::string& name : names) {
    Strikes& here = strikes_[{name, worker}];
    Strikes& anywhere = strikes_[{name, ""}];
    if (moves || succeeds || (automatic && fails_by_itself))
      here = anywhere = {};
    if (killed && automatic && !IsKind(name)) here.killed = true;
    if (!hangs) continue;
    if (automatic) automatic_counted_at_[name] = now_.wall;
    // A hang on a worker where the resource is already quarantined says nothing
    // about the other workers.
    anywhere.least += here.most < 2 ? 1 : 0;
    ++anywhere.most;
    ++here.least;
    ++here.most;
  }
  for (auto& [scope, quarantine] : quarantines_) {
    if (hangs && quarantine.probes.contains(JobId(change.job_id())))
      quarantine.last_hang = now_.wall;
  }
  if (!moves && IsHeld(change)) return;
  for (auto& [scope, quarantine] : quarantines_)
    quarantine.probes.erase(JobId(change.job_id()));
}

void RuleChecker::CheckQuarantines() const {
  for (const auto& [scope, strikes] : strikes_) {
    Require(strikes.least < 2 || quarantines_.contains(scope) ||
                quarantines_.contains({scope.first, ""}),
            scope.first, " is not quarantined on '", scope.second, "'");
  }
  for (const auto& [scope, quarantine] : quarantines_) {
    Require(strikes_.contains(scope) && strikes_.at(scope).most >= 2,
            scope.first, " is quarantined on '", scope.second, "' for nothing");
  }
}

void RuleChecker::CheckNothingIdles(Duration wake) const {
  const bool single = options_.router == "single";
  const bool sizes_matter = SizesMatter();
  // These are the workers that could take a job, or were told that none is
  // waiting.
  std::vector<const Worker*> idle;
  for (const auto& [number, worker] : workers_) {
    if (sizes_matter || worker.has_free_slot() ||
        (worker.channel && !worker.identity.local() &&
         !worker.told_of_backlog)) {
      idle.push_back(&worker);
    }
  }
  for (const JobId id : waiting_) {
    const Job& job = jobs_.at(id);
    const JobClass& job_class = job.job_class;
    if (job.early) {
      Require(wake <= job.due - now_.wall,
              "the scheduler would sleep past job ", id);
      continue;
    }
    if (idle.empty() || MustWait(job_class)) continue;
    // Room that was kept for a job is freed in the step after it has started.
    if (sizes_matter && assignments_ > 0) continue;
    // The rules leave it to the scheduler when a probe is due. They also leave
    // it where the probe goes, if it is a task or the router prefers a worker.
    const bool may_choose_worker = single || job_class.is_probe_task;
    const auto blocks = [&](const std::string& name) {
      return IsAtLimit(name) ||
             (may_choose_worker ? HasQuarantine(name)
                                : quarantines_.contains({name, ""}));
    };
    if (std::ranges::any_of(job_class.resources, blocks)) continue;
    for (const Worker* worker : idle) {
      const std::string& host = worker->identity.name();
      const auto is_shut_there = [&](const std::string& name) {
        return quarantines_.contains({name, host});
      };
      if (!Serves(*worker, job_class) ||
          std::ranges::any_of(job_class.resources, is_shut_there) ||
          MayBeContained(job, *worker) ||
          (single &&
           (OldestServing(job_class) != worker || MayBeContained(job)))) {
        continue;
      }
      if (sizes_matter && (!SizeOn(*worker, job).FitsIn(worker->free()) ||
                           MayBeKeptFrom(id, *worker)))
        continue;
      FailRule("job ", id, " waits while ", host,
               worker->has_free_slot() ? " has a free slot"
                                       : " is not told of a backlog");
    }
  }
}

bool RuleChecker::Serves(const Worker& worker,
                         const JobClass& job_class) const {
  const auto& labels = worker.offer.labels();
  const auto has_label = [&](const auto& wanted) {
    return labels.contains(wanted.first) &&
           labels.at(wanted.first) == wanted.second;
  };
  return worker.channel && !worker.credit.draining() &&
         (worker.credit.running() > 0 || worker.credit.shared()) &&
         (job_class.task.empty()
              ? worker.offer.runs_commands()
              : std::ranges::count(worker.offer.tasks(), job_class.task) > 0) &&
         (worker.offer.manages_streams() || !job_class.needs_managed_streams) &&
         std::ranges::all_of(job_class.worker_labels, has_label) &&
         (!job_class.confined || !worker.offer.refuses_confined() ||
          std::ranges::count(worker.offer.handlers(), job_class.task) > 0) &&
         (!any_size_ || SizeOf(job_class).FitsIn(worker.capacity()));
}

const RuleChecker::Worker* RuleChecker::OldestServing(
    const JobClass& job_class) const {
  for (const auto& [number, worker] : workers_) {
    if (Serves(worker, job_class)) return &worker;
  }
  return nullptr;
}

// Whether a resource may be keeping such a job off some worker.
bool RuleChecker::MayBeBlockedByResource(const Job& job) const {
  return MayBeContained(job) ||
         std::ranges::any_of(job.job_class.resources,
                             [this](const std::string& name) {
                               return IsAtLimit(name) || HasQuarantine(name);
                             });
}

bool RuleChecker::HasQuarantine(const std::string& resource) const {
  const auto first = quarantines_.lower_bound({resource, ""});
  return first != quarantines_.end() && first->first.first == resource;
}

bool RuleChecker::CanRunProbeTask(const Scope& scope) const {
  const JobClass probe{.task =
                           catalog_->RulesForResource(scope.first).probe_task};
  return !probe.task.empty() &&
         std::ranges::any_of(workers_, [&](const auto& entry) {
           const std::string& host = entry.second.identity.name();
           return Serves(entry.second, probe) &&
                  (scope.second.empty()
                       ? !quarantines_.contains({scope.first, host})
                       : scope.second == host);
         });
}

bool RuleChecker::LacksKey(const JobClass& job_class) const {
  return job_class.key && !catalog_->keys.Has(job_class.key);
}

bool RuleChecker::IsSuspended(const JobClass& job_class) const {
  return suspended_.contains(std::string(kAttachmentSavedStatePrefix) +
                             job_class.attachment);
}

bool RuleChecker::MustWait(const JobClass& job_class) const {
  return IsPausedOrFull(job_class.queue) || LacksKey(job_class) ||
         IsSuspended(job_class) || IsAtClientLimit(job_class);
}

bool RuleChecker::IsAtClientLimit(const JobClass& job_class) const {
  return job_class.client_limit > 0 &&
         client_holders_.contains(job_class.attachment) &&
         client_holders_.at(job_class.attachment) >= job_class.client_limit;
}

bool RuleChecker::IsPausedOrFull(const std::string& queue,
                                 int32_t lent_places) const {
  const int32_t limit = catalog_->LimitOfQueue(queue);
  return paused_.contains(queue) ||
         (limit > 0 && queue_holders_.contains(queue) &&
          queue_holders_.at(queue) - lent_places >= limit);
}

bool RuleChecker::IsAtLimit(const std::string& resource,
                            int32_t lent_places) const {
  const int32_t limit = catalog_->RulesForResource(resource).limit;
  return limit > 0 && holders_.contains(resource) &&
         holders_.at(resource) - lent_places >= limit;
}

}  // namespace drover::sim
