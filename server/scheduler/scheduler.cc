#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <variant>

#include "absl/strings/str_cat.h"
#include "server/model/shrink.h"
#include "server/model/spec.h"

namespace drover {

namespace {

// A change is costly to move, so room is made beforehand: for each job's
// acceptance or report, and for an assignment that may follow.
size_t ChangesExpected(std::span<const Input> inputs) {
  size_t count = 0;
  for (const Input& each : inputs) {
    if (const auto* submit = std::get_if<input::Submit>(&each))
      count += 2 * submit->submission->jobs.size();
    if (const auto* from = std::get_if<input::FromWorker>(&each))
      count += size_t{3} * from->message.reports_size();
  }
  return count;
}

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options,
                     std::shared_ptr<const Catalog> catalog,
                     const RecoveredState& recovered_state, Instant now,
                     JobCounters& counters)
    : options_(options),
      epoch_(recovered_state.head.epoch),
      catalog_(std::move(catalog)),
      counters_(counters),
      router_(MakeRouter(options.router).value()),
      random_(options.seed),
      ready_(catalog_, counters),
      recent_outcomes_(recovered_state.head.last_change),
      resources_(catalog_,
                 [this](const std::string& task) {
                   return workers_.NamesOffering(task);
                 }),
      last_job_(recovered_state.head.last_job),
      last_change_(recovered_state.head.last_change),
      now_(now) {
  for (const record::Worker& worker : recovered_state.workers) {
    last_worker_ = std::max(last_worker_, WorkerId(worker.id()));
    if (worker.gone()) continue;
    workers_.Add(worker, now.steady);
    if (worker.local() && !recovered_state.same_process)
      doomed_.emplace_back(worker.id());
  }
  for (const std::string& queue : recovered_state.paused_queues)
    ready_.SetPaused(queue, true);
  for (const SavedState& saved_state : recovered_state.saved_states) {
    pins_.Set(saved_state.key(), std::vector<JobId>(saved_state.jobs().begin(),
                                                    saved_state.jobs().end()));
    ReadAttachmentSavedState(saved_state.key(), saved_state.value());
  }
  for (const record::Resource& resource : recovered_state.resources) {
    resources_.Restore(resource);
    for (const record::Resource::Gate& gate : resource.gates()) {
      if (!gate.worker().empty())
        forget_at_[gate.worker()] = now.steady + options_.lease;
    }
  }
}

Job& Scheduler::Adopt(const StoredJob& stored) {
  const JobId id(stored.last.job_id());
  Job& job = jobs_[id] = FromChange(stored.last);
  job.keyed = !stored.unique_key.empty();
  if (job.keyed) keys_.Take(id, stored.unique_key);
  job.bytes = stored.bytes;
  job.class_queue = &ready_.Acquire(stored.job_class);
  job.class_queue->queue->Count(job.state, 1);
  return job;
}

void Scheduler::Restore(const StoredJob& stored) {
  const JobId id(stored.last.job_id());
  Job& job = Adopt(stored);
  File(id, job);
  // Those of a blocked job's dependencies that are not open are COMPLETED, or
  // it would have failed with them.
  dependencies_.Reopen(id);
  if (job.blocked) {
    const auto open = std::ranges::count_if(
        stored.dependencies,
        [this](JobId other) { return jobs_.contains(other); });
    dependencies_.Add(id, {stored.dependencies, static_cast<int32_t>(open)});
  }
  if (!job.held()) return;
  KnownWorker& member = workers_.at(job.worker);
  member.held.insert(id);
  member.held_bytes += job.bytes;
  ready_.CountHeld(*job.class_queue->queue, 1);
  resources_.Restore(HolderOf(id, job), job.hold == Change::HUNG, job.probe);
}

Step Scheduler::Run(Instant now, std::span<Input> inputs) {
  now_ = now;
  step_.commit.changes.reserve(ChangesExpected(inputs));
  resources_.Advance(now.wall);
  for (const WorkerId id : std::exchange(doomed_, {})) {
    Dismiss(workers_.at(id), /*drained=*/false,
            "the server stopped unexpectedly");
  }
  Propagate();
  for (Input& next : inputs) {
    std::visit([this](auto& which) { Apply(which); }, next);
    Propagate();
  }
  ExpireLeases();
  Propagate();
  ForgetDeparted();
  ApplyBackstop();
  FireTimers();
  HearResources();
  ScheduleProbes();
  Place();
  RecallFromSlowWorkers();
  TellOfBacklog();
  ShrinkIfSparse(jobs_);
  step_.wake_after = NextWake();
  propagated_ = 0;
  return std::exchange(step_, {});
}

void Scheduler::Apply(input::Pause& pause) {
  Reply& reply = step_.replies.emplace_back(Reply{.call = pause.call});
  if (ready_.paused().contains(pause.queue) == pause.paused) return;
  if (pause.paused && ready_.paused().size() >= kMaxPausedQueues) {
    reply.status = absl::ResourceExhaustedError(
        absl::StrCat("the limit is ", kMaxPausedQueues, " paused queues"));
    return;
  }
  ready_.SetPaused(pause.queue, pause.paused);
  step_.commit.pauses.emplace_back(pause.queue, pause.paused);
  if (!pause.paused) return;
  for (const auto& [id, member] : workers_.all()) RecallPaused(member);
}

void Scheduler::Apply(input::Cancel& cancel) {
  Reply reply{.call = cancel.call};
  for (const JobId id : cancel.jobs) {
    const auto found = jobs_.find(id);
    if (found == jobs_.end() || IsFinished(found->second.state)) continue;
    Job& job = found->second;
    reply.affected.push_back(id);
    if (job.blocked) {
      Abandon(id, JobId(), nullptr);
    } else if (!job.held() || job.stop == Change::SUPERSEDE) {
      Record(id, job, v1::Job::CANCELLED, /*is_event=*/true);
    } else if (job.stop != Change::CANCEL) {
      TellToStop(id, job, Change::CANCEL, cancel.signal);
      Record(id, job, job.state, /*is_event=*/false);
    }
  }
  step_.replies.push_back(std::move(reply));
}

void Scheduler::Apply(input::Sweep& sweep) {
  Reply& reply = step_.replies.emplace_back(Reply{.call = sweep.call});
  const auto linked = recent_outcomes_.LinkedSince(sweep.as_of);
  if (!linked) {
    reply.status = absl::AbortedError("too much has changed meanwhile");
    return;
  }
  // A lookup can tell by this whether it was made before.
  NewChange().set_hidden(true);
  recent_outcomes_.NoteInvalidation(last_change_);
  Removal& removal =
      step_.commit.removals.emplace_back(std::move(sweep.removal));
  for (const JobId id : std::exchange(removal.jobs, {})) {
    if (Needs(id) || linked->contains(id)) {
      removal.retained.push_back(id);
    } else {
      removal.jobs.push_back(id);
      recent_outcomes_.NoteOutcome(last_change_, id,
                                   {DependencyOutcome::Kind::kMissing});
    }
  }
  counters_.removed += std::ssize(removal.jobs);
}

void Scheduler::Apply(input::Release& release) {
  resources_.ClearByOperator(release.resource);
  step_.replies.push_back({.call = release.call});
}

void Scheduler::Apply(input::Reconfigure& reconfigure) {
  catalog_ = std::move(reconfigure.catalog);
  ready_.Reconfigure(catalog_);
  resources_.Reconfigure(catalog_);
  ready_.Unblock({BlockKey::Kind::kMissingKey});
}

void Scheduler::TellToStop(JobId id, Job& job, Change::Stop why,
                           int32_t signal) {
  job.stop = why;
  SetBackstop(id, job);
  // A worker that is away is told when it comes back.
  if (const ChannelId channel = workers_.at(job.worker).channel) {
    step_.worker_updates[channel].stops.push_back({id, job.ticket, signal});
  }
}

void Scheduler::FireTimers() {
  while (!timers_.empty() && timers_.begin()->first <= now_.wall) {
    const JobId id = timers_.begin()->second;
    Job& job = jobs_.at(id);
    Unfile(id, job);
    File(id, job);
  }
}

void Scheduler::HearResources() {
  Resources::Changes changes = resources_.TakeChanges();
  for (v1::ResourceEvent& event : changes.events) {
    counters_.quarantines += event.quarantined() ? 1 : 0;
    *NewChange().mutable_resource() = std::move(event);
  }
  step_.commit.resources = std::move(changes.records);
  for (const JobId id : changes.former_probes) {
    const auto found = jobs_.find(id);
    if (found == jobs_.end()) continue;
    Job& job = found->second;
    if (!job.probe || resources_.IsProbe(HolderOf(id, job))) continue;
    job.probe = false;
    Record(id, job, job.state, /*is_event=*/false);
  }
  for (const std::string& name : changes.may_admit)
    ready_.Unblock({BlockKey::Kind::kResource, name});
}

void Scheduler::ScheduleProbes() {
  for (const std::string& name : resources_.WantingProbeTask()) {
    if (waiting_probes_.contains(name)) continue;
    v1::JobSpec spec;
    spec.add_resources(name);
    spec.set_max_attempts(1);
    (*spec.mutable_labels())[kProbeLabel] = name;
    ScheduleOwn(catalog_->RulesForResource(name).probe_task, {&name, 1},
                std::move(spec));
  }
}

std::optional<Duration> Scheduler::NextWake() const {
  Duration wait = Duration::max();
  if (!timers_.empty())
    wait = std::min(wait, timers_.begin()->first - now_.wall);
  if (const auto probe = resources_.NextProbeTime())
    wait = std::min(wait, *probe - now_.wall);
  // The wall clock may be set meanwhile.
  if (wait != Duration::max())
    wait = std::min<Duration>(wait, std::chrono::seconds(10));

  if (const auto due = backstop_.next_due())
    wait = std::min(wait, *due - now_.steady);
  for (const auto& [name, time] : forget_at_)
    wait = std::min(wait, time - now_.steady);
  const bool slot_free = HasFreeSlot();
  for (const auto& [id, member] : workers_.all()) {
    if (const auto end = LeaseEnd(member))
      wait = std::min(wait, *end - now_.steady);
    if (const auto recall = RecallTime(member); recall && slot_free) {
      wait = std::min(wait, *recall - now_.steady);
    }
  }
  return wait == Duration::max() ? std::nullopt
                                 : std::optional(std::max(wait, Duration(0)));
}

record::Change& Scheduler::NewChange() {
  Change& change = step_.commit.changes.emplace_back();
  change.set_id((++last_change_).value());
  change.set_time_us(ToMicros(now_.wall));
  return change;
}

record::Change& Scheduler::Record(JobId id, Job& job, v1::Job::State state,
                                  bool is_event) {
  Change& change = NewChange();
  Queue& queue = *job.class_queue->queue;
  change.set_job_id(id.value());
  change.set_hidden(!is_event);
  change.set_revived(IsFinished(job.state) && !job.held() &&
                     !IsFinished(state));
  if (is_event && IsFinished(state)) ++queue.counters->second[state];

  Unfile(id, job);
  queue.Count(job.state, -1);
  job.state = state;
  ++job.revision;
  ToChange(job, change);
  if (IsFinished(state) && !job.held()) {
    if (job.keyed) keys_.Release(id);
    ready_.Release(*job.class_queue);
    jobs_.erase(id);
  } else {
    queue.Count(state, 1);
    File(id, job);
  }
  return change;
}

void Scheduler::File(JobId id, Job& job) {
  if (job.state != v1::Job::ACCEPTED || job.held() || job.blocked) return;
  if (job.since > now_.wall) {
    job.place = Job::Place::kTimer;
    timers_.emplace(job.since, id);
    return;
  }
  job.place = Job::Place::kReady;
  ready_.AddReady(*job.class_queue, id, job.since);
  if (job.class_queue->job_class->probe)
    waiting_probes_.insert(job.class_queue->job_class->resources.front());
}

void Scheduler::Unfile(JobId id, Job& job) {
  const Job::Place place = std::exchange(job.place, Job::Place::kNowhere);
  if (place == Job::Place::kTimer) timers_.erase({job.since, id});
  if (place != Job::Place::kReady) return;
  ready_.RemoveReady(*job.class_queue, id, job.since);
  if (job.class_queue->job_class->probe) {
    waiting_probes_.erase(
        waiting_probes_.find(job.class_queue->job_class->resources.front()));
  }
}

}  // namespace drover
