#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <limits>
#include <variant>

#include "absl/strings/str_cat.h"
#include "server/model/spec.h"

namespace drover {

Scheduler::Scheduler(const SchedulerOptions& options,
                     std::shared_ptr<const Catalog> catalog,
                     const Inheritance& inheritance, Instant now, Tally& tally)
    : options_(options),
      catalog_(std::move(catalog)),
      tally_(tally),
      router_(MakeRouter(options.router).value()),
      random_(options.seed),
      ready_(catalog_, tally),
      resources_(catalog_,
                 [this](const std::string& task) {
                   return fleet_.NamesOffering(task);
                 }),
      last_job_(inheritance.head.last_job),
      last_change_(inheritance.head.last_change),
      now_(now) {
  for (const record::Worker& worker : inheritance.workers) {
    last_worker_ = std::max(last_worker_, WorkerId(worker.id()));
    if (worker.gone()) continue;
    fleet_.Add(worker, now.steady);
    if (worker.local() && !inheritance.same_process)
      doomed_.emplace_back(worker.id());
  }
  for (const std::string& queue : inheritance.paused_queues)
    ready_.SetPaused(queue, true);
  for (const record::Resource& resource : inheritance.resources) {
    resources_.Restore(resource);
    for (const record::Resource::Gate& gate : resource.gates()) {
      if (!gate.worker().empty())
        forget_at_[gate.worker()] = now.steady + options_.lease;
    }
  }
}

Job& Scheduler::Adopt(const StoredJob& stored) {
  Job& job = jobs_[JobId(stored.last.job_id())] = FromChange(stored.last);
  job.bytes = stored.bytes;
  job.lane = &ready_.Join(stored.profile);
  ++job.lane->queue->jobs[job.state];
  return job;
}

void Scheduler::Restore(const StoredJob& stored) {
  const JobId id(stored.last.job_id());
  Job& job = Adopt(stored);
  File(id, job);
  if (!job.held()) return;
  Member& member = fleet_.at(job.worker);
  member.held.insert(id);
  member.held_bytes += job.bytes;
  ready_.CountHeld(*job.lane->queue, 1);
  resources_.Restore(HolderOf(id, job), job.hold == Change::HUNG, job.probe);
}

Step Scheduler::Run(Instant now, std::span<Input> inputs) {
  now_ = now;
  resources_.Advance(now.wall);
  for (const WorkerId id : std::exchange(doomed_, {})) {
    Dismiss(fleet_.at(id), /*drained=*/false,
            "the server stopped unexpectedly");
  }
  for (Input& next : inputs) {
    std::visit([this](auto& which) { Apply(which); }, next);
  }
  ExpireLeases();
  ForgetDeparted();
  DeclareOverdue();
  FireTimers();
  HearResources();
  ScheduleProbes();
  Place();
  RecallFromSlowWorkers();
  step_.wake_after = NextWake();
  return std::exchange(step_, {});
}

void Scheduler::Apply(input::Submit& submit) {
  Reply reply{.call = submit.call};
  if (std::ssize(jobs_) + std::ssize(submit.submission->jobs) >
      options_.max_unfinished_jobs) {
    reply.status = absl::ResourceExhaustedError(absl::StrCat(
        "the server has ", jobs_.size(), " unfinished jobs; the limit is ",
        options_.max_unfinished_jobs));
  } else {
    reply.accepted = Accept(std::move(submit.submission));
    for (MemoWrite& memo : submit.memos) {
      for (int i = 0; i < memo.places; ++i)
        memo.jobs.push_back(reply.accepted.first + (memo.first_place + i));
      step_.commit.memos.push_back(std::move(memo));
    }
  }
  step_.replies.push_back(std::move(reply));
}

void Scheduler::Apply(input::WriteMemos& write) {
  for (MemoWrite& memo : write.memos)
    step_.commit.memos.push_back(std::move(memo));
  step_.replies.push_back({.call = write.call});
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
  for (const auto& [id, member] : fleet_.members()) RecallPaused(member);
}

JobRange Scheduler::Accept(std::shared_ptr<const Submission> submission) {
  const JobRange range{.first = last_job_ + 1,
                       .count = std::ssize(submission->jobs)};
  Lane* lane = nullptr;
  uint32_t profile = 0;
  for (const Submission::Job& given : submission->jobs) {
    if (lane != nullptr && given.profile == profile) {
      ReadyQueues::Join(*lane);
    } else {
      profile = given.profile;
      lane = &ready_.Join(submission->profiles[profile]);
    }
    Job& job = jobs_[++last_job_];
    job.lane = lane;
    job.bytes = given.bytes;
    job.since = std::max(now_.wall + given.delay, given.run_at);
    ++lane->queue->jobs[job.state];
    Record(last_job_, job, v1::Job::ACCEPTED, /*is_event=*/true);
  }
  step_.commit.batches.push_back(
      {range.first, now_.wall, std::move(submission)});
  return range;
}

void Scheduler::ScheduleOwn(const std::string& task,
                            std::span<const std::string> args,
                            v1::JobSpec spec) {
  const TaskRules* rules = catalog_->FindTask(task);
  if (rules != nullptr && !rules->arity.takes_more) {
    args = args.first(std::min(args.size(), rules->arity.required));
  }
  spec.mutable_task()->set_name(task);
  spec.mutable_task()->mutable_args()->Add(args.begin(), args.end());
  // It must not wait behind a backlog, nor set off more of its kind.
  spec.set_priority(std::numeric_limits<int32_t>::max());
  spec.set_on_stuck_task("");
  v1::ScheduleRequest request;
  *request.add_jobs() = std::move(spec);
  Accept(Prepare(request, *catalog_));
}

void Scheduler::Apply(input::Cancel& cancel) {
  Reply reply{.call = cancel.call};
  for (const JobId id : cancel.jobs) {
    const auto found = jobs_.find(id);
    if (found == jobs_.end() || IsFinished(found->second.state)) continue;
    Job& job = found->second;
    reply.affected.push_back(id);
    if (!job.held() || job.stop == Change::SUPERSEDE) {
      Record(id, job, v1::Job::CANCELLED, /*is_event=*/true);
    } else if (job.stop != Change::CANCEL) {
      TellToStop(id, job, Change::CANCEL);
      Record(id, job, job.state, /*is_event=*/false);
    }
  }
  step_.replies.push_back(std::move(reply));
}

absl::Status Scheduler::CheckReschedule(
    const input::Reschedule& reschedule) const {
  int64_t revived = 0;
  for (const StoredJob& stored : reschedule.jobs) {
    const auto found = jobs_.find(JobId(stored.last.job_id()));
    if (found == jobs_.end()) {
      ++revived;
      if (IsFinished(stored.last.state()) &&
          stored.last.hold() == Change::NOT_HELD)
        continue;
      return absl::AbortedError(
          absl::StrCat("job ", stored.last.job_id(), " has just finished"));
    }
    const v1::Job::State state = found->second.state;
    if (reschedule.all_or_nothing && !IsFinished(state) &&
        state != v1::Job::STUCK) {
      return absl::FailedPreconditionError(absl::StrCat(
          "job ", stored.last.job_id(), " is ", v1::Job::State_Name(state),
          "; only a finished or STUCK job can be rescheduled"));
    }
  }
  if (revived > 0 &&
      std::ssize(jobs_) + revived > options_.max_unfinished_jobs) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the limit is ", options_.max_unfinished_jobs, " unfinished jobs"));
  }
  return absl::OkStatus();
}

void Scheduler::Apply(input::Reschedule& reschedule) {
  Reply& reply = step_.replies.emplace_back(
      Reply{reschedule.call, CheckReschedule(reschedule)});
  if (!reply.status.ok()) return;
  for (const StoredJob& stored : reschedule.jobs) {
    const JobId id(stored.last.job_id());
    Job& job = jobs_.contains(id) ? jobs_.at(id) : Adopt(stored);
    if (!IsFinished(job.state) && job.state != v1::Job::STUCK) continue;
    if (job.held()) TellToStop(id, job, Change::SUPERSEDE);
    job.since = now_.wall;
    job.failures = 0;
    job.interruptions = 0;
    job.doubted = false;
    Record(id, job, v1::Job::ACCEPTED, /*is_event=*/true);
    reply.affected.push_back(id);
  }
}

void Scheduler::Apply(input::Release& release) {
  resources_.Release(release.resource);
  step_.replies.push_back({.call = release.call});
}

void Scheduler::Apply(input::Reconfigure& reconfigure) {
  catalog_ = std::move(reconfigure.catalog);
  ready_.Reconfigure(catalog_);
  resources_.Reconfigure(catalog_);
}

void Scheduler::TellToStop(JobId id, Job& job, Change::Stop why) {
  job.stop = why;
  // A worker that is away is told when it comes back.
  if (const LinkId link = fleet_.at(job.worker).link) {
    step_.letters[link].stops.push_back({id, job.ticket});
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
  Resources::News news = resources_.TakeNews();
  for (v1::ResourceEvent& event : news.events) {
    tally_.quarantines += event.quarantined() ? 1 : 0;
    *NewChange().mutable_resource() = std::move(event);
  }
  step_.commit.resources = std::move(news.records);
  for (const JobId id : news.former_probes) {
    const auto found = jobs_.find(id);
    if (found == jobs_.end()) continue;
    Job& job = found->second;
    if (!job.probe || resources_.IsProbe(HolderOf(id, job))) continue;
    job.probe = false;
    Record(id, job, job.state, /*is_event=*/false);
  }
  for (const std::string& name : news.opened)
    ready_.Lift({Obstacle::Kind::kResource, name});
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

  if (!overdue_.empty())
    wait = std::min(wait, overdue_.begin()->first - now_.steady);
  for (const auto& [name, time] : forget_at_)
    wait = std::min(wait, time - now_.steady);
  const bool slot_free = HasFreeSlot();
  for (const auto& [id, member] : fleet_.members()) {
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
  Queue& queue = *job.lane->queue;
  change.set_job_id(id.value());
  change.set_hidden(!is_event);
  change.set_revived(IsFinished(job.state) && !job.held() &&
                     !IsFinished(state));
  if (is_event && IsFinished(state)) ++queue.tally->second[state];

  Unfile(id, job);
  --queue.jobs[job.state];
  job.state = state;
  ++job.revision;
  ToChange(job, change);
  if (IsFinished(state) && !job.held()) {
    ready_.Leave(*job.lane);
    jobs_.erase(id);
  } else {
    ++queue.jobs[state];
    File(id, job);
  }
  return change;
}

void Scheduler::File(JobId id, Job& job) {
  if (job.state != v1::Job::ACCEPTED || job.held()) return;
  if (job.since > now_.wall) {
    job.place = Job::Place::kTimer;
    timers_.emplace(job.since, id);
    return;
  }
  job.place = Job::Place::kReady;
  ready_.Add(*job.lane, id);
  if (job.lane->profile->probe)
    waiting_probes_.insert(job.lane->profile->resources.front());
}

void Scheduler::Unfile(JobId id, Job& job) {
  const Job::Place place = std::exchange(job.place, Job::Place::kNowhere);
  if (place == Job::Place::kTimer) timers_.erase({job.since, id});
  if (place != Job::Place::kReady) return;
  ready_.Remove(*job.lane, id);
  if (job.lane->profile->probe) {
    waiting_probes_.erase(
        waiting_probes_.find(job.lane->profile->resources.front()));
  }
}

}  // namespace drover
