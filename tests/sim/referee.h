// Drover's rules, checked against what goes into and comes out of each step.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "server/scheduler/step.h"
#include "tests/sim/pipeline_rules.h"
#include "tests/sim/world.h"

namespace drover::sim {

// Knows nothing of the scheduler's insides. It is a value, so one that has seen
// only written steps can take the place of one that has seen more.
class Referee {
 public:
  struct Job {
    Profile profile;
    record::Change last;
    // Since it was last accepted, rescheduled or repeated.
    int32_t failures = 0;
    int32_t interruptions = 0;
    // Also those before it was known to have started.
    int32_t losses = 0;
    bool cancel_asked = false;
    // The channel on which its assignment was last recalled.
    LinkId recalled_on;
  };

  explicit Referee(bool single_router) : single_router_(single_router) {}

  void Restart(Instant now, std::shared_ptr<const Catalog> catalog,
               bool same_process);
  // Throws if the step breaks a rule. Any Reconfigure or Release must come
  // before the other inputs, and any Sweep after them.
  void Observe(Instant now, std::span<const Input> inputs, const Step& step);

  const std::map<JobId, Job>& jobs() const { return jobs_; }
  const std::set<JobId>& open_jobs() const { return open_; }
  bool IsRemoved(JobId id) const { return pipelines_.IsRemoved(id); }
  // Their ids, rising.
  const std::vector<int64_t>& events() const { return events_; }
  const Sightings& sightings() const { return sightings_; }

 private:
  using Change = record::Change;

  struct Worker {
    record::Worker identity;
    LinkId link;
    SteadyTime last_heard;
    v1::Offer offer;
    v1::Credit credit;
    int32_t held = 0;
    bool said_goodbye = false;
    bool died_with_master = false;
  };

  // Hangs with no success in between. The rules leave it open whether some
  // count, hence a range.
  struct Strikes {
    int32_t least = 0;
    int32_t most = 0;
  };

  struct Quarantine {
    WallTime since;
    std::set<JobId> probes;
  };

  void TakeIn(std::span<const Input> inputs, const Step& step);
  void Hear(const input::FromWorker& from, const Step& step);
  void Follow(const Change& change, const Step& step);
  void CheckTransition(const Job& job, const Change& change) const;
  void CheckAssignment(const Job& job, const Change& change, const Step& step);
  void CheckEnding(Job& job, const Change& change);
  bool MustRunAgain(Job& job, const Change& change);
  void CountStrikes(const Job& job, const Change& change);
  void CheckDepartures(const Step& step);
  void CheckQuarantines() const;
  void CheckRecalls(const Step& step);
  void CheckNothingIdles(const Step& step) const;
  static bool Serves(const Worker& worker, const Profile& profile);
  bool CanRunProbeTask(const Scope& scope) const;
  bool IsAtLimit(const std::string& resource) const;
  bool IsShut(const std::string& queue) const;

  bool single_router_;
  std::shared_ptr<const Catalog> catalog_;
  Instant now_;
  int64_t last_change_ = 0;
  std::vector<int64_t> events_;
  std::map<JobId, Job> jobs_;
  std::set<JobId> open_;
  std::map<uint32_t, Worker> workers_;
  std::map<std::string, int32_t> holders_;
  std::map<Scope, Strikes> strikes_;
  std::map<Scope, Quarantine> quarantines_;
  std::set<std::string> paused_;
  // How many attempts each queue has.
  std::map<std::string, int32_t> queue_holders_;
  PipelineRules pipelines_;
  Sightings sightings_;

  // Of the step at hand.
  std::set<JobId> cancelled_;
  std::set<JobId> rescheduled_;
  std::set<JobId> reported_lost_;
};

}  // namespace drover::sim
