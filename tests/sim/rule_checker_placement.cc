// The rules of which job goes where, and when.

#include <algorithm>

#include "server/model/attachment.h"
#include "tests/sim/rule_checker.h"

namespace drover::sim {

void Referee::CheckAssignment(Job& job, const Change& change,
                              const Step& step) {
  const JobId id(change.job_id());
  const Profile& profile = job.profile;
  Worker& worker = workers_.at(change.worker());
  Require(job.last.state() == v1::Job::ACCEPTED && !job.early &&
              job.not_before <= latest_wall_,
          "job ", id, " is sent before it is due");
  Require(Serves(worker, profile), "job ", id, " is sent to an unfit worker");
  Require(!IsShut(profile.queue), "job ", id,
          " is sent while its queue is paused or at its limit");
  Require(!LacksKey(profile), "job ", id, " is sent without its key");
  Require(!IsSuspended(profile), "job ", id,
          " is sent while its client is suspended");
  const bool may_queue =
      !profile.at_most_once && profile.resources.empty() && !job.last.doubted();
  Require(
      worker.held < worker.slots() + (may_queue ? worker.credit.ahead() : 0),
      "job ", id, " is sent without credit");
  CheckDispatch(job, change, step);
  CheckRouter(job, worker);
  CheckTurn(id, job, worker);
  CheckResources(id, profile, worker);

  job.attempt = {.sent_ahead = !worker.has_free_slot(),
                 .sent_in = steps_,
                 .sent_on = worker.link};
  if (job.attempt.sent_ahead) {
    ++sightings_["sent ahead"];
  } else {
    worker.last_turnover = now_.steady;
  }
  if (change.ticket() > job.last.ticket() + 1) ++sightings_["ticket skipped"];
  ++assignments_;
  last_chosen_ = change.worker();
  turns_[profile.queue] = change.id();
}

void Referee::CheckDispatch(const Job& job, const Change& change,
                            const Step& step) const {
  const JobId id(change.job_id());
  const Worker& worker = workers_.at(change.worker());
  uint32_t ticket = job.last.ticket() + 1;
  while (worker.tickets.contains({id.value(), ticket})) ++ticket;
  Require(
      change.ticket() == ticket && change.attempt() == job.last.attempt() + 1,
      "job ", id, " is sent under a wrong number");
  const Policy policy = catalog_->PolicyFor(job.profile);
  const auto is_it = [&](const Dispatch& order) {
    return order.ticket.job == id && order.ticket.number == ticket &&
           order.attempt == change.attempt() &&
           order.stuck_after == policy.stuck_after &&
           order.stall_after == policy.stall_after &&
           order.timeout == policy.timeout &&
           (order.input_in_doubt || !job.input_in_doubt);
  };
  Require(
      step.letters.contains(worker.link) &&
          std::ranges::any_of(step.letters.at(worker.link).dispatches, is_it),
      "job ", id, " is not sent as it is assigned");
}

void Referee::CheckRouter(const Job& job, const Worker& chosen) {
  // A quarantine leaves the router only some of the workers.
  if (IsHindered(job.profile)) return;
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
    return (sooner || !chosen.has_free_slot()) && Serves(worker, job.profile);
  };
  Require(options_.router == "single"
              ? OldestServing(job.profile) == &chosen
              : std::ranges::none_of(workers_, is_better),
          "job ", job.last.job_id(), " does not go where the router ",
          options_.router, " should send it");
  if (workers_.size() > 1) ++sightings_[options_.router];
}

// A job that needs a free slot counts too: later jobs that are sent ahead would
// starve it.
void Referee::CheckTurn(JobId id, const Job& job, const Worker& worker) {
  const int64_t own_turn = turns_[job.profile.queue];
  for (const JobId other : waiting_) {
    const Job& rival = jobs_.at(other);
    const Profile& profile = rival.profile;
    const bool first =
        profile.queue == job.profile.queue
            ? std::pair(profile.priority, id) >
                  std::pair(job.profile.priority, other)
            : rival.last.id() < own_turn && turns_[profile.queue] < own_turn;
    if (!first || rival.early || MustWait(profile) || IsHindered(profile))
      continue;
    Require(options_.router == "single" ? OldestServing(profile) != &worker
                                        : !Serves(worker, profile),
            "job ", id, " overtakes job ", other);
  }
}

void Referee::CheckResources(JobId id, const Profile& profile,
                             const Worker& worker) {
  for (const std::string& name : profile.resources) {
    Require(profile.probe || !IsAtLimit(name), "job ", id,
            " exceeds the limit of ", name);
    auto found = quarantines_.find({name, worker.identity.name()});
    if (found == quarantines_.end()) found = quarantines_.find({name, ""});
    if (found == quarantines_.end()) continue;
    Quarantine& quarantine = found->second;
    const ResourceRules& rules = catalog_->RulesForResource(name);
    const auto is_hung = [this](JobId probe) {
      return jobs_.at(probe).last.hold() == Change::HUNG;
    };
    Require(latest_wall_ >= quarantine.since + rules.probe_after &&
                (profile.probe || !CanRunProbeTask(found->first)) &&
                std::ranges::all_of(quarantine.probes, is_hung),
            "job ", id, " breaks the quarantine of ", name);
    Require(quarantine.probes.size() < 3, name, " gets a fourth stuck probe");
    quarantine.probes.insert(id);
    ++sightings_[profile.probe ? "probe task" : "probe job"];
    if (quarantine.probes.size() == 3) ++sightings_["third probe"];
  }
}

void Referee::CountStrikes(const Job& job, const Change& change) {
  const bool was_hung = job.last.hold() == Change::HUNG;
  const bool hangs = !was_hung && change.hold() == Change::HUNG;
  const bool moves = was_hung && change.hold() == Change::RUNNING;
  const bool succeeds = change.has_result() && !change.result().has_failure();
  const std::string& worker = workers_.at(change.worker()).identity.name();
  for (const std::string& name : job.profile.resources) {
    Strikes& here = strikes_[{name, worker}];
    Strikes& anywhere = strikes_[{name, ""}];
    if (moves || succeeds) here = anywhere = {};
    if (!hangs) continue;
    // A hang where the resource is known to be dead says nothing of the rest.
    anywhere.least += here.most < 2 ? 1 : 0;
    ++anywhere.most;
    ++here.least;
    ++here.most;
  }
  if (!moves && IsHeld(change)) return;
  for (auto& [scope, quarantine] : quarantines_)
    quarantine.probes.erase(JobId(change.job_id()));
}

void Referee::CheckQuarantines() const {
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

void Referee::CheckNothingIdles(Duration wake) const {
  const bool single = options_.router == "single";
  // Those that could take a job, or think that none is waiting.
  std::vector<const Worker*> idle;
  for (const auto& [number, worker] : workers_) {
    if (worker.has_free_slot() ||
        (worker.link && !worker.identity.local() && !worker.told_of_backlog)) {
      idle.push_back(&worker);
    }
  }
  for (const JobId id : waiting_) {
    const Job& job = jobs_.at(id);
    const Profile& profile = job.profile;
    if (job.early) {
      Require(wake <= job.due - now_.wall,
              "the scheduler would sleep past job ", id);
      continue;
    }
    if (idle.empty() || MustWait(profile)) continue;
    // Whether a probe is due is the scheduler's to say. So is where it goes,
    // when it is a task or when the router wants a certain worker.
    const bool choosy = single || profile.probe;
    const auto blocks = [&](const std::string& name) {
      return IsAtLimit(name) ||
             (choosy ? HasQuarantine(name) : quarantines_.contains({name, ""}));
    };
    if (std::ranges::any_of(profile.resources, blocks)) continue;
    for (const Worker* worker : idle) {
      const std::string& host = worker->identity.name();
      const auto is_shut_there = [&](const std::string& name) {
        return quarantines_.contains({name, host});
      };
      if (!Serves(*worker, profile) ||
          std::ranges::any_of(profile.resources, is_shut_there) ||
          (single && OldestServing(profile) != worker)) {
        continue;
      }
      Complain("job ", id, " waits while ", host,
               worker->has_free_slot() ? " has a free slot"
                                       : " is not told of a backlog");
    }
  }
}

bool Referee::Serves(const Worker& worker, const Profile& profile) {
  const auto& labels = worker.offer.labels();
  const auto has_label = [&](const auto& wanted) {
    return labels.contains(wanted.first) &&
           labels.at(wanted.first) == wanted.second;
  };
  return worker.link && !worker.credit.draining() &&
         (worker.credit.running() > 0 || worker.credit.shared()) &&
         (profile.task.empty()
              ? worker.offer.runs_commands()
              : std::ranges::count(worker.offer.tasks(), profile.task) > 0) &&
         (worker.offer.manages_streams() || !profile.needs_managed_streams) &&
         std::ranges::all_of(profile.worker_labels, has_label);
}

const Referee::Worker* Referee::OldestServing(const Profile& profile) const {
  for (const auto& [number, worker] : workers_) {
    if (Serves(worker, profile)) return &worker;
  }
  return nullptr;
}

// Whether a resource may be keeping such a job off some worker.
bool Referee::IsHindered(const Profile& profile) const {
  return std::ranges::any_of(profile.resources,
                             [this](const std::string& name) {
                               return IsAtLimit(name) || HasQuarantine(name);
                             });
}

bool Referee::HasQuarantine(const std::string& resource) const {
  const auto first = quarantines_.lower_bound({resource, ""});
  return first != quarantines_.end() && first->first.first == resource;
}

bool Referee::CanRunProbeTask(const Scope& scope) const {
  const Profile probe{.task =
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

bool Referee::LacksKey(const Profile& profile) const {
  return profile.key && !catalog_->keys.Has(profile.key);
}

bool Referee::IsSuspended(const Profile& profile) const {
  return suspended_.contains(std::string(kAttachmentMemoPrefix) +
                             profile.attachment);
}

bool Referee::MustWait(const Profile& profile) const {
  return IsShut(profile.queue) || LacksKey(profile) || IsSuspended(profile);
}

bool Referee::IsShut(const std::string& queue) const {
  const int32_t limit = catalog_->LimitOfQueue(queue);
  return paused_.contains(queue) ||
         (limit > 0 && queue_holders_.contains(queue) &&
          queue_holders_.at(queue) >= limit);
}

bool Referee::IsAtLimit(const std::string& resource) const {
  const int32_t limit = catalog_->RulesForResource(resource).limit;
  return limit > 0 && holders_.contains(resource) &&
         holders_.at(resource) >= limit;
}

}  // namespace drover::sim
