// Checks the rules for automatic resources: suspects, and kinds of job.

#include <algorithm>

#include "server/model/job_kind.h"
#include "server/model/spec.h"
#include "tests/sim/rule_checker.h"

namespace drover::sim {
namespace {

// The scheduler may forget the hangs of an automatic resource that has been
// idle for longer than this.
constexpr Duration kRememberedFor = std::chrono::minutes(10);

}  // namespace

std::vector<std::string> RuleChecker::AutomaticResourcesOf(const Job& job) {
  if (!job.job_class.resources.empty()) return {};
  std::vector<std::string> names(job.last.suspects().begin(),
                                 job.last.suspects().end());
  names.push_back(job.kind);
  return names;
}

RuleChecker::Load RuleChecker::LoadOf(const std::string& name,
                                      const Worker& worker) const {
  Load load;
  std::map<std::string, int32_t> by_suspect;
  for (const JobId id : worker.jobs) {
    const Job& job = jobs_.at(id);
    const bool hung = job.last.hold() == Change::HUNG;
    load.stuck_of_any += hung ? 1 : 0;
    const auto& suspects = job.last.suspects();
    const bool by_kind = job.job_class.resources.empty() && job.kind == name;
    if (!by_kind && std::ranges::count(suspects, name) == 0) continue;
    ++(hung ? load.stuck : load.moving);
    if (hung && by_kind && !suspects.empty()) ++by_suspect[suspects[0]];
  }
  // The attempts that hang on one suspect do not count against their kind.
  int32_t most = 0;
  for (const auto& [suspect, stuck] : by_suspect) most = std::max(most, stuck);
  load.stuck -= most;
  return load;
}

bool RuleChecker::IsDownToReserve(const Worker& worker, const Load& load) {
  const int32_t free = worker.credit.max_limbo() - load.stuck_of_any;
  return free <= worker.credit.slots() || 4 * free <= worker.credit.max_limbo();
}

bool RuleChecker::IsBelowPlainPool(const Worker& worker, const Load& load) {
  const bool shares_pool = load.stuck > 0 && IsDownToReserve(worker, load);
  return load.moving + (shares_pool ? load.stuck_of_any : load.stuck) <
         worker.credit.slots();
}

bool RuleChecker::HasItsShareOfLimbo(const std::string& name,
                                     const Worker& worker, const Load& load) {
  const int32_t free = worker.credit.max_limbo() - load.stuck_of_any;
  return load.stuck > 0 &&
         (IsDownToReserve(worker, load) ||
          (IsKind(name) && load.stuck + worker.credit.slots() > free));
}

RuleChecker::Strikes RuleChecker::StrikesOf(const Scope& scope) const {
  const auto strikes = strikes_.find(scope);
  return strikes == strikes_.end() ? Strikes() : strikes->second;
}

// A wrong guess is cheap: a job is never held back from a worker on which a
// plain pool would start it.
bool RuleChecker::MayBeContained(const Job& job, const Worker& worker) const {
  const std::string& host = worker.identity.name();
  const auto may_hold_back = [&](const std::string& name) {
    const Load load = LoadOf(name, worker);
    if (IsBelowPlainPool(worker, load) && !StrikesOf({name, host}).killed)
      return false;
    return quarantines_.contains({name, ""}) ||
           quarantines_.contains({name, host}) ||
           HasItsShareOfLimbo(name, worker, load);
  };
  return worker.credit.slots() > 0 &&
         std::ranges::any_of(AutomaticResourcesOf(job), may_hold_back);
}

bool RuleChecker::MayBeContained(const Job& job) const {
  return std::ranges::any_of(workers_, [&](const auto& entry) {
    return MayBeContained(job, entry.second);
  });
}

void RuleChecker::CheckContainment(JobId id, const Job& job,
                                   const Worker& worker) {
  const int32_t slots = worker.credit.slots();
  if (slots == 0) return;
  const std::string& host = worker.identity.name();
  for (const std::string& name : AutomaticResourcesOf(job)) {
    const Load load = LoadOf(name, worker);
    const bool has_share = HasItsShareOfLimbo(name, worker, load);
    auto found = quarantines_.find({name, host});
    if (found == quarantines_.end()) found = quarantines_.find({name, ""});
    if (!has_share && found == quarantines_.end()) continue;
    Require(!job.attempt.sent_ahead, "job ", id, " is sent ahead though ", name,
            " is contained");
    if (IsBelowPlainPool(worker, load)) {
      ++coverage_["let through as by a plain pool"];
      continue;
    }
    Require(!has_share, "job ", id, " is sent though ", name,
            " has its share of limbo");
    Quarantine& quarantine = found->second;
    const auto is_hung = [this](JobId probe) {
      return jobs_.at(probe).last.hold() == Change::HUNG;
    };
    Require(latest_wall_ >= quarantine.first_probe &&
                std::ranges::all_of(quarantine.probes, is_hung),
            "job ", id, " breaks the quarantine of ", name);
    const bool late_probe_is_due =
        !name.starts_with("mount:") &&
        (latest_wall_ - quarantine.last_hang >= std::chrono::hours(1));
    Require(
        late_probe_is_due ||
            load.moving + std::min(load.stuck, StrikesOf({name, host}).least) <
                3 * std::max(slots, 2),
        name, " gets too many stuck jobs");
    quarantine.probes.insert(id);
    ++coverage_[IsKind(name) ? "probe of a kind" : "probe of a suspect"];
  }
}

void RuleChecker::CheckSuspects(const Job& job, const Change& change) {
  const JobId id(change.job_id());
  const auto reports = reports_.find(id);
  const bool may_have_any =
      job.job_class.resources.empty() && job.job_class.queue != kInternalQueue;
  Require(may_have_any || change.suspects().empty(), "job ", id,
          " must not have suspects");
  if (!may_have_any || reports == reports_.end()) return;
  const std::string& returned_for = reports->second.returned_for;
  if (returned_for.empty() || IsHeld(change) ||
      job.last.stop() != Change::NOT_STOPPED)
    return;
  Require(std::ranges::count(change.suspects(), returned_for) == 1 &&
              change.attempt() == job.last.attempt() - 1 &&
              change.interruptions() == job.last.interruptions(),
          "job ", id, " does not simply gain the suspect ", returned_for);
  ++coverage_["returned for a suspect"];
}

void RuleChecker::AllowForgetting() {
  for (auto& [scope, strikes] : strikes_) {
    const auto counted = automatic_counted_at_.find(scope.first);
    if (counted != automatic_counted_at_.end() &&
        latest_wall_ - counted->second > kRememberedFor)
      strikes.least = 0;
  }
}

void RuleChecker::CheckSuspectsAreTold() const {
  for (const auto& [scope, quarantine] : quarantines_) {
    const std::string& name = scope.first;
    if (IsKind(name) || !automatic_counted_at_.contains(name)) continue;
    for (const auto& [number, worker] : workers_) {
      Require(
          !worker.channel || (worker.suspects != nullptr &&
                              std::ranges::count(*worker.suspects, name) > 0),
          worker.identity.instance(), " is not told of the suspect ", name);
    }
  }
}

}  // namespace drover::sim
