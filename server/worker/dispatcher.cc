#include "server/worker/dispatcher.h"

#include <algorithm>
#include <limits>
#include <random>
#include <utility>

#include "absl/strings/str_format.h"
#include "server/model/limits.h"
#include "server/model/time.h"

namespace drover::worker {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

// While work flows, starts and the ends of attempts that have others queued
// behind them are gathered for this long. A lone job's end is never delayed.
constexpr auto kGatherTime = 1ms;
// Beyond `kill_grace`, how long a drain waits for what it has stopped.
constexpr auto kDrainDyingTime = 3s;
constexpr auto kExitGrace = 1s;

std::string RandomInstance() {
  std::random_device random;
  return absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(),
                         random());
}

void Describe(const pool::Activity& activity, v1::Slot& slot) {
  slot.set_number(static_cast<int32_t>(activity.slot));
  if (activity.task == nullptr) return slot.set_activity("idle");
  const auto& attempt = static_cast<const Attempt&>(*activity.task);
  slot.set_job_id(attempt.job_id().value());
  slot.set_attempt(attempt.assignment().attempt());
  slot.set_activity(attempt.Describe());
  *slot.mutable_duration() =
      ToProto(std::chrono::round<Duration>(activity.running_for));
  slot.set_stuck(activity.stuck);
  if (auto progress = attempt.progress()) {
    *slot.mutable_progress() = *std::move(progress);
  }
}

}  // namespace

Dispatcher::Dispatcher(WorkerOptions options,
                       std::shared_ptr<const Handlers> handlers,
                       std::shared_ptr<const Catalog> catalog)
    : services_(std::make_shared<Services>(std::move(options))),
      handlers_(std::move(handlers)),
      pool_({.slots = static_cast<size_t>(services_->options.slots),
             .max_limbo = services_->options.max_limbo,
             .clock = services_->options.clock}),
      catalog_(std::move(catalog)),
      workshop_{.services = services_,
                .pool = pool_,
                .status = [this] { return Status(); },
                .instance = RandomInstance(),
                .examiner = Examiner(services_),
                .catalog = catalog_,
                .slots = services_->options.slots},
      thread_([this] { Run(); }) {}

Dispatcher::~Dispatcher() {
  services_->mailbox.Post([this] { running_ = false; });
  thread_.join();
  services_->mailbox.Close();
  caseloads_.clear();
  pool_.Shutdown(kExitGrace);
  services_->probes.Shutdown(0s);
}

void Dispatcher::Run() {
  bool gathering = false;
  while (running_) {
    pool::TimePoint deadline = NextDeadline();
    if (gathering) {
      deadline = std::min(deadline, steady_clock::now() + kGatherTime);
    }
    const Mailbox::Mail mail = services_->mailbox.Wait(deadline, gathering);
    for (const auto& call : mail.calls) call();
    for (const auto& attempt : mail.news) {
      caseloads_[attempt->master()]->Update(attempt->key());
    }
    const pool::TimePoint now = steady_clock::now();
    workshop_.examiner.GiveUpOverdue(now);
    for (const auto& caseload : caseloads_) caseload->SendOutput();
    ReturnWhatWaitsTooLong(now);
    AdvanceDrain(now);
    for (const auto& caseload : caseloads_) caseload->link().Flush(now);
    gathering = (!mail.calls.empty() || !mail.news.empty()) && Demand() > 0;
  }
}

int Dispatcher::Demand() const {
  int demand = 0;
  for (const auto& caseload : caseloads_) demand += caseload->demand();
  return demand;
}

void Dispatcher::ReturnWhatWaitsTooLong(pool::TimePoint now) {
  int waiting = Demand() - workshop_.slots;
  if (!workshop_.lookahead.Update(now, workshop_.slots, waiting)) return;
  for (const auto& caseload : caseloads_) {
    waiting -= caseload->ReturnUnstarted(waiting);
  }
}

pool::TimePoint Dispatcher::NextDeadline() const {
  pool::TimePoint next =
      std::min({stage_ends_, workshop_.examiner.next_deadline(),
                workshop_.lookahead.next_update()});
  for (const auto& caseload : caseloads_) {
    next = std::min(next, caseload->link().next_connect());
  }
  return next;
}

void Dispatcher::AdvanceDrain(pool::TimePoint now) {
  const WorkerOptions& options = services_->options;
  const auto settled = [&] {
    return now >= stage_ends_ ||
           std::ranges::all_of(caseloads_, &Caseload::settled);
  };
  if (stage_ == Stage::kGrace && (no_grace_ || settled())) {
    for (const auto& caseload : caseloads_) caseload->InterruptAll();
    stage_ = Stage::kStopping;
    stage_ends_ = now + options.kill_grace + kDrainDyingTime;
  }
  if (stage_ == Stage::kStopping && settled()) {
    for (const auto& caseload : caseloads_) caseload->link().SayGoodbye();
    stage_ = Stage::kParting;
    stage_ends_ = now + options.goodbye_wait;
  }
  if (stage_ != Stage::kParting) return;
  const bool parted = std::ranges::all_of(
      caseloads_, [](const auto& each) { return each->link().parted(); });
  if (parted || now >= stage_ends_) {
    stage_ = Stage::kDrained;
    stage_ends_ = pool::TimePoint::max();
    drain_result_.set_value(parted);
  }
}

void Dispatcher::AddMaster(std::string name,
                           std::shared_ptr<Endpoint> endpoint) {
  services_->mailbox.Post(
      [this, name = std::move(name), endpoint = std::move(endpoint)] {
        if (stage_ != Stage::kServing) return;
        caseloads_.push_back(std::make_unique<Caseload>(caseloads_.size(), name,
                                                        endpoint, workshop_));
      });
}

absl::Status Dispatcher::Reconfigure(WorkerConfig config) {
  auto catalog = Catalog::Create(handlers_, std::move(config),
                                 services_->options.launcher != nullptr);
  if (!catalog.ok()) return catalog.status();
  const std::lock_guard lock(mutex_);
  catalog_ = *std::move(catalog);
  services_->mailbox.Post([this, next = catalog_] {
    workshop_.previous_catalog = std::exchange(workshop_.catalog, next);
    for (const auto& each : caseloads_) each->link().SetOffer(next->offer());
  });
  return absl::OkStatus();
}

void Dispatcher::Resize(int slots) {
  // Under the lock, so that the pool and the credit get the same last word.
  const std::lock_guard lock(mutex_);
  pool_.Resize(static_cast<size_t>(slots));
  services_->mailbox.Post([this, slots] { workshop_.slots = slots; });
}

std::shared_future<bool> Dispatcher::Drain(std::chrono::milliseconds grace) {
  draining_ = true;
  const pool::TimePoint ends =
      steady_clock::now() +
      std::clamp<std::chrono::milliseconds>(grace, 0ms, kMaxDuration);
  services_->mailbox.Post([this, ends] {
    if (stage_ > Stage::kGrace) return;
    stage_ = Stage::kGrace;
    stage_ends_ = std::min(stage_ends_, ends);
    workshop_.draining = true;
    for (const auto& caseload : caseloads_) {
      caseload->ReturnUnstarted(std::numeric_limits<int>::max());
    }
  });
  return drained_;
}

void Dispatcher::CutDrainShort() {
  services_->mailbox.Post([this] { no_grace_ = true; });
}

v1::Worker Dispatcher::Status() const {
  const pool::Snapshot snapshot = pool_.Inspect();
  v1::Worker worker;
  worker.set_name(services_->options.name);
  worker.set_health(draining_           ? v1::Worker::DRAINING
                    : snapshot.degraded ? v1::Worker::DEGRADED
                                        : v1::Worker::HEALTHY);
  for (const pool::Activity& thread : snapshot.threads) {
    if (!thread.detached) {
      Describe(thread, *worker.add_slots());
    } else if (thread.task != nullptr) {
      Describe(thread, *worker.add_limbo());
    }
  }
  worker.set_max_limbo(static_cast<int32_t>(snapshot.max_limbo));
  worker.set_slots_replaced(static_cast<int64_t>(snapshot.replaced));
  const pool::TimePoint tick = pool_.last_tick();
  *worker.mutable_watchdog_tick_time() =
      ToProto(Instant::Now().wall -
              std::chrono::round<Duration>(services_->Now() - tick));

  const std::lock_guard lock(mutex_);
  const v1::Offer& offer = catalog_->offer();
  *worker.mutable_tasks() = offer.tasks();
  worker.set_runs_commands(offer.runs_commands());
  *worker.mutable_labels() = offer.labels();
  return worker;
}

}  // namespace drover::worker
