#include "tests/sim/outage.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "server/model/submission.h"
#include "tests/sim/fake_worker.h"
#include "tests/sim/rule_checker.h"
#include "tests/sim/stored_scheduler.h"

namespace drover::sim {
namespace {

constexpr ChannelId kOnlyChannel(1);

class OutageRun {
 public:
  explicit OutageRun(const OutageScenario& outage)
      : outage_(outage),
        // With `healed`, the outage is the only fault.
        world_{.random = Random(outage.seed),
               .healed = true,
               .hangs_are_final = outage.hangs_are_final},
        worker_(WorkerOptions(), world_) {
    catalog_->defaults.stall_after = std::chrono::seconds(3);
    const SchedulerOptions options{.lease = kLease};
    master_.Restart(options, catalog_, At(world_.now), /*same_process=*/false);
    checker_.Restart(At(world_.now), options, catalog_, /*same_process=*/false);
    Deliver(worker_.FirstMessage());
  }

  OutageOutcome Run() {
    for (int i = 0; i < outage_.jobs; ++i) {
      const World::Job& job = world_.jobs[JobId(i + 1)] = outage_.job(i);
      if (!job.cause.empty()) world_.dead.emplace(job.cause, "");
    }
    for (int i = 0; i < outage_.queues; ++i)
      Submit("convert", "q" + std::to_string(i), outage_.jobs / outage_.queues);
    RunFor(outage_.length);
    const JobId other(outage_.jobs + 1);
    world_.jobs[other] = {};
    Submit("other", "q0", 1);
    RunFor(std::chrono::seconds(10));
    outcome_.other_job_ran =
        checker_.jobs().at(other).last.state() == v1::Job::COMPLETED;
    outcome_.completed_meanwhile = CountInState(v1::Job::COMPLETED);
    outcome_.stuck = CountInState(v1::Job::STUCK);
    world_.dead.clear();
    RunFor(outage_.time_to_recover);
    outcome_.completed = CountInState(v1::Job::COMPLETED);
    return outcome_;
  }

 private:
  FakeWorker::Options WorkerOptions() {
    FakeWorker::Options options{
        .name = "host",
        .instance = "host.1",
        .local = true,
        .slots = outage_.slots,
        .ahead = outage_.seed % 2 == 0 ? 0 : world_.random.Between(1, 100),
        .max_limbo = outage_.max_limbo};
    options.offer.set_runs_commands(true);
    return options;
  }

  void Submit(const std::string& program, const std::string& queue, int count) {
    v1::ScheduleRequest request;
    for (int i = 0; i < count; ++i) {
      v1::JobSpec& spec = *request.add_jobs();
      spec.set_queue(queue);
      spec.mutable_command()->add_argv(program);
    }
    inputs_.emplace_back(master_.MakeSubmit(
        CallId(++calls_), MakeSubmission(request, *catalog_)));
  }

  void Deliver(v1::WorkerMessage message) {
    outcome_.degraded = outcome_.degraded || message.credit().degraded();
    inputs_.emplace_back(
        input::FromWorker{kOnlyChannel, /*local=*/true, std::move(message)});
  }

  void RunFor(Duration time) {
    for (const Duration end = world_.now + time; world_.now < end;) {
      world_.now = std::min(world_.now + world_.random.Millis(1, 600), wake_);
      worker_.Work();
      if (auto message = worker_.NextMessage()) Deliver(*std::move(message));
      if (!inputs_.empty() || world_.now >= wake_) StepMaster();
    }
  }

  void StepMaster() {
    const std::vector<Input> given = std::exchange(inputs_, {});
    // The scheduler moves from its inputs.
    std::vector<Input> copies = given;
    Step step = master_.scheduler().Run(At(world_.now), copies);
    checker_.Observe(At(world_.now), given, step);
    checker_.CheckStateAfterStep(step);
    master_.Write(std::array{&step.commit});
    wake_ = step.wake_after ? world_.now + *step.wake_after : Duration::max();
    for (const auto& [channel, update] : step.worker_updates)
      worker_.Receive(update);
  }

  int CountInState(v1::Job::State state) const {
    int count = 0;
    for (int i = 1; i <= outage_.jobs; ++i)
      count += checker_.jobs().at(JobId(i)).last.state() == state ? 1 : 0;
    return count;
  }

  const OutageScenario& outage_;
  World world_;
  FakeWorker worker_;
  std::shared_ptr<Catalog> catalog_ = std::make_shared<Catalog>();
  StoredScheduler master_;
  RuleChecker checker_;
  std::vector<Input> inputs_;
  uint64_t calls_ = 0;
  Duration wake_ = Duration::max();
  OutageOutcome outcome_;
};

}  // namespace

OutageOutcome SimulateOutage(const OutageScenario& outage) {
  return OutageRun(outage).Run();
}

}  // namespace drover::sim
