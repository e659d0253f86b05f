// The scheduler's dealings with workers: their reports, and their comings and
// goings.

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "google/protobuf/util/json_util.h"
#include "server/model/failure.h"
#include "server/model/spec.h"
#include "server/scheduler/scheduler.h"

namespace drover {
namespace {

constexpr Duration kLongestBackoff = std::chrono::hours(1);

constexpr char kStuckIsFinal[] = ", and a stuck job is never retried";

// Does nothing to a success.
void AddToFailure(const char* consequence, v1::Result& result) {
  if (result.has_failure())
    *result.mutable_failure()->mutable_message() += consequence;
}

absl::Status Replaced() {
  return absl::AbortedError("the worker has opened another channel");
}

Duration Backoff(Duration first, int32_t failures, std::minstd_rand& random) {
  Duration pause = first;
  for (int i = 1; i < std::min(failures, 64) && pause < kLongestBackoff; ++i)
    pause *= 2;
  pause = std::min(pause, std::max(first, kLongestBackoff));
  return pause - Duration(std::uniform_int_distribution<int64_t>(
                     0, pause.count() / 4)(random));
}

}  // namespace

void Scheduler::Apply(input::FromWorker& from) {
  v1::WorkerMessage& message = from.message;
  KnownWorker* member =
      message.has_hello() ? Greet(from) : workers_.FindByChannel(from.channel);
  // The channel has been closed, and this was already on its way.
  if (member == nullptr) return;

  member->last_heard = now_.steady;
  if (message.has_offer()) member->Take(message.offer());
  if (message.has_offer()) ready_.Unblock({BlockKey::Kind::kNoWorker});
  if (message.has_hello()) {
    std::set<std::string> attachments;
    for (const JobId id : member->HeldJobs()) {
      ResumeBackstop(id, jobs_.at(id));
      attachments.insert(jobs_.at(id).class_queue->job_class->attachment);
    }
    attachments.erase("");
    for (const std::string& name : attachments) TellOfSuspension(*member, name);
  }
  for (const v1::Output& output : message.output())
    NoteProgress(*member, {JobId(output.job_id()), output.ticket()});
  for (v1::Report& report : *message.mutable_reports()) Hear(*member, report);
  if (message.has_credit()) {
    const bool had_slots = member->has_slots();
    member->Take(message.credit());
    if (!had_slots && member->has_slots())
      ready_.Unblock({BlockKey::Kind::kNoWorker});
  }
  if (message.sequence() != 0)
    step_.worker_updates[from.channel].acknowledged = message.sequence();
  if (message.goodbye()) {
    // The worker closes the channel, once it has the acknowledgement.
    workers_.Connect(*member, ChannelId());
    Dismiss(*member, /*drained=*/true, "its worker was shut down");
  }
}

void Scheduler::Apply(input::ChannelClosed& closed) {
  KnownWorker* member = workers_.FindByChannel(closed.channel);
  if (member == nullptr) return;
  workers_.Connect(*member, ChannelId());
  member->broke_protocol = closed.broke_protocol && !member->identity.local();
  if (member->identity.local()) member->last_heard = now_.steady;
}

KnownWorker* Scheduler::Greet(const input::FromWorker& from) {
  const v1::Hello& hello = from.message.hello();
  KnownWorker* member = workers_.FindInstance(hello.instance());
  if (member == nullptr) {
    record::Worker& identity = step_.commit.workers.emplace_back();
    identity.set_id((++last_worker_).value());
    identity.set_name(hello.name());
    identity.set_instance(hello.instance());
    identity.set_local(from.local);
    identity.set_connection(hello.connection());
    member = &workers_.Add(identity, now_.steady);
  } else if (member->broke_protocol) {
    step_.worker_updates[from.channel].close = absl::FailedPreconditionError(
        "this worker broke the protocol, and is refused until its lease is "
        "over");
    return nullptr;
  } else if (hello.connection() < member->identity.connection()) {
    // What it says that it holds is out of date. To believe that would give
    // jobs that it is running to another worker too.
    step_.worker_updates[from.channel].close = Replaced();
    return nullptr;
  } else if (member->channel) {
    step_.worker_updates[member->channel].close = Replaced();
  }
  if (hello.connection() > member->identity.connection()) {
    member->identity.set_connection(hello.connection());
    step_.commit.workers.push_back(member->identity);
  }
  workers_.Connect(*member, from.channel);
  member->credit_running = member->credit_ahead = 0;
  member->recalled = member->shared = member->reported_backlog = false;
  WorkerUpdate& update = step_.worker_updates[from.channel];
  update.welcome = true;

  member->foreign_tickets.clear();
  absl::flat_hash_set<JobId> confirmed;
  for (const v1::Ticket& ticket : hello.held()) {
    const JobId id(ticket.job_id());
    const bool current =
        member->held.contains(id) && jobs_.at(id).ticket == ticket.ticket();
    if (current) confirmed.insert(id);
    if (!current) member->foreign_tickets.emplace(id, ticket.ticket());
    if (!current || jobs_.at(id).stop != Change::NOT_STOPPED) {
      update.stops.push_back({id, ticket.ticket()});
    }
  }
  for (const JobId id : member->HeldJobs()) {
    if (confirmed.contains(id)) continue;
    Job& job = jobs_.at(id);
    if (job.started()) {
      Lose(id, job, /*drained=*/false, "its worker no longer has it");
    } else {
      Return(id, job);
    }
  }
  RecallPaused(*member);
  return member;
}

void Scheduler::Hear(KnownWorker& member, v1::Report& report) {
  const JobId id(report.job_id());
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  if (!job.held() || job.worker != member.id() || job.ticket != report.ticket())
    return;

  if (report.kind() == v1::Report::RETURNED) {
    if (job.started()) {
      Lose(id, job, /*drained=*/false, "its worker gave it back");
    } else {
      Return(id, job);
    }
    return;
  }
  if (!job.started()) Start(id, job);
  switch (report.kind()) {
    case v1::Report::STUCK:
      if (job.hold != Change::HUNG) Hang(id, job, report.diagnosis());
      break;
    case v1::Report::MOVING:
      Move(id, job);
      break;
    case v1::Report::PROGRESS:
      progress_[id] = std::move(*report.mutable_progress());
      NoteProgress(member, {id, job.ticket});
      break;
    case v1::Report::ENDED:
      member.last_turnover = now_.steady;
      member.recalled = false;
      End(id, job, report);
      break;
    default:
      break;
  }
}

void Scheduler::Start(JobId id, Job& job) {
  counters_.queue_wait.Observe(std::max(now_.wall - job.since, Duration(0)));
  job.hold = Change::RUNNING;
  job.since = now_.wall;
  Record(id, job, v1::Job::STARTED, /*is_event=*/true);
  SetBackstop(id, job);
}

void Scheduler::Move(JobId id, Job& job) {
  // What is being stopped stays STUCK, whatever it does on its way out.
  if (job.hold != Change::HUNG || job.stop != Change::NOT_STOPPED) return;
  job.hold = Change::RUNNING;
  job.probe = false;
  resources_.MarkMoving(HolderOf(id, job));
  Record(id, job, v1::Job::STARTED, /*is_event=*/true);
  SetBackstop(id, job);
}

void Scheduler::Hang(JobId id, Job& job, const v1::Diagnosis& diagnosis) {
  const Policy& policy = job.class_queue->policy;
  const bool alert =
      !std::exchange(job.alerted, true) && !policy.on_stuck_task.empty();
  job.hold = Change::HUNG;
  ++counters_.stuck;
  resources_.MarkHung(HolderOf(id, job));
  if (policy.on_stuck == v1::JobSpec::KILL && job.stop == Change::NOT_STOPPED) {
    TellToStop(id, job, Change::KILL);
  }
  *Record(id, job, v1::Job::STUCK, /*is_event=*/true).mutable_diagnosis() =
      diagnosis;
  if (!alert) return;

  v1::JobSpec spec;
  const std::array args = {absl::StrCat(id.value()), diagnosis.summary()};
  (*spec.mutable_labels())[kStuckJobLabel] = args[0];
  google::protobuf::util::JsonPrintOptions format;
  format.preserve_proto_field_names = true;
  // Fails only on a message that could not have been parsed.
  (void)MessageToJsonString(diagnosis, spec.mutable_task()->mutable_payload(),
                            format);
  ScheduleOwn(policy.on_stuck_task, args, std::move(spec));
}

void Scheduler::End(JobId id, Job& job, v1::Report& report) {
  v1::Result& result = *report.mutable_result();
  counters_.run_time.Observe(FromProto(result.run_time()));
  if (job.stop == Change::KILL && report.stopped()) {
    SetFailure(v1::Failure::KILLED_STUCK,
               "it got stuck, and was killed as on_stuck asks", result);
  } else if (job.stop == Change::TIMEOUT && report.stopped()) {
    SetFailure(
        v1::Failure::TIMED_OUT,
        "timed out after " + FormatDuration(job.class_queue->policy.timeout),
        result);
  }
  if (result.failure().reason() == v1::Failure::WORKER_LOST)
    return Lose(id, job, /*drained=*/false,
                "its worker lost touch with the server");
  Detach(id, job, /*succeeded=*/!result.has_failure() && !report.stopped());
  // The client has answered for all attempts so far, if this one started.
  if (result.input_use() != v1::Result::INPUT_USE_UNSPECIFIED ||
      result.has_exit_code()) {
    job.input_in_doubt =
        result.input_use() != v1::Result::INPUT_USE_UNSPECIFIED;
  }
  std::unique_ptr<v1::Result> owned(report.release_result());
  if (SettleIfStopped(id, job, owned)) return;
  // An attempt that its timeout ended is really gone, whatever it hung on.
  const bool stuck = job.state == v1::Job::STUCK &&
                     result.failure().reason() != v1::Failure::TIMED_OUT;
  const bool spent = result.input_use() == v1::Result::SPENT;
  const bool retries_left =
      job.failures + 1 < job.class_queue->policy.max_attempts;
  const bool repeats = job.class_queue->job_class->repeat_after > Duration(0);
  if (result.has_failure() && retries_left && stuck) {
    AddToFailure(kStuckIsFinal, result);
  } else if (result.failure().reason() != v1::Failure::INPUT_LOST && spent &&
             (repeats || (result.has_failure() && retries_left))) {
    AddToFailure(
        ", and it is not run again, as its standard input cannot be replayed",
        result);
  }
  Conclude(id, job, std::move(owned), /*may_retry=*/!stuck && !spent);
}

void Scheduler::Return(JobId id, Job& job) {
  Detach(id, job, /*succeeded=*/false);
  --job.attempt;
  std::unique_ptr<v1::Result> none;
  if (!SettleIfStopped(id, job, none))
    Record(id, job, v1::Job::ACCEPTED, /*is_event=*/false);
}

void Scheduler::Lose(JobId id, Job& job, bool drained, const std::string& why) {
  const bool started = job.started();
  // A worker that leaves in good order has reported every start.
  if (!started && drained) return Return(id, job);

  const bool counts = !drained && !workers_.at(job.worker).broke_protocol &&
                      (started || job.doubted);
  auto result = std::make_unique<v1::Result>();
  const auto explain = [&](const char* consequence) {
    SetFailure(v1::Failure::WORKER_LOST, absl::StrCat(why, consequence),
               *result);
  };
  explain("");
  if (job.class_queue->job_class->client_has_input) job.input_in_doubt = true;
  Detach(id, job, /*succeeded=*/false);
  if (SettleIfStopped(id, job, result)) return;

  if (job.state == v1::Job::STUCK) {
    explain(kStuckIsFinal);
  } else if (job.class_queue->job_class->at_most_once) {
    explain(", and the job is at_most_once");
  } else if (counts && ++job.interruptions > kMaxInterruptions) {
    explain(", and the job has been interrupted too often");
  } else {
    job.doubted = job.doubted || !started;
    job.since = now_.wall;
    Change& change = Record(id, job, v1::Job::ACCEPTED, /*is_event=*/started);
    if (started) change.set_allocated_result(result.release());
    return;
  }
  Conclude(id, job, std::move(result), /*may_retry=*/false);
}

void Scheduler::Dismiss(KnownWorker& member, bool drained,
                        const std::string& why) {
  for (const JobId id : member.HeldJobs()) Lose(id, jobs_.at(id), drained, why);
  if (member.channel)
    step_.worker_updates[member.channel].close =
        absl::DeadlineExceededError(why);
  record::Worker& identity = step_.commit.workers.emplace_back(member.identity);
  identity.set_gone(true);
  identity.set_last_change(last_change_.value());
  workers_.Remove(member.id());
  forget_at_[identity.name()] = now_.steady + options_.lease;
}

// Undoes Assign. The caller records the change.
void Scheduler::Detach(JobId id, Job& job, bool succeeded) {
  KnownWorker& member = workers_.at(job.worker);
  member.held.erase(id);
  member.held_bytes -= job.bytes;
  ready_.CountHeld(*job.class_queue->queue, -1);
  resources_.Release({id, *job.class_queue->job_class, member.identity.name()},
                     job.hold == Change::HUNG, succeeded);
  if (!progress_.empty()) progress_.erase(id);
  backstop_.Remove(id);
  job.hold = Change::NOT_HELD;
  job.alerted = false;
  job.probe = false;
}

// After Detach: if a client stopped the attempt, that and not its result
// decides the job's state.
bool Scheduler::SettleIfStopped(JobId id, Job& job,
                                std::unique_ptr<v1::Result>& result) {
  const Change::Stop stop = job.stop;
  job.stop = Change::NOT_STOPPED;
  if (stop != Change::CANCEL && stop != Change::SUPERSEDE) return false;
  const bool cancelled = stop == Change::CANCEL;
  RecordEnd(id, job, cancelled ? v1::Job::CANCELLED : job.state,
            /*is_event=*/cancelled, std::move(result));
  return true;
}

// After Detach: the result decides whether the job is finished, retried or
// repeated.
void Scheduler::Conclude(JobId id, Job& job, std::unique_ptr<v1::Result> result,
                         bool may_retry) {
  const Policy& policy = job.class_queue->policy;
  const Duration period = job.class_queue->job_class->repeat_after;
  v1::Job::State state =
      result->has_failure() ? v1::Job::FAILED : v1::Job::COMPLETED;
  if (result->has_failure() && may_retry &&
      ++job.failures < policy.max_attempts) {
    state = v1::Job::ACCEPTED;
    job.since =
        now_.wall + Backoff(policy.retry_backoff, job.failures, random_);
  } else if (period > Duration(0) && result->input_use() != v1::Result::SPENT) {
    state = v1::Job::ACCEPTED;
    job.since = now_.wall + period;
    job.failures = 0;
    job.interruptions = 0;
    job.doubted = false;
  }
  RecordEnd(id, job, state, /*is_event=*/true, std::move(result));
}

// `result` may be null.
void Scheduler::RecordEnd(JobId id, Job& job, v1::Job::State state,
                          bool is_event, std::unique_ptr<v1::Result> result) {
  const int64_t keep = job.class_queue->policy.keep_output_bytes;
  Change& change = Record(id, job, state, is_event);
  if (keep != kDefaultKeptOutputBytes) change.set_keep_output_bytes(keep);
  change.set_allocated_result(result.release());
}

std::optional<SteadyTime> Scheduler::LeaseEnd(const KnownWorker& member) const {
  if (member.identity.local() && member.channel) return std::nullopt;
  return member.last_heard + options_.lease;
}

void Scheduler::ExpireLeases() {
  for (auto next = workers_.all().begin(); next != workers_.all().end();) {
    KnownWorker& member = (next++)->second;
    if (LeaseEnd(member).value_or(SteadyTime::max()) > now_.steady) continue;
    ++counters_.workers_lost;
    Dismiss(member, /*drained=*/false,
            absl::StrCat("worker ", member.identity.name(),
                         member.broke_protocol
                             ? " broke the protocol"
                             : " was not heard from for " +
                                   FormatDuration(options_.lease)));
  }
}

void Scheduler::ForgetDeparted() {
  std::erase_if(forget_at_, [this](const auto& entry) {
    const auto& [name, time] = entry;
    if (time > now_.steady) return false;
    if (!workers_.HasNamed(name)) resources_.ForgetWorker(name);
    return true;
  });
}

Resources::Holder Scheduler::HolderOf(JobId id, const Job& job) const {
  return {id, *job.class_queue->job_class,
          workers_.at(job.worker).identity.name()};
}

}  // namespace drover
