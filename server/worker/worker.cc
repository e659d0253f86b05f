#include "server/worker/worker.h"

#include <algorithm>
#include <system_error>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "client/base/time.h"
#include "server/log/log.h"
#include "server/model/validation.h"
#include "server/worker/builtin_handlers.h"

namespace drover {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;
using worker::MasterConnection;
using worker::TaskRegistry;

// Each batch of reports costs the master a commit. So while work is flowing,
// the loop delays STARTED reports, and the ENDED reports of attempts that have
// others queued behind them. The longer delay applies when the queue is long.
// The end of a lone job is never delayed.
constexpr auto kBatchDelay = 1ms;
constexpr auto kBusyBatchDelay = 10ms;
// How long the destructor waits for running attempts.
constexpr auto kExitGrace = 1s;

absl::Status ValidateSlots(int slots) {
  if (slots >= 0 && slots <= kMaxSlots) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("slots must be from 0 to ", kMaxSlots, ", not ", slots));
}

absl::Status Validate(const WorkerOptions& options) {
  if (options.max_limbo.value_or(0) < 0) {
    return absl::InvalidArgumentError("max_limbo must not be negative");
  }
  for (const auto& [name, value] :
       {std::pair("kill_grace", options.kill_grace),
        std::pair("leftover_limit", options.leftover_limit),
        std::pair("goodbye_wait", options.goodbye_wait),
        std::pair("diagnosis_wait", options.diagnosis_wait)}) {
    if (value.count() < 0 || value > kMaxDuration) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, " must be from 0 to 100 years"));
    }
  }
  DROVER_RETURN_IF_ERROR(ValidateName("the worker's name", options.name));
  return ValidateSlots(options.slots);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(WorkerOptions options) {
  DROVER_RETURN_IF_ERROR(Validate(options));
  auto handlers = std::make_shared<Handlers>(worker::BuiltinHandlers());
  for (auto& [name, handler] : std::exchange(options.handlers, {})) {
    DROVER_RETURN_IF_ERROR(ValidateName("a handler's name", name));
    if (!handler) {
      return absl::InvalidArgumentError("handler " + name + " is empty");
    }
    if (!handlers->emplace(name, std::move(handler)).second) {
      return absl::InvalidArgumentError("handler " + name + " is built in");
    }
  }
  DROVER_ASSIGN_OR_RETURN(
      auto registry,
      TaskRegistry::Create(handlers, std::exchange(options.config, {}),
                           /*has_launcher=*/options.launcher != nullptr));
  try {
    return std::unique_ptr<Worker>(new Worker(
        std::move(options), std::move(handlers), std::move(registry)));
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start the worker's threads: ", error.what()));
  }
}

Worker::Worker(WorkerOptions options, std::shared_ptr<const Handlers> handlers,
               std::shared_ptr<const TaskRegistry> registry)
    : shared_(std::make_shared<worker::SharedParts>(std::move(options))),
      handlers_(std::move(handlers)),
      pool_({.slots = static_cast<size_t>(shared_->options.slots),
             .max_limbo = shared_->options.max_limbo,
             .clock = shared_->options.clock}),
      registry_(std::move(registry)),
      context_{.shared = shared_,
               .pool = pool_,
               .handle_worker_request =
                   std::bind_front(&Worker::HandleWorkerRequest, this),
               .diagnosis_runner = worker::DiagnosisRunner(shared_),
               .registry = registry_,
               .slots = shared_->options.slots,
               .max_limbo = static_cast<int>(pool_.Inspect().max_limbo)},
      thread_([this] { Run(); }) {}

Worker::~Worker() {
  shared_->mailbox.Post([this] {
    // The answer to a restart is posted before the call that ends the loop.
    if (restart_request_.valid()) restart_request_.wait();
    shared_->mailbox.Post([this] { running_ = false; });
  });
  thread_.join();
  shared_->mailbox.Close();
  sessions_.clear();
  pool_.Shutdown(kExitGrace);
  shared_->diagnosis_pool.Shutdown(0s);
}

void Worker::Run() {
  UseRegistry(context_.registry);
  pool::TimePoint batch_until;
  while (running_) {
    const worker::Mailbox::Mail mail =
        shared_->mailbox.Wait(NextDeadline(), batch_until);
    for (const auto& call : mail.calls) call();
    for (const auto& attempt : mail.changed) {
      const auto session = sessions_.find(attempt->session_number());
      if (session != sessions_.end()) session->second->Update(attempt->key());
    }
    const pool::TimePoint now = steady_clock::now();
    context_.diagnosis_runner.CompleteOverdue(now);
    for (const auto& [number, session] : sessions_) {
      session->connection().CheckDeadlines(now);
      session->SendOutput(now);
    }
    MergeReplicas();
    UpdateSlotShares(now);
    MasterCount masters;
    for (const auto& [number, session] : sessions_) {
      if (drain_cut_short_ && stage_ == Stage::kDraining)
        session->drain().Begin(now);
      session->drain().Advance(now);
      session->connection().Flush(now);
      ++(session->connection().connected() ? masters.connected
                                           : masters.disconnected);
    }
    masters_ = masters;
    RemoveDrainedSessions();
    // Reports are collected for a short delay. A new one begins when an attempt
    // has changed, or when a call arrives after the last delay has ended.
    const bool starts_batch =
        !mail.changed.empty() || (!mail.calls.empty() && now >= batch_until);
    if (!starts_batch) continue;
    // ENDED reports, which make the master send more work, may be delayed until
    // half of the spare attempts are used up. Those are the ones beyond one
    // running and one queued for each slot.
    const int ends_that_can_wait = (Demand() - 2 * context_.slots) / 2;
    shared_->mailbox.SetEndsThatCanWait(ends_that_can_wait);
    batch_until =
        Demand() == 0
            ? now
            : now + (ends_that_can_wait > 0 ? kBusyBatchDelay : kBatchDelay);
  }
}

void Worker::UseRegistry(std::shared_ptr<const TaskRegistry> registry) {
  context_.allotter.SetCapacity(registry->config().memory_bytes,
                                registry->config().gpus);
  for (const auto& [number, session] : sessions_)
    session->connection().SetOffer(registry->offer());
  context_.registry = std::move(registry);
}

int Worker::Demand() const {
  int demand = 0;
  for (const auto& [number, session] : sessions_) demand += session->demand();
  return demand;
}

void Worker::MergeReplicas() {
  // The first session to reach a replica set serves it, until that session
  // drains or reaches another set.
  std::erase_if(replica_sets_, [this](const auto& entry) {
    const auto first = sessions_.find(entry.second);
    return first == sessions_.end() || first->second->drain().begun() ||
           first->second->connection().replica_set() != entry.first;
  });
  for (const auto& [number, session] : sessions_) {
    MasterConnection& connection = session->connection();
    if (connection.replica_set() == 0 || session->drain().begun()) continue;
    const size_t first =
        replica_sets_.try_emplace(connection.replica_set(), number)
            .first->second;
    if (first == number) continue;
    MasterConnection& kept = sessions_.at(first)->connection();
    kept.AddAddressesOf(connection);
    session->BeginDrain(pool::TimePoint::max());
    Log(LogLevel::kInfo, "two masters are replicas of one",
        {{"master", connection.name()}, {"other", kept.name()}});
  }
  // A draining session's own address may be down, so give it the others too.
  for (const auto& [number, session] : sessions_) {
    const auto first = replica_sets_.find(session->connection().replica_set());
    if (first == replica_sets_.end() || first->second == number) continue;
    session->connection().AddAddressesOf(
        sessions_.at(first->second)->connection());
  }
}

void Worker::UpdateSlotShares(pool::TimePoint now) {
  int slow = 0;
  for (const auto& [number, session] : sessions_) {
    if (!session->has_quick_jobs()) slow += session->demand();
  }
  // When slow attempts need more slots than there are, a master is sure to keep
  // only the slots in which its attempts have started.
  const bool contended = slow > context_.slots;
  demands_.clear();
  for (const auto& [number, session] : sessions_)
    demands_.push_back(session->DescribeDemand(contended));
  Size capacity = context_.allotter.capacity();
  capacity.millicpus = context_.slots * kMillicpusPerSlot;
  worker::KeepRoom(capacity, demands_);
  worker::ShareSlots(context_.slots, demands_);
  auto granted = demands_.begin();
  for (const auto& [number, session] : sessions_)
    session->SetShare(now, *granted++);
}

void Worker::RemoveDrainedSessions() {
  const size_t removed = std::erase_if(sessions_, [this](const auto& entry) {
    if (!entry.second->drain().over()) return false;
    if (stage_ == Stage::kDraining && !entry.second->drain().acknowledged())
      all_goodbyes_acknowledged_ = false;
    return true;
  });
  // Run the loop once more, to share out the slots that these sessions had.
  if (removed > 0) shared_->mailbox.Post([] {});
  if (stage_ != Stage::kDraining || !sessions_.empty()) return;
  stage_ = Stage::kDrained;
  drain_result_.set_value(all_goodbyes_acknowledged_);
  if (shared_->options.on_drained) shared_->options.on_drained();
}

void Worker::HandleWorkerRequest(
    const v1::Inspection& inspection,
    const std::function<void(v1::Finding)>& answer) {
  if (inspection.has_drain_grace_ms() && shared_->options.is_built_in) {
    // The built-in worker lives as long as its server, so it only loses its
    // slots.
    Resize(0).IgnoreError();
  } else if (inspection.has_drain_grace_ms()) {
    Log(LogLevel::kInfo, "draining, as a master asks");
    BeginDrain(std::chrono::milliseconds(inspection.drain_grace_ms()));
  }
  if (inspection.has_resize_to()) {
    const int slots = std::clamp(inspection.resize_to(), 0, kMaxSlots);
    Log(LogLevel::kInfo, "resized, as a master asks", {{"slots", slots}});
    Resize(slots).IgnoreError();
  }
  const auto finish = [this, answer](const absl::Status& outcome) {
    v1::Finding finding;
    if (outcome.ok()) {
      *finding.mutable_worker() = Status();
    } else {
      finding.set_refusal(
          Printable(std::string(outcome.message()), kMaxFailureMessageBytes));
    }
    answer(std::move(finding));
  };
  if (inspection.restart()) return RequestRestart(finish);
  finish(absl::OkStatus());
}

void Worker::RequestRestart(
    const std::function<void(const absl::Status&)>& done) {
  const auto refuse = [&](const std::string& why) {
    done(absl::FailedPreconditionError(why));
  };
  if (!shared_->options.restart)
    return refuse("this worker's program cannot restart itself");
  if (draining_) return refuse("the worker is draining");
  if (restart_request_.valid())
    return refuse("the worker is already checking a restart");
  Log(LogLevel::kInfo, "restarting, as a master asks");
  try {
    restart_request_ = std::async(std::launch::async, [this, done] {
      shared_->mailbox.Post([this, done, outcome = shared_->options.restart()] {
        restart_request_.get();
        done(outcome);
      });
    });
  } catch (const std::system_error& error) {
    refuse(absl::StrCat("cannot start a thread: ", error.what()));
  }
}

pool::TimePoint Worker::NextDeadline() const {
  pool::TimePoint next = context_.diagnosis_runner.next_deadline();
  for (const auto& [number, session] : sessions_)
    next = std::min(next, session->next_deadline());
  return next;
}

std::map<std::string, std::string> Worker::TakeOverCommands() {
  if (shared_->options.launcher == nullptr) return {};
  std::map<std::string, std::string> instances;
  const auto found = std::make_shared<decltype(taken_over_)>();
  for (process::KeptCommand& command : shared_->options.launcher->TakeOver()) {
    worker::KeptAttempt note;
    std::ignore = note.ParseFromString(command.note);
    instances[note.master()] = note.instance();
    auto& commands = (*found)[note.master()][note.instance()];
    commands.push_back({std::move(note), std::move(command)});
  }
  shared_->mailbox.Post([this, found] { taken_over_ = std::move(*found); });
  return instances;
}

void Worker::KillUnclaimedCommands() {
  shared_->mailbox.Post([this] {
    for (const auto& [master, instances] : std::exchange(taken_over_, {})) {
      Log(LogLevel::kWarn,
          "killing the commands of a master that this worker no longer has",
          {{"master", master}});
      for (const auto& [instance, commands] : instances) {
        for (const auto& each : commands) each.command.helper->StopKeeping();
      }
    }
  });
}

void Worker::AddMaster(std::string name, std::shared_ptr<Endpoint> endpoint) {
  shared_->mailbox.Post(
      [this, name = std::move(name), endpoint = std::move(endpoint)] {
        if (stage_ != Stage::kServing) return;
        auto instances = std::move(taken_over_[name]);
        taken_over_.erase(name);
        if (instances.empty()) instances.try_emplace("");
        for (auto& [instance, commands] : instances) {
          const size_t number = masters_added_++;
          sessions_[number] = std::make_unique<worker::MasterSession>(
              number, name, endpoint, context_, std::move(commands));
          // A master that was removed and added again had two sessions.
          if (instance != instances.begin()->first)
            sessions_[number]->BeginDrain(pool::TimePoint::max());
        }
      });
}

void Worker::RemoveMaster(std::string name) {
  shared_->mailbox.Post([this, name = std::move(name)] {
    for (const auto& [number, session] : sessions_) {
      const bool is_last_address = !session->connection().RemoveAddress(name);
      if (is_last_address) session->BeginDrain(pool::TimePoint::max());
    }
  });
}

absl::Status Worker::Reconfigure(WorkerConfig config) {
  DROVER_ASSIGN_OR_RETURN(
      auto registry,
      TaskRegistry::Create(
          handlers_, std::move(config),
          /*has_launcher=*/shared_->options.launcher != nullptr));
  const MutexLock lock(mutex_);
  registry_ = std::move(registry);
  shared_->mailbox.Post([this, next = registry_] {
    context_.previous_registry = context_.registry;
    UseRegistry(next);
  });
  return absl::OkStatus();
}

absl::Status Worker::Resize(int slots) {
  DROVER_RETURN_IF_ERROR(ValidateSlots(slots));
  // The lock makes concurrent calls reach the pool and the loop in one order.
  const MutexLock lock(mutex_);
  pool_.Resize(static_cast<size_t>(slots));
  const auto max_limbo = static_cast<int>(pool_.Inspect().max_limbo);
  shared_->mailbox.Post([this, slots, max_limbo] {
    context_.slots = slots;
    context_.max_limbo = max_limbo;
  });
  return absl::OkStatus();
}

std::shared_future<bool> Worker::BeginDrain(std::chrono::milliseconds grace) {
  draining_ = true;
  const pool::TimePoint ends =
      steady_clock::now() +
      std::clamp<std::chrono::milliseconds>(grace, 0ms, kMaxDuration);
  shared_->mailbox.Post([this, ends] {
    if (stage_ == Stage::kServing) stage_ = Stage::kDraining;
    for (const auto& [number, session] : sessions_) session->BeginDrain(ends);
  });
  return drained_;
}

void Worker::HandOver(std::chrono::milliseconds grace) {
  std::promise<void> ready;
  shared_->mailbox.Post([&] {
    for (const auto& [number, session] : sessions_) session->SetHandsOver();
    // The answer to a restart is posted before the call that begins the drain.
    if (restart_request_.valid()) restart_request_.wait();
    ready.set_value();
  });
  ready.get_future().wait();
  Drain(grace);
}

void Worker::CutDrainShort() {
  shared_->mailbox.Post([this] { drain_cut_short_ = true; });
}

}  // namespace drover
