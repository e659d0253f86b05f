#include "tests/sim/referee.h"

#include <algorithm>
#include <variant>

#include "server/model/spec.h"

namespace drover::sim {
namespace {

using record::Change;

bool IsHeld(const Change& change) { return change.hold() != Change::NOT_HELD; }

bool Names(const std::vector<Ticket>& tickets, const Change& change) {
  return std::ranges::any_of(tickets, [&](const Ticket& ticket) {
    return ticket.job.value() == change.job_id() &&
           ticket.number == change.ticket();
  });
}

const Reply& ReplyTo(CallId call, const Step& step) {
  Require(std::ranges::count(step.replies, call, &Reply::call) == 1, "call ",
          call, " does not get exactly one reply");
  return *std::ranges::find(step.replies, call, &Reply::call);
}

}  // namespace

void Referee::Restart(Instant now, std::shared_ptr<const Catalog> catalog,
                      bool same_process) {
  catalog_ = std::move(catalog);
  for (auto& [id, worker] : workers_) {
    worker.link = LinkId();
    worker.last_heard = now.steady;
    worker.died_with_master = worker.identity.local() && !same_process;
  }
}

void Referee::Observe(Instant now, std::span<const Input> inputs,
                      const Step& step) {
  now_ = now;
  TakeIn(inputs, step);
  for (const AcceptedBatch& batch : step.commit.batches) {
    Require(batch.first.value() == std::ssize(jobs_) + 1, "job ids have a gap");
    JobId id = batch.first;
    for (const Submission::Job& job : batch.submission->jobs) {
      jobs_[id].profile = batch.submission->profiles[job.profile];
      ++id;
    }
    pipelines_.Accept(batch);
  }
  for (const JobId id : cancelled_) jobs_.at(id).cancel_asked = true;
  for (const Change& change : step.commit.changes) Follow(change, step);
  for (const JobId id : cancelled_) {
    const Change& last = jobs_.at(id).last;
    Require(last.state() == v1::Job::CANCELLED ||
                last.stop() == Change::CANCEL || rescheduled_.contains(id),
            "job ", id, " outlives its cancellation");
  }
  pipelines_.Finish(step, sightings_);
  CheckDepartures(step);
  CheckRecalls(step);
  CheckQuarantines();
  CheckNothingIdles(step);
}

void Referee::TakeIn(std::span<const Input> inputs, const Step& step) {
  cancelled_.clear();
  rescheduled_.clear();
  reported_lost_.clear();
  for (const Input& next : inputs) {
    if (const auto* from = std::get_if<input::FromWorker>(&next)) {
      Hear(*from, step);
    } else if (const auto* closed = std::get_if<input::LinkClosed>(&next)) {
      for (auto& [id, worker] : workers_) {
        if (worker.link != closed->link) continue;
        worker.link = LinkId();
        if (worker.identity.local()) worker.last_heard = now_.steady;
      }
    } else if (const auto* cancel = std::get_if<input::Cancel>(&next)) {
      const auto& ids = ReplyTo(cancel->call, step).affected;
      cancelled_.insert(ids.begin(), ids.end());
    } else if (const auto* again = std::get_if<input::Reschedule>(&next)) {
      // The reply leaves out a job that fails again at once.
      if (!ReplyTo(again->call, step).status.ok()) continue;
      for (const auto* group :
           {&again->revival.jobs, &again->revival.dependants}) {
        for (const StoredJob& job : *group)
          rescheduled_.emplace(job.last.job_id());
      }
    } else if (const auto* submit = std::get_if<input::Submit>(&next)) {
      ReplyTo(submit->call, step);
    } else if (const auto* release = std::get_if<input::Release>(&next)) {
      std::erase_if(strikes_, [&](const auto& entry) {
        return entry.first.first == release->resource;
      });
    } else if (const auto* pause = std::get_if<input::Pause>(&next)) {
      paused_.erase(pause->queue);
      if (pause->paused) paused_.insert(pause->queue);
    } else if (const auto* other = std::get_if<input::Reconfigure>(&next)) {
      catalog_ = other->catalog;
    }
  }
}

void Referee::Hear(const input::FromWorker& from, const Step& step) {
  const v1::WorkerMessage& message = from.message;
  const std::string& instance = message.hello().instance();
  auto found = std::ranges::find_if(workers_, [&](const auto& entry) {
    const Worker& worker = entry.second;
    return !worker.said_goodbye &&
           (message.has_hello() ? worker.identity.instance() == instance
                                : worker.link == from.link);
  });
  if (found == workers_.end() && message.has_hello()) {
    for (const record::Worker& identity : step.commit.workers) {
      if (identity.instance() != instance || workers_.contains(identity.id()))
        continue;
      found = workers_.emplace(identity.id(), Worker{identity}).first;
      break;
    }
    Require(found != workers_.end(), "worker ", instance, " is not recorded");
  }
  if (found == workers_.end()) return;
  Worker& worker = found->second;
  worker.link = message.goodbye() ? LinkId() : from.link;
  worker.said_goodbye = message.goodbye();
  worker.last_heard = now_.steady;
  if (message.has_offer()) worker.offer = message.offer();
  if (message.has_credit()) worker.credit = message.credit();
  for (const v1::Report& report : message.reports()) {
    if (report.result().failure().reason() == v1::Failure::WORKER_LOST)
      reported_lost_.emplace(report.job_id());
  }
}

void Referee::Follow(const Change& change, const Step& step) {
  Require(change.id() == ++last_change_, "change ids have a gap");
  if (!change.hidden()) events_.push_back(change.id());
  if (change.has_resource()) {
    const Scope scope(change.resource().name(), change.resource().worker());
    Require(change.resource().quarantined()
                ? quarantines_.emplace(scope, Quarantine{now_.wall}).second
                : quarantines_.erase(scope) == 1,
            "a resource's event changes nothing");
    ++sightings_[scope.second.empty() ? "quarantine"
                                      : "quarantine on a worker"];
    return;
  }
  const JobId id(change.job_id());
  // It marks a removal.
  if (!id) return;
  Job& job = jobs_.at(id);
  CheckTransition(job, change);
  pipelines_.Follow(change, sightings_);
  if (!IsHeld(job.last) && IsHeld(change)) CheckAssignment(job, change, step);
  if (IsHeld(job.last) && !IsHeld(change)) CheckEnding(job, change);
  if (IsHeld(job.last)) CountStrikes(job, change);

  const int taken = (IsHeld(change) ? 1 : 0) - (IsHeld(job.last) ? 1 : 0);
  if (taken != 0) workers_.at(change.worker()).held += taken;
  for (const std::string& name : job.profile.resources) holders_[name] += taken;
  queue_holders_[job.profile.queue] += taken;
  if (taken != 0) job.recalled_on = LinkId();
  if (change.state() == v1::Job::ACCEPTED && !change.hidden() &&
      !change.has_result()) {
    job.failures = job.interruptions = job.losses = 0;
  }
  if (!change.hidden()) {
    ++sightings_[v1::Job::State_Name(job.last.state()) + " to " +
                 v1::Job::State_Name(change.state())];
  }
  job.last = change;
  open_.insert(id);
  if (IsFinished(change.state()) && !IsHeld(change)) open_.erase(id);
}

void Referee::CheckTransition(const Job& job, const Change& change) const {
  const JobId id(change.job_id());
  const Change& last = job.last;
  const v1::Job::State from = last.state();
  const bool ends = IsHeld(last) && !IsHeld(change) && change.has_result();
  bool legal = false;
  switch (change.hidden() ? v1::Job::STATE_UNSPECIFIED : change.state()) {
    case v1::Job::ACCEPTED:
      legal = last.revision() == 0 || ends ||
              (rescheduled_.contains(id) &&
               (IsFinished(from) || from == v1::Job::STUCK));
      break;
    case v1::Job::STARTED:
      legal = last.hold() == Change::SENT ||
              (from == v1::Job::STUCK && last.stop() == Change::NOT_STOPPED);
      break;
    case v1::Job::STUCK:
      legal = from == v1::Job::STARTED && change.has_diagnosis();
      break;
    case v1::Job::COMPLETED:
      legal = ends;
      break;
    case v1::Job::FAILED:
      legal = ends || (from == v1::Job::ACCEPTED && last.blocked());
      break;
    case v1::Job::CANCELLED:
      legal = job.cancel_asked && !IsFinished(from) &&
              (!IsHeld(change) || change.stop() == Change::SUPERSEDE);
      break;
    default:
      legal = change.state() == from;
  }
  Require(legal && change.revision() == last.revision() + 1, "job ", id,
          " may not go from ", v1::Job::State_Name(from), " to ",
          v1::Job::State_Name(change.state()));
  Require(!IsHeld(last) || (change.ticket() == last.ticket() &&
                            change.worker() == last.worker()),
          "job ", id, " is assigned while an attempt lives");
  Require(change.stop() != Change::KILL || change.state() == v1::Job::STUCK,
          "job ", id, " is killed without being recorded STUCK");
  const std::string& payload = change.result().payload();
  Require(payload.empty() || payload.starts_with(Signature(id, last.attempt())),
          "job ", id, " has the result of another attempt");
}

void Referee::CheckAssignment(const Job& job, const Change& change,
                              const Step& step) {
  const JobId id(change.job_id());
  const Profile& profile = job.profile;
  const Worker& worker = workers_.at(change.worker());
  Require(job.last.state() == v1::Job::ACCEPTED &&
              job.last.due_us() <= change.time_us(),
          "job ", id, " is sent before it is due");
  Require(change.ticket() == job.last.ticket() + 1 &&
              change.attempt() == job.last.attempt() + 1,
          "job ", id, " is sent under a wrong number");
  Require(Serves(worker, profile), "job ", id, " is sent to an unfit worker");
  Require(!IsShut(profile.queue), "job ", id,
          " is sent while its queue is paused or at its limit");
  std::vector<Ticket> sent;
  for (const Dispatch& order : step.letters.at(worker.link).dispatches)
    sent.push_back(order.ticket);
  Require(Names(sent, change), "job ", id, " is assigned and not sent");
  const bool may_queue = !profile.at_most_once && profile.resources.empty();
  Require(worker.held <
              worker.credit.running() + (may_queue ? worker.credit.ahead() : 0),
          "job ", id, " is sent without credit");
  if (worker.held >= worker.credit.running()) ++sightings_["sent ahead"];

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
    Require(now_.wall >= quarantine.since + rules.probe_after &&
                (profile.probe || !CanRunProbeTask(found->first)) &&
                std::ranges::all_of(quarantine.probes, is_hung),
            "job ", id, " breaks the quarantine of ", name);
    Require(quarantine.probes.size() < 3, name, " gets a fourth stuck probe");
    quarantine.probes.insert(id);
    ++sightings_[profile.probe ? "probe task" : "probe job"];
    if (quarantine.probes.size() == 3) ++sightings_["third probe"];
  }
}

void Referee::CheckEnding(Job& job, const Change& change) {
  const JobId id(change.job_id());
  const v1::Job::State state = change.state();
  if (job.last.stop() == Change::SUPERSEDE) {
    ++sightings_["superseded attempt"];
    return Require(change.hidden(), "a superseded attempt changes job ", id);
  }
  if (job.last.stop() == Change::CANCEL)
    return Require(state == v1::Job::CANCELLED, "job ", id,
                   " is not cancelled");
  if (!change.has_result()) {
    Require(job.last.hold() == Change::SENT, "job ", id, " has no result");
    job.losses += change.attempt() == job.last.attempt() ? 1 : 0;
    return;
  }
  const bool failed = change.result().has_failure();
  if (failed)
    ++sightings_[v1::Failure::Reason_Name(change.result().failure().reason())];
  const Duration pause(
      std::max<int64_t>(change.due_us() - change.time_us(), 0));
  const Duration period = job.profile.repeat_after;
  if (failed && MustRunAgain(job, change)) {
    const Duration longest = catalog_->PolicyFor(job.profile).retry_backoff *
                             (1 << job.failures) / 2;
    Require(state == v1::Job::ACCEPTED && pause <= longest, "job ", id,
            " is not run again in time");
  } else if (period > Duration(0)) {
    Require(state == v1::Job::ACCEPTED && pause == period, "periodic job ", id,
            " is not put back for its period");
    job.failures = job.interruptions = job.losses = 0;
    ++sightings_["repeat"];
  } else {
    Require(state == (failed ? v1::Job::FAILED : v1::Job::COMPLETED), "job ",
            id, " was ", v1::Job::State_Name(job.last.state()),
            " and must finish, but is ", v1::Job::State_Name(state));
  }
}

bool Referee::MustRunAgain(Job& job, const Change& change) {
  if (job.last.state() == v1::Job::STUCK || job.profile.at_most_once)
    return false;
  if (change.result().failure().reason() != v1::Failure::WORKER_LOST)
    return ++job.failures < catalog_->PolicyFor(job.profile).max_attempts;
  const bool goodbye = workers_.at(change.worker()).said_goodbye;
  if (goodbye) ++sightings_["drained attempt"];
  if (goodbye && !reported_lost_.contains(JobId(change.job_id()))) return true;
  ++job.losses;
  if (!goodbye && job.last.hold() != Change::SENT) ++job.interruptions;
  const bool at_once =
      change.state() == v1::Job::ACCEPTED && change.due_us() == 0;
  if (!at_once) ++sightings_["interrupted too often"];
  return job.interruptions <= 3 && (job.losses <= 3 || at_once);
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

void Referee::CheckDepartures(const Step& step) {
  const auto must_go = [this](const Worker& worker) {
    const bool leased = !worker.identity.local() || !worker.link;
    return worker.said_goodbye || worker.died_with_master ||
           (leased && now_.steady >= worker.last_heard + kLease);
  };
  for (const record::Worker& identity : step.commit.workers) {
    if (!identity.gone()) continue;
    const Worker& worker = workers_.at(identity.id());
    Require(must_go(worker), identity.instance(), " is dropped in its lease");
    Require(worker.held == 0, identity.instance(), " takes jobs with it");
    workers_.erase(identity.id());
    for (auto& [scope, strikes] : strikes_) {
      if (scope.second == identity.name()) strikes.least = 0;
    }
  }
  for (const auto& [id, worker] : workers_)
    Require(!must_go(worker), worker.identity.instance(),
            " outlives its lease");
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

void Referee::CheckRecalls(const Step& step) {
  for (const JobId id : open_) {
    Job& job = jobs_.at(id);
    if (job.last.hold() != Change::SENT || !paused_.contains(job.profile.queue))
      continue;
    const LinkId link = workers_.at(job.last.worker()).link;
    if (step.letters.contains(link) &&
        Names(step.letters.at(link).recalls, job.last)) {
      job.recalled_on = link;
      ++sightings_["recalled for a pause"];
    }
    Require(!link || job.recalled_on == link, "job ", id,
            " is not taken back though its queue is paused");
  }
}

void Referee::CheckNothingIdles(const Step& step) const {
  const Duration wake = step.wake_after.value_or(Duration::max());
  Require(wake > Duration(0), "the scheduler asks to be woken at once");
  for (const JobId id : open_) {
    const Job& job = jobs_.at(id);
    if (IsHeld(job.last) || job.last.blocked()) continue;
    if (const Duration left = FromMicros(job.last.due_us()) - now_.wall;
        left > Duration(0)) {
      Require(wake <= left, "the scheduler would sleep past job ", id);
      continue;
    }
    if (IsShut(job.profile.queue)) continue;
    // Whether a probe is due is the scheduler's to say. So is where it goes,
    // when it is a task or when the router wants a certain worker.
    const bool choosy = single_router_ || job.profile.probe;
    for (const auto& [number, worker] : workers_) {
      const std::string& host = worker.identity.name();
      const auto blocks = [&](const std::string& name) {
        const auto first = quarantines_.lower_bound({name, ""});
        const bool any =
            first != quarantines_.end() && first->first.first == name;
        return IsAtLimit(name) || quarantines_.contains({name, host}) ||
               (any && (choosy || first->first.second.empty()));
      };
      if (!Serves(worker, job.profile)) continue;
      Require(worker.held >= worker.credit.running() ||
                  std::ranges::any_of(job.profile.resources, blocks),
              "job ", id, " waits while ", host, " has a free slot");
      if (single_router_) break;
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
         (profile.task.empty()
              ? worker.offer.runs_commands()
              : std::ranges::count(worker.offer.tasks(), profile.task) > 0) &&
         std::ranges::all_of(profile.worker_labels, has_label);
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
