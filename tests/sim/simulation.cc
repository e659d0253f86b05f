#include "tests/sim/simulation.h"

#include <algorithm>
#include <array>
#include <deque>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "server/channel/protocol.h"
#include "server/model/schedule_request.h"
#include "server/model/spec.h"
#include "tests/sim/fake_worker.h"
#include "tests/sim/portrait.h"
#include "tests/sim/referee.h"
#include "tests/sim/stored_scheduler.h"
#include "tests/sim/workload.h"

namespace drover::sim {
namespace {

constexpr int kTicksOfTrouble = 400;
constexpr Duration kTimeToFinish = std::chrono::hours(1);
constexpr std::array kRouters = {"least-loaded", "round-robin", "single"};

// A host, the worker that runs on it, and that worker's channel.
struct Machine {
  std::string name;
  bool local = false;
  std::optional<FakeWorker> worker;
  LinkId link;
  std::deque<v1::WorkerMessage> to_master;
  std::deque<Letter> to_worker;
  Duration down_until{0};
  Duration cut_off_until{0};
};

struct UnwrittenStep {
  Instant time;
  std::vector<Input> inputs;
  Step step;
};

class Simulation {
 public:
  Simulation(uint64_t seed, std::ostream* trace)
      : trace_(trace),
        world_{.dice = Dice(seed)},
        options_{.lease = kLease,
                 .router = kRouters[seed % kRouters.size()],
                 .max_unfinished_jobs = 60,
                 .seed = seed},
        catalog_(RandomCatalog(dice_)),
        written_(options_.router == "single"),
        ahead_(written_),
        machines_(dice_.Between(1, 4)) {
    for (size_t i = 0; i < machines_.size(); ++i)
      machines_[i].name = "host" + std::to_string(i);
    machines_.front().local = true;
    Restart(/*same_process=*/false);
  }

  Sightings Run() {
    // Each run stresses some faults and lacks others, so that the rough ones do
    // not mask the subtle.
    std::vector<std::pair<Action, int>> odds;
    for (const Action fault :
         {&Simulation::Cancel, &Simulation::Reschedule, &Simulation::Release,
          &Simulation::Reconfigure, &Simulation::CrashWorker,
          &Simulation::DrainWorker, &Simulation::Partition,
          &Simulation::BreakChannel, &Simulation::CrashMaster,
          &Simulation::StallDisk, &Simulation::Pause, &Simulation::Sweep}) {
      odds.emplace_back(fault, dice_.Percent(40) ? 0 : dice_.Between(1, 40));
    }
    odds.emplace_back(&Simulation::CrashOnPoison, dice_.Percent(25) ? 700 : 0);
    odds.emplace_back(&Simulation::Submit, dice_.Between(40, 150));
    odds.emplace_back(&Simulation::FlipResource, dice_.Between(5, 30));
    for (int tick = 0; tick < kTicksOfTrouble; ++tick) {
      for (const auto& [action, per_mille] : odds) {
        if (dice_.Between(1, 1000) <= per_mille) (this->*action)();
      }
      Tick(dice_.Millis(1, 400));
    }
    Heal();
    AuditStore();
    RemoveEverything();
    return written_.sightings();
  }

 private:
  using Action = void (Simulation::*)();

  void Submit() {
    v1::ScheduleRequest request;
    const v1::JobSpec common = RandomJob(dice_);
    for (int count = dice_.Between(1, 6); count > 0; --count)
      *request.add_jobs() = dice_.Percent(50) ? common : RandomJob(dice_);
    if (dice_.Percent(20)) request.mutable_defaults()->set_queue("bulk");
    if (dice_.Percent(40))
      AddDependencies(dice_, static_cast<int>(written_.jobs().size()), request);
    const auto read = ReadSchedule(request.SerializeAsString(), *catalog_);
    if (absl::StrContains(read.status().message(), "cycle")) return;
    Must(read.status());
    input::Submit call = master_.MakeSubmit(++last_call_, *read);
    if (dice_.Percent(20))
      call.memos = {{.key = dice_.Pick(kMemos), .value = "", .places = 1}};
    inputs_.emplace_back(std::move(call));
  }

  // Mostly open ones, as those are where the races are.
  std::vector<JobId> SomeJobs() {
    std::set<JobId> ids;
    if (!written_.jobs().empty()) ids.insert(dice_.Pick(written_.jobs()).first);
    for (const JobId id : written_.open_jobs()) {
      const bool hung =
          written_.jobs().at(id).last.hold() == record::Change::HUNG;
      if (dice_.Percent(hung ? 30 : 5)) ids.insert(id);
    }
    std::erase_if(ids, [this](JobId id) { return written_.IsRemoved(id); });
    return {ids.begin(), ids.end()};
  }

  void Cancel() {
    inputs_.emplace_back(input::Cancel{++last_call_, SomeJobs()});
  }

  void Reschedule() {
    if (rescheduling_) return;
    std::vector<JobId> ids = SomeJobs();
    for (const auto& [id, job] : written_.jobs()) {
      const bool recent = std::ssize(written_.jobs()) - id.value() < 20;
      if (recent && IsFinished(job.last.state()) && !written_.IsRemoved(id) &&
          dice_.Percent(15))
        ids.push_back(id);
    }
    SortDistinct(ids);
    rescheduling_ = ++last_call_;
    inputs_.emplace_back(
        master_.MakeReschedule(rescheduling_, ids, dice_.Percent(20)));
  }

  // It is stepped some time after it is planned.
  void Sweep() {
    if (rescheduling_) return;
    sweep_ = master_.MakeSweep(++last_call_, catalog_->retention,
                               At(world_.now).wall);
    if (sweep_) rescheduling_ = last_call_;
  }

  void Pause() {
    inputs_.emplace_back(
        input::Pause{++last_call_, dice_.Pick(kQueues), dice_.Percent(35)});
  }

  void Release() {
    inputs_.insert(inputs_.begin(),
                   input::Release{++last_call_, dice_.Pick(kResources)});
  }

  void Reconfigure() {
    std::erase_if(inputs_, [](const Input& next) {
      return std::holds_alternative<input::Reconfigure>(next);
    });
    catalog_ = RandomCatalog(dice_);
    inputs_.insert(inputs_.begin(), input::Reconfigure{catalog_});
  }

  void FlipResource() {
    const char* name = dice_.Pick(kResources);
    const auto named = [&](const Scope& scope) { return scope.first == name; };
    if (std::erase_if(world_.dead, named) > 0) return;
    world_.dead.emplace(name,
                        dice_.Percent(50) ? "" : dice_.Pick(machines_).name);
  }

  void CrashWorker() {
    Machine& machine = dice_.Pick(machines_);
    if (machine.local) return;
    Kill(machine);
    machine.down_until = world_.now + dice_.Millis(0, 15'000);
  }

  void DrainWorker() {
    if (Machine& machine = dice_.Pick(machines_); machine.worker)
      machine.worker->Drain(dice_.Millis(0, 3000));
  }

  void Partition() {
    if (Machine& machine = dice_.Pick(machines_); !machine.local)
      machine.cut_off_until = world_.now + dice_.Millis(100, 15'000);
  }

  void BreakChannel() { Disconnect(dice_.Pick(machines_)); }

  void StallDisk() { disk_busy_until_ = world_.now + dice_.Millis(100, 3000); }

  // Some steps may reach the disk without anybody hearing of them.
  void CrashMaster() {
    Write(dice_.Between(0, static_cast<int>(unwritten_.size())),
          /*tell=*/false);
    const bool same_process = dice_.Percent(30);
    for (Machine& machine : machines_) {
      if (machine.local && !same_process) Kill(machine);
      Disconnect(machine);
    }
    if (trace_ != nullptr) *trace_ << "restart\n";
    Restart(same_process);
    AuditStore();
  }

  // A few jobs bring the master down whenever they run.
  void CrashOnPoison() {
    const auto strikes = [this](JobId id) {
      return id.value() % 16 == 0 &&
             written_.jobs().at(id).last.hold() == record::Change::RUNNING;
    };
    if (std::ranges::any_of(written_.open_jobs(), strikes)) CrashMaster();
  }

  void Restart(bool same_process) {
    inputs_.clear();
    unwritten_.clear();
    sweep_.reset();
    rescheduling_ = CallId();
    master_.Restart(options_, catalog_, At(world_.now), same_process);
    written_.Restart(At(world_.now), catalog_, same_process);
    ahead_ = written_;
    wake_ = world_.now;
  }

  void Kill(Machine& machine) {
    if (machine.worker) machine.worker->Die();
    machine.worker.reset();
    Disconnect(machine);
  }

  // The master may not notice.
  void Disconnect(Machine& machine) {
    if (machine.link && (machine.local || dice_.Percent(70)))
      inputs_.emplace_back(input::LinkClosed{machine.link});
    machine.link = LinkId();
    machine.to_master.clear();
    machine.to_worker.clear();
  }

  void Heal() {
    world_.healed = true;
    world_.dead.clear();
    for (const char* queue : kQueues)
      inputs_.emplace_back(input::Pause{++last_call_, queue, false});
    const Duration deadline = world_.now + kTimeToFinish;
    while (!ahead_.open_jobs().empty() || !inputs_.empty() || sweep_) {
      std::vector<JobId> periodic;
      for (const JobId id : ahead_.open_jobs()) {
        Require(world_.now < deadline, "job ", id, " never finishes");
        if (ahead_.jobs().at(id).profile.repeat_after > Duration(0))
          periodic.push_back(id);
      }
      if (!periodic.empty())
        inputs_.emplace_back(input::Cancel{++last_call_, std::move(periodic)});
      Tick(dice_.Millis(1, 1000));
    }
    Write(unwritten_.size(), /*tell=*/true);
  }

  void RemoveEverything() {
    input::WriteMemos forget{++last_call_};
    for (const char* key : kMemos) forget.memos.push_back({key});
    inputs_.emplace_back(std::move(forget));
    const RetentionRules rules{.keep_for = Duration(1)};
    do {
      world_.now += Duration(1);
      StepMaster();
      Write(unwritten_.size(), /*tell=*/true);
      if (auto sweep = master_.MakeSweep(++last_call_, rules, WallTime::max()))
        inputs_.emplace_back(*std::move(sweep));
    } while (!inputs_.empty());
    JobReader reader = master_.Read();
    Snapshot& store = reader.snapshot();
    Require(Must(store.Bytes()) == 0, "retention leaves rows behind");
    for (const EntryKind kind : {EntryKind::kClaim, EntryKind::kSparedJob}) {
      Require(Must(store.Entries(kind, "", "", 1)).empty(),
              "retention leaves entries behind");
    }
  }

  void Tick(Duration longest) {
    world_.now = std::min(world_.now + longest, wake_);
    for (Machine& machine : machines_) Operate(machine);
    if (sweep_ && dice_.Percent(30)) {
      inputs_.emplace_back(*std::move(sweep_));
      sweep_.reset();
    }
    if (!inputs_.empty() || world_.now >= wake_) StepMaster();
    if (world_.now >= disk_busy_until_ && !unwritten_.empty() &&
        dice_.Percent(70))
      Write(dice_.Percent(80) ? unwritten_.size() : 1, /*tell=*/true);
  }

  void Operate(Machine& machine) {
    if (machine.worker && machine.worker->has_left()) Kill(machine);
    if (!machine.worker) {
      if (world_.now < machine.down_until) return;
      FakeWorker::Traits traits = RandomWorker(dice_, machine.local);
      traits.name = machine.name;
      traits.instance = machine.name + "." + std::to_string(++last_instance_);
      machine.worker.emplace(std::move(traits), world_);
    }
    FakeWorker& worker = *machine.worker;
    const bool reachable = world_.now >= machine.cut_off_until;
    // Before any acknowledgement can renew a lease that has run out.
    worker.Work();
    while (reachable && !machine.to_worker.empty() && dice_.Percent(85)) {
      const Letter letter = std::move(machine.to_worker.front());
      machine.to_worker.pop_front();
      worker.Receive(letter);
      if (letter.close) Disconnect(machine);
    }
    if (dice_.Percent(70)) worker.Work();
    if (machine.link) {
      if (auto news = worker.News())
        machine.to_master.push_back(std::move(*news));
    } else if (reachable && !worker.has_left()) {
      machine.link = ++last_link_;
      machine.to_master.push_back(worker.Greeting());
    }
    while (reachable && !machine.to_master.empty() && dice_.Percent(85)) {
      v1::WorkerMessage& message = machine.to_master.front();
      Must(CheckProtocol(message, message.has_hello()));
      inputs_.emplace_back(
          input::FromWorker{machine.link, machine.local, std::move(message)});
      machine.to_master.pop_front();
    }
  }

  void StepMaster() {
    last_step_ = At(world_.now);
    UnwrittenStep& next =
        unwritten_.emplace_back(UnwrittenStep{last_step_, inputs_});
    next.step = master_.scheduler().Run(last_step_, inputs_);
    inputs_.clear();
    wake_ = world_.now + next.step.wake_after.value_or(kTimeToFinish);
    if (trace_ != nullptr) Trace(next);
    ahead_.Observe(next.time, next.inputs, next.step);
  }

  void Write(size_t count, bool tell) {
    std::vector<Commit*> commits;
    for (size_t i = 0; i < count; ++i) {
      UnwrittenStep& next = unwritten_[i];
      written_.Observe(next.time, next.inputs, next.step);
      commits.push_back(&next.step.commit);
    }
    master_.Write(commits);
    for (JobId id(std::ssize(world_.jobs) + 1); written_.jobs().contains(id);
         ++id) {
      const Profile& profile = written_.jobs().at(id).profile;
      world_.jobs[id] = {profile.resources, profile.at_most_once};
    }
    for (; count > 0; --count, unwritten_.pop_front()) {
      const Step& step = unwritten_.front().step;
      for (const Reply& reply : step.replies) {
        const JobRange& made = reply.accepted.jobs;
        if (tell && made.count > 0)
          acknowledged_ = made.first + (made.count - 1);
        if (reply.call != rescheduling_) continue;
        rescheduling_ = CallId();
        for (const JobId id : reply.affected) ++world_.jobs.at(id).reschedules;
      }
      for (Machine& machine : machines_) {
        if (tell && step.letters.contains(machine.link))
          machine.to_worker.push_back(step.letters.at(machine.link));
      }
    }
    if (tell && !commits.empty() && unwritten_.empty() && dice_.Percent(5))
      CompareWithRebuild();
  }

  void CompareWithRebuild() {
    const auto rebuilt =
        master_.Rebuild(options_, catalog_, last_step_, /*same_process=*/true);
    const std::string live = Portrait(master_.scheduler(), written_);
    const std::string stored = Portrait(*rebuilt, written_);
    Require(live == stored, "memory has\n", live, "but the store has\n",
            stored);
  }

  void AuditStore() {
    JobReader reader = master_.Read();
    Require(reader.head().last_job >= acknowledged_, "acknowledged job ",
            acknowledged_, " is lost");
    std::vector<JobId> ids;
    for (const auto& [id, job] : written_.jobs()) {
      if (!written_.IsRemoved(id)) ids.push_back(id);
    }
    Must(reader.VisitLast(ids, [&](record::Change last) {
      Must(reader.LoadDetails(last));
      Must(reader.SpecOf(JobId(last.job_id())));
      Require(
          last.SerializeAsString() ==
              written_.jobs().at(JobId(last.job_id())).last.SerializeAsString(),
          "the store has another last change of job ", last.job_id());
      return absl::OkStatus();
    }));
    std::set<JobId> open;
    Must(reader.VisitOpen([&](const record::Change& last) {
      open.emplace(last.job_id());
      return absl::OkStatus();
    }));
    Require(open == written_.open_jobs(), "the store has other open jobs");
    position_ = std::max(position_, reader.head().horizon);
    auto expected =
        std::ranges::upper_bound(written_.events(), position_.value());
    while (position_ < reader.head().last_change) {
      for (const record::Change& event : Must(reader.EventsAfter(position_))) {
        Require(expected != written_.events().end() && *expected == event.id(),
                "a watcher would get other events");
        ++expected;
      }
    }
    Require(expected == written_.events().end(), "a watcher would miss events");
  }

  void Trace(const UnwrittenStep& next) {
    *trace_ << "step at " << world_.now.count() / 1000 << " ms\n";
    for (const Input& given : next.inputs) {
      if (const auto* from = std::get_if<input::FromWorker>(&given))
        *trace_ << "  link " << from->link << ": "
                << from->message.ShortDebugString() << "\n";
    }
    for (const record::Change& change : next.step.commit.changes)
      *trace_ << "  " << change.ShortDebugString() << "\n";
  }

  std::ostream* const trace_;
  World world_;
  Dice& dice_ = world_.dice;
  const SchedulerOptions options_;
  std::shared_ptr<const Catalog> catalog_;
  StoredScheduler master_;
  // One has seen the steps that are on disk, and the other all of them.
  Referee written_;
  Referee ahead_;
  std::vector<Machine> machines_;

  std::vector<Input> inputs_;
  std::deque<UnwrittenStep> unwritten_;
  Instant last_step_;
  Duration wake_{0};
  Duration disk_busy_until_{0};
  CallId last_call_;
  std::optional<input::Sweep> sweep_;
  // One Reschedule or Sweep at a time may be under way.
  CallId rescheduling_;
  LinkId last_link_;
  int last_instance_ = 0;
  JobId acknowledged_;
  // How far the events have been audited.
  ChangeId position_;
};

}  // namespace

Sightings Simulate(uint64_t seed, std::ostream* trace) {
  return Simulation(seed, trace).Run();
}

}  // namespace drover::sim
