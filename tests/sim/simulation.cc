#include "tests/sim/simulation.h"

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "server/model/attachment.h"
#include "server/model/schedule_request.h"
#include "server/model/spec.h"
#include "tests/sim/network.h"
#include "tests/sim/rule_checker.h"
#include "tests/sim/scheduler_dump.h"
#include "tests/sim/store_checker.h"
#include "tests/sim/stored_scheduler.h"
#include "tests/sim/workload.h"

namespace drover::sim {
namespace {

constexpr Duration kTimeToFinish = std::chrono::hours(1);
constexpr std::array kRouters = {"least-loaded", "round-robin", "single"};

struct Scale {
  int machines = 0;
  int ticks_of_trouble = 0;
  // Multiplies the rate of new jobs and of the workers' faults.
  int pace = 1;
  // Turns on every kind of fault. It is for a large run, of which there is only
  // one.
  bool every_fault = false;
};

// Most runs are small, because many short runs try more starting states than a
// few long ones.
Scale ChooseScale(Random& random, std::optional<int> workers) {
  if (workers) return {*workers, 1000, std::max(*workers / 4, 1), true};
  if (random.Percent(75))
    return {random.Between(1, 3), random.Between(30, 130)};
  if (random.Percent(90))
    return {random.Between(1, 4), random.Between(130, 400)};
  return {random.Between(5, 12), random.Between(200, 400), 2};
}

struct UnwrittenStep {
  Instant time;
  std::vector<Input> inputs;
  Step step;
};

class Simulation {
 public:
  explicit Simulation(const Scenario& scenario)
      : trace_(scenario.trace),
        world_{.random = Random(scenario.seed),
               .has_sizes = scenario.seed % 5 >= 3},
        scale_(ChooseScale(random_, scenario.workers)),
        options_{.lease = kLease,
                 .router = kRouters[scenario.seed % kRouters.size()],
                 .max_unfinished_jobs =
                     int64_t{scale_.pace} * random_.Between(20, 60),
                 .max_distinct_bytes = random_.Percent(10)
                                           ? scale_.pace * size_t{15'000}
                                           : kMaxDistinctBytes,
                 .seed = scenario.seed},
        catalog_(RandomCatalog(random_, scale_.pace, world_.has_sizes)),
        network_(scale_.machines, world_, inputs_) {
    if (world_.has_sizes) written_.ExpectSizes();
    if (one_kind_) world_.dead.emplace(kCauses[0], "");
    Restart(/*same_process=*/false);
  }

  Coverage Run() {
    const std::vector<Fault> faults = ChooseFaults();
    for (int tick = 0; tick < scale_.ticks_of_trouble; ++tick) {
      for (const Fault& fault : faults) {
        if (fault.needs_master && outage_) continue;
        for (int i = 0; i < fault.tries; ++i) {
          if (random_.Between(1, 1000) <= fault.per_mille) fault.strike();
        }
      }
      Tick(random_.Millis(1, 400));
    }
    Heal();
    store_checker_.Check(master_.Read(), written_);
    RemoveEverything();
    for (const auto& [what, times] : written_.coverage()) seen_[what] += times;
    return std::move(seen_);
  }

 private:
  struct Fault {
    std::function<void()> strike;
    // The chance of this fault each time that a tick draws one.
    int per_mille = 0;
    int tries = 1;
    bool needs_master = true;
  };

  // The master is down, or cannot write.
  struct Outage {
    Duration end{0};
    bool same_process = false;
  };

  // Each run has many faults of some kinds and none of others, so that the
  // severe ones do not hide the effects of the subtle ones.
  std::vector<Fault> ChooseFaults() {
    std::vector<Fault> faults;
    const auto perhaps = [this](int most) {
      return !scale_.every_fault && random_.Percent(40)
                 ? 0
                 : random_.Between(1, most);
    };
    const auto add = [&](auto fault, int per_mille, int tries = 1) {
      faults.push_back({[this, fault] { (this->*fault)(); }, per_mille, tries});
    };
    for (const auto fault :
         {&Simulation::Cancel, &Simulation::Reschedule, &Simulation::Release,
          &Simulation::Reconfigure, &Simulation::StallDisk, &Simulation::Pause,
          &Simulation::Sweep, &Simulation::WriteSavedState,
          &Simulation::Suspend}) {
      add(fault, perhaps(70));
    }
    if (world_.has_sizes) add(&Simulation::Await, perhaps(900), scale_.pace);
    add(&Simulation::CrashMaster, perhaps(20));
    add(&Simulation::FailCommit, perhaps(20));
    add(&Simulation::SetClock, random_.Percent(15) ? 20 : 0);
    add(&Simulation::CrashOnPoison,
        scale_.pace == 1 && random_.Percent(15) ? 700 : 0);
    add(&Simulation::Submit, random_.Between(50, 200), scale_.pace);
    for (const auto fault :
         {&Network::CrashWorker, &Network::DrainWorker, &Network::ResizeWorker,
          &Network::ReloadWorker, &Network::ExpelWorker, &Network::Partition,
          &Network::BreakChannel, &Network::SendStrayReport,
          &Network::TakeOverWorker}) {
      const bool mild =
          fault == &Network::BreakChannel || fault == &Network::SendStrayReport;
      faults.push_back({[this, fault] { (network_.*fault)(); },
                        perhaps(mild ? 150 : 30), scale_.pace, false});
    }
    faults.push_back({[this] { network_.FlipResource(); },
                      random_.Between(5, 40), 2, false});
    return faults;
  }

  Instant Now() const {
    Instant now = At(world_.now);
    now.wall += world_.clock_error;
    return now;
  }

  int last_job() const {
    return static_cast<int>(written_.jobs().last().value());
  }

  void Submit() {
    v1::ScheduleRequest request;
    const v1::JobSpec common = RandomJob(random_, Now().wall);
    for (int count = random_.Between(1, 6); count > 0; --count)
      *request.add_jobs() =
          random_.Percent(50) ? common : RandomJob(random_, Now().wall);
    for (v1::JobSpec& spec : *request.mutable_jobs()) {
      if (!one_kind_) break;
      spec.Clear();
      spec.mutable_task()->set_name("noop");
    }
    for (v1::JobSpec& spec : *request.mutable_jobs()) {
      if (world_.has_sizes) AddRandomSize(random_, spec);
    }
    if (random_.Percent(20)) request.mutable_defaults()->set_queue("bulk");
    if (random_.Percent(20)) {
      v1::Attachment& attachment =
          *request.mutable_defaults()->mutable_attachment();
      attachment.set_name(random_.Pick(kAttachments));
      attachment.set_sends_input(random_.Percent(50));
      if (random_.Percent(50))
        attachment.set_max_running(random_.Between(1, 3));
    }
    if (random_.Percent(40)) AddDependencies(random_, last_job(), request);
    ++last_call_;
    if (random_.Percent(30))
      request.set_request_id(std::to_string(last_call_.value()));
    const auto read = ParseSchedule(request.SerializeAsString(), *catalog_);
    // All indexes point the same way, so only a repeated unique key can make a
    // cycle.
    const auto keyless = [](auto& job) { return job.unique_key().empty(); };
    if (absl::StrContains(read.status().message(), "cycle") &&
        !std::ranges::all_of(request.jobs(), keyless))
      return;
    input::Submit call = master_.MakeSubmit(last_call_, Must(read));
    if (random_.Percent(20))
      call.saved_states = {
          {.key = random_.Pick(kSavedStates), .value = "", .index_count = 1}};
    inputs_.emplace_back(std::move(call));
  }

  // Picks some jobs, mostly unfinished ones, as races happen on those.
  std::vector<JobId> SomeJobs() {
    std::set<JobId> ids;
    if (last_job() > 0) ids.emplace(random_.Between(1, last_job()));
    for (const JobId id : written_.open_jobs()) {
      const bool hung =
          written_.jobs().at(id).last.hold() == record::Change::HUNG;
      if (random_.Percent(hung ? 30 : 5)) ids.insert(id);
    }
    std::erase_if(ids, [this](JobId id) { return written_.IsRemoved(id); });
    return {ids.begin(), ids.end()};
  }

  // Makes an attempt wait for some other jobs, or for none. It ends in its own
  // time all the same, so that no wait is a deadlock.
  void Await() {
    std::vector<JobId> held;
    for (const JobId id : ahead_.open_jobs()) {
      if (IsHeld(ahead_.jobs().at(id).last)) held.push_back(id);
    }
    if (held.empty()) return;
    const JobId id = random_.Pick(held);
    const record::Change& last = ahead_.jobs().at(id).last;
    input::Await await{ahead_.InstanceOf(last.worker()), {id, last.ticket()}};
    while (random_.Percent(75))
      await.jobs.push_back(random_.Pick(ahead_.open_jobs()));
    inputs_.emplace_back(std::move(await));
  }

  void Cancel() {
    inputs_.emplace_back(input::Cancel{++last_call_, SomeJobs()});
  }

  void Reschedule() {
    if (rescheduling_) return;
    std::vector<JobId> ids = SomeJobs();
    for (JobId id(std::max(last_job() - 20, 1)); written_.jobs().contains(id);
         ++id) {
      if (IsFinished(written_.jobs().at(id).last.state()) &&
          !written_.IsRemoved(id) && random_.Percent(15))
        ids.push_back(id);
    }
    SortDistinct(ids);
    rescheduling_ = ++last_call_;
    inputs_.emplace_back(
        master_.MakeReschedule(rescheduling_, ids, random_.Percent(20)));
  }

  // Plans a round of retention, which reaches the scheduler some time later.
  void Sweep() {
    if (rescheduling_) return;
    sweep_ = master_.MakeSweep(++last_call_, catalog_->retention, Now().wall);
    if (sweep_) rescheduling_ = last_call_;
  }

  void Pause() {
    inputs_.emplace_back(
        input::Pause{++last_call_, random_.Pick(kQueues), random_.Percent(35)});
  }

  void Suspend() {
    SetSuspended(random_.Pick(kAttachments), random_.Percent(40));
  }

  void SetSuspended(const std::string& attachment, bool suspended) {
    SavedStateWrite saved_state{
        .key = std::string(kAttachmentSavedStatePrefix) + attachment};
    if (suspended) {
      record::Attachment value;
      value.set_suspended(true);
      saved_state.value = value.SerializeAsString();
    }
    inputs_.emplace_back(
        input::WriteSavedStates{++last_call_, {std::move(saved_state)}});
  }

  void Release() {
    inputs_.insert(inputs_.begin(),
                   input::Release{++last_call_, random_.Pick(kReleased)});
  }

  void Reconfigure() {
    UseCatalog(RandomCatalog(random_, scale_.pace, world_.has_sizes));
  }

  void UseCatalog(std::shared_ptr<const Catalog> catalog) {
    std::erase_if(inputs_, [](const Input& next) {
      return std::holds_alternative<input::Reconfigure>(next);
    });
    catalog_ = std::move(catalog);
    inputs_.insert(inputs_.begin(), input::Reconfigure{catalog_});
  }

  // Writes a saved state that refers to an open job, or deletes one.
  void WriteSavedState() {
    SavedStateWrite saved_state{.key = random_.Pick(kSavedStates)};
    if (!ahead_.open_jobs().empty() && random_.Percent(50)) {
      saved_state.value = "";
      saved_state.jobs = {random_.Pick(ahead_.open_jobs())};
    }
    inputs_.emplace_back(
        input::WriteSavedStates{++last_call_, {std::move(saved_state)}});
  }

  void StallDisk() {
    disk_busy_until_ = world_.now + random_.Millis(100, 3000);
  }

  void SetClock() { world_.clock_error += random_.Millis(-20'000, 20'000); }

  // Restarts the master. This also stands for a takeover by another replica, so
  // the options may change.
  void CrashMaster() {
    if (scale_.pace == 1 && random_.Percent(20))
      options_.router = random_.Pick(kRouters);
    ++seen_["crash"];
    options_.taken_over_instance =
        random_.Percent(50) ? network_.TakeOverLocalWorker() : "";
    LoseMaster(/*same_process=*/false);
  }

  void FailCommit() {
    ++seen_["failed commit"];
    LoseMaster(/*same_process=*/true);
  }

  // A few jobs bring the master down whenever they run.
  void CrashOnPoison() {
    const auto strikes = [this](JobId id) {
      return id.value() % 16 == 0 &&
             written_.jobs().at(id).last.hold() == record::Change::RUNNING;
    };
    if (std::ranges::any_of(written_.open_jobs(), strikes)) CrashMaster();
  }

  // Loses the master's state. Some steps may reach the disk although no reply
  // was sent for them.
  void LoseMaster(bool same_process) {
    Write(random_.Between(0, static_cast<int>(unwritten_.size())),
          /*tell=*/false);
    seen_["step lost"] += std::ssize(unwritten_);
    unwritten_.clear();
    sweep_.reset();
    outage_ = {
        world_.now + random_.Millis(0, random_.Percent(10) ? 15'000 : 300),
        same_process};
    network_.LoseMaster(same_process || !options_.taken_over_instance.empty(),
                        outage_->end);
  }

  void Restart(bool same_process) {
    if (trace_ != nullptr)
      *trace_ << "restart with " << options_.router << "\n";
    outage_.reset();
    inputs_.clear();
    rescheduling_ = CallId();
    master_.Restart(options_, catalog_, Now(), same_process);
    written_.Restart(Now(), options_, catalog_, same_process);
    store_checker_.Check(master_.Read(), written_);
    ahead_ = written_;
    wake_ = world_.now;
  }

  void Heal() {
    while (outage_) Tick(random_.Millis(1, 1000));
    network_.Heal();
    auto with_every_key = std::make_shared<Catalog>(*catalog_);
    with_every_key->keys = KeysWithDigits(kEveryKey);
    UseCatalog(std::move(with_every_key));
    for (const char* queue : kQueues)
      inputs_.emplace_back(input::Pause{++last_call_, queue, false});
    for (const char* attachment : kAttachments) SetSuspended(attachment, false);
    const Duration deadline = world_.now + scale_.pace * kTimeToFinish;
    while (!ahead_.open_jobs().empty() || !inputs_.empty() || sweep_) {
      std::vector<JobId> periodic;
      for (const JobId id : ahead_.open_jobs()) {
        Require(world_.now < deadline, "job ", id, " never finishes");
        if (ahead_.jobs().at(id).job_class.repeat_after > Duration(0))
          periodic.push_back(id);
      }
      if (!periodic.empty())
        inputs_.emplace_back(input::Cancel{++last_call_, std::move(periodic)});
      Tick(random_.Millis(1, 1000));
    }
    Write(unwritten_.size(), /*tell=*/true);
  }

  void RemoveEverything() {
    input::WriteSavedStates forget{++last_call_};
    for (const char* key : kSavedStates) forget.saved_states.push_back({key});
    inputs_.emplace_back(std::move(forget));
    const RetentionRules rules{.keep_for = Duration(1)};
    do {
      world_.now += Duration(1);
      StepMaster();
      Write(unwritten_.size(), /*tell=*/true);
      if (auto sweep = master_.MakeSweep(++last_call_, rules, WallTime::max()))
        inputs_.emplace_back(*std::move(sweep));
    } while (!inputs_.empty());
    StoreChecker::RequireEmpty(master_.Read());
  }

  void Tick(Duration longest) {
    world_.now = std::min(world_.now + longest, outage_ ? outage_->end : wake_);
    if (outage_ && world_.now >= outage_->end) Restart(outage_->same_process);
    network_.Operate();
    if (outage_) return;
    if (sweep_ && random_.Percent(30)) {
      inputs_.emplace_back(*std::move(sweep_));
      sweep_.reset();
    }
    if (!inputs_.empty() || world_.now >= wake_) StepMaster();
    if (world_.now >= disk_busy_until_ && !unwritten_.empty() &&
        random_.Percent(70))
      Write(random_.Percent(80) ? unwritten_.size() : 1, /*tell=*/true);
  }

  void StepMaster() {
    last_step_ = Now();
    UnwrittenStep& next =
        unwritten_.emplace_back(UnwrittenStep{last_step_, inputs_});
    const Scheduler& scheduler = master_.scheduler();
    next.step = master_.scheduler().Run(last_step_, inputs_);
    inputs_.clear();
    wake_ = world_.now + next.step.wake_after.value_or(kTimeToFinish);
    if (trace_ != nullptr) Trace(next);
    ++seen_["step"];
    store_checker_.NoteMade(next.inputs);
    ahead_.Observe(next.time, next.inputs, next.step);
    ahead_.CheckStateAfterStep(next.step);
    if (!ahead_.open_jobs().empty())
      ahead_.CheckQueriesOf(random_.Pick(ahead_.open_jobs()), scheduler, seen_);
    if (random_.Percent(10)) ahead_.CheckCounts(scheduler);
  }

  void Write(size_t count, bool tell) {
    std::vector<Commit*> commits;
    for (size_t i = 0; i < count; ++i) {
      UnwrittenStep& next = unwritten_[i];
      written_.Observe(next.time, next.inputs, next.step);
      store_checker_.NoteWritten(next.inputs, next.step);
      commits.push_back(&next.step.commit);
    }
    master_.Write(commits);
    for (JobId id(std::ssize(world_.jobs) + 1); written_.jobs().contains(id);
         ++id) {
      const JobClass& job_class = written_.jobs().at(id).job_class;
      world_.jobs[id] = {.resources = job_class.resources,
                         .at_most_once = job_class.at_most_once,
                         .has_input = job_class.client_has_input,
                         .cause = one_kind_ || random_.Percent(50)
                                      ? random_.Pick(kCauses)
                                      : "",
                         .names_cause = random_.Percent(80)};
    }
    for (; count > 0; --count, unwritten_.pop_front()) {
      const Step& step = unwritten_.front().step;
      for (const Reply& reply : step.replies) {
        if (reply.call != rescheduling_) continue;
        rescheduling_ = CallId();
        for (const JobId id : reply.affected) ++world_.jobs.at(id).reschedules;
      }
      if (tell) network_.Post(step.worker_updates);
    }
    if (tell && !commits.empty() && unwritten_.empty() && random_.Percent(5))
      CompareWithRebuild();
  }

  void CompareWithRebuild() {
    const auto rebuilt =
        master_.Rebuild(options_, catalog_, last_step_, /*same_process=*/true);
    const std::string live = DumpScheduler(master_.scheduler(), written_);
    const std::string stored = DumpScheduler(*rebuilt, written_);
    Require(live == stored, "memory has\n", live, "but the store has\n",
            stored);
  }

  void Trace(const UnwrittenStep& next) {
    std::ostream& out = *trace_;
    out << "step at " << world_.now.count() / 1000 << " ms\n";
    for (const Input& given : next.inputs) {
      if (const auto* from = std::get_if<input::FromWorker>(&given)) {
        out << "  link " << from->channel << ": "
            << from->message.ShortDebugString() << "\n";
      } else if (const auto* await = std::get_if<input::Await>(&given)) {
        out << "  job " << await->ticket.job << " waits for";
        for (const JobId id : await->jobs) out << " " << id;
        out << "\n";
      } else if (const auto* closed =
                     std::get_if<input::ChannelClosed>(&given)) {
        out << "  link " << closed->channel
            << (closed->broke_protocol ? " breaks the protocol\n"
                                       : " closes\n");
      }
    }
    for (const Reply& reply : next.step.replies)
      out << "  call " << reply.call << ": " << reply.status << "\n";
    for (const record::Worker& worker : next.step.commit.workers)
      out << "  worker " << worker.ShortDebugString() << "\n";
    for (const record::Change& change : next.step.commit.changes)
      out << "  " << change.ShortDebugString() << "\n";
  }

  std::ostream* const trace_;
  World world_;
  Random& random_ = world_.random;
  const Scale scale_;
  // All jobs are plain ones of one kind, and a cause is dead from the start.
  // Otherwise few runs would have enough hangs on one automatic resource.
  const bool one_kind_ = !scale_.every_fault && random_.Percent(15);
  SchedulerOptions options_;
  std::shared_ptr<const Catalog> catalog_;
  StoredScheduler master_;
  // `written_` has seen only the steps that are on disk. The other checker has
  // seen all steps.
  RuleChecker written_;
  RuleChecker ahead_;
  StoreChecker store_checker_;
  Coverage seen_;

  std::vector<Input> inputs_;
  Network network_;
  std::deque<UnwrittenStep> unwritten_;
  std::optional<Outage> outage_;
  Instant last_step_;
  Duration wake_{0};
  Duration disk_busy_until_{0};
  CallId last_call_;
  std::optional<input::Sweep> sweep_;
  // One Reschedule or Sweep at a time may be under way.
  CallId rescheduling_;
};

}  // namespace

Coverage Simulate(const Scenario& scenario) {
  return Simulation(scenario).Run();
}

}  // namespace drover::sim
