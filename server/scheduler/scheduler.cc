#include "server/scheduler/scheduler.h"

#include <variant>

#include "server/model/spec.h"

namespace drover {
namespace {

// Combines lambdas into one overloaded function, for std::visit.
template <typename... Lambdas>
struct Handlers : Lambdas... {
  using Lambdas::operator()...;
};
template <typename... Lambdas>
Handlers(Lambdas...) -> Handlers<Lambdas...>;

// Estimates how many changes a step will make, so that room can be reserved:
// they are costly to move. A new job makes one and a report up to two, and an
// assignment may follow each.
size_t EstimateChanges(std::span<const Input> inputs) {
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
                     const std::shared_ptr<const Catalog>& catalog,
                     const RecoveredState& recovered, Instant now,
                     JobCounters& counters)
    : options_(options),
      catalog_(*catalog),
      counters_(counters),
      step_(now, recovered.head.last_change),
      admission_(options_, catalog_, recovered.head, step_, ready_, jobs_,
                 dependencies_) {
  membership_.Restore(recovered, options.taken_over_instance);
  for (const std::string& queue : recovered.paused_queues)
    ready_.SetPaused(queue, /*paused=*/true);
  for (const SavedState& saved : recovered.saved_states) {
    removal_filter_.KeepJobs(
        saved.key(),
        std::vector<JobId>(saved.jobs().begin(), saved.jobs().end()));
    pauses_.ApplySavedState(saved.key(), saved.value());
  }
  for (const record::Resource& resource : recovered.resources)
    resources_.Restore(resource);
  for (const record::RunTimes& run_times : recovered.run_times)
    run_times_.Restore(run_times);
}

void Scheduler::Restore(const StoredJob& stored) {
  const Job& job = jobs_.Load(stored);
  dependencies_.Restore(stored);
  if (job.held()) holds_.Restore(stored.id(), job);
}

Step Scheduler::Run(Instant now, std::span<Input> inputs) {
  step_.Begin(now);
  step_.commit().changes.reserve(EstimateChanges(inputs));
  dependencies_.BeginStep();
  resources_.BeginStep(now.wall);

  // First come the phases that can finish a job. Its dependants must learn of
  // that before the next input is applied.
  membership_.RemoveDeadLocalWorkers();
  dependencies_.Propagate();
  for (Input& next : inputs) {
    Apply(next);
    dependencies_.Propagate();
  }
  membership_.ExpireLeases();
  dependencies_.Propagate();

  // Then come the other timers. Each asks for a step at its next deadline.
  membership_.ForgetDepartedWorkers();
  attempts_.UpdateStuckLimits(run_times_.SaveIfDue());
  jobs_.FireTimers();
  for (const JobId id : lending_.Review()) attempts_.NoteWaitChanged(id);
  attempts_.RunWatchdog();
  ApplyResourceChanges();

  // Last, the jobs that may run go to workers.
  lending_.CountLoans();
  placement_.PlaceReadyJobs();
  eligibility_.AfterPlacement();
  placement_.RecallFromSlowWorkers();
  placement_.ReportBacklog();

  jobs_.Shrink();
  return step_.Finish();
}

Step Scheduler::Finish() {
  run_times_.Save();
  return step_.Finish();
}

void Scheduler::Apply(Input& next) {
  const Handlers handlers{
      [&](input::Submit& in) { Submit(in); },
      [&](input::WriteSavedStates& in) {
        for (SavedStateWrite& write : in.saved_states)
          WriteSavedState(std::move(write));
        step_.AddReply({in.call});
      },
      [&](input::Pause& in) {
        step_.AddReply({in.call, pauses_.SetQueuePaused(in.queue, in.paused)});
      },
      [&](input::Cancel& in) { step_.AddReply(control_.Cancel(in)); },
      [&](input::Reschedule& in) {
        step_.AddReply(control_.Reschedule(in));
        lending_.NoteRescheduled();
      },
      [&](input::Sweep& in) {
        step_.AddReply({in.call, removal_filter_.Sweep(in)});
      },
      [&](input::Release& in) {
        resources_.ClearAll(in.resource, "it was released");
        step_.AddReply({in.call});
      },
      [&](input::FromWorker& in) { membership_.HandleMessage(in); },
      [&](input::ChannelClosed& in) { membership_.HandleClose(in); },
      [&](input::Undecryptable& in) { attempts_.FailUndecryptable(in); },
      [&](input::Await& in) { lending_.Await(in); },
      [&](input::Reconfigure& in) { Reconfigure(*in.catalog); }};
  std::visit(handlers, next);
}

void Scheduler::Submit(input::Submit& submit) {
  const std::shared_ptr<const Submission> submission = submit.submission;
  Reply reply = admission_.Submit(submit);
  if (reply.accepted.jobs.count > 0)
    reply.warnings = eligibility_.WarnOf(submission->job_classes);
  if (reply.status.ok() && !submit.saved_states.empty()) {
    // A saved state may name jobs of the batch, which have ids only now.
    const std::vector<JobId> ids = reply.accepted.Ids();
    for (SavedStateWrite& write : submit.saved_states) {
      const auto first = ids.begin() + write.first_index;
      write.jobs.insert(write.jobs.end(), first, first + write.index_count);
      WriteSavedState(std::move(write));
    }
  }
  step_.AddReply(std::move(reply));
}

void Scheduler::Reconfigure(const Catalog& catalog) {
  catalog_ = catalog;
  ready_.Reconfigure();
  resources_.Reconfigure();
  eligibility_.NoteCatalogChanged();
}

void Scheduler::WriteSavedState(SavedStateWrite write) {
  if (!write.value) write.jobs.clear();
  removal_filter_.KeepJobs(write.key, write.jobs);
  pauses_.ApplySavedState(write.key, write.value.value_or(""));
  step_.commit().saved_states.push_back(std::move(write));
}

void Scheduler::ApplyResourceChanges() {
  Resources::Changes changes = resources_.TakeChanges();
  for (v1::ResourceEvent& event : changes.events) {
    if (event.quarantined()) ++counters_.quarantines;
    *step_.AddChange().mutable_resource() = std::move(event);
  }
  step_.commit().resources = std::move(changes.records);
  for (const JobId id : changes.former_probes) {
    Job* job = jobs_.Find(id);
    if (job != nullptr && holds_.ClearStaleProbe(id, *job))
      jobs_.Record(id, *job, job->state, Visibility::kHidden);
  }
  placement_.ReportSuspects();
  if (changes.has_new_hang) placement_.RecallRestricted();
  eligibility_.BeforePlacement(changes.may_admit);
  for (const std::string& name : resources_.WantingProbeTask())
    admission_.ScheduleProbe(name);
}

std::optional<int32_t> Scheduler::HeldAttempt(const std::string& instance,
                                              Ticket ticket) const {
  const Job* job = jobs_.Find(ticket.job);
  if (job == nullptr || !job->held() || job->ticket != ticket.number ||
      workers_.at(job->worker).identity.instance() != instance)
    return std::nullopt;
  return job->attempt;
}

OutputLimit Scheduler::OutputLimitOf(JobId id) const {
  const Job& job = jobs_.at(id);
  OutputLimit limit = OutputLimit::Of(job.policy().keep_output_bytes);
  if (!job.job_class().client_reads_output) return limit;
  // An attached client must get every byte. A worker without a spool cannot
  // hold output back for it, so the store keeps all. With a spool, the store
  // keeps as much of the tail as may be unread when the attempt ends.
  if (!workers_.at(job.worker).offer.manages_streams())
    return OutputLimit::None();
  limit.tail_bytes = kMaxOutputTailBytes;
  return limit;
}

std::optional<AttemptLocation> Scheduler::LocationOf(JobId id) const {
  const Job* job = jobs_.Find(id);
  if (job == nullptr || !job->held()) return std::nullopt;
  const KnownWorker& worker = workers_.at(job->worker);
  return AttemptLocation{job->attempt, job->ticket, worker.channel,
                         worker.offer.manages_streams(),
                         job->job_class().attachment};
}

ChannelId Scheduler::ChannelRunning(JobId id) const {
  const Job* job = jobs_.Find(id);
  if (job == nullptr || !job->started()) return {};
  return workers_.at(job->worker).channel;
}

void Scheduler::Annotate(v1::Job& job, WallTime now) const {
  const JobId id(job.id());
  // A job that is not in the table has finished since the store was read.
  const Job* current = jobs_.Find(id);
  if (current != nullptr && !IsFinished(job.state())) {
    *job.mutable_size() = ToProto(jobs_.SizeOf(id, *current));
    lending_.Annotate(job);
    if (auto estimate = estimates_.Of(*current, now))
      *job.mutable_estimate() = *std::move(estimate);
  }
  if (job.state() != v1::Job::ACCEPTED) {
    if (const v1::Progress* progress = attempts_.FindProgress(id))
      *job.mutable_progress() = *progress;
    return;
  }
  WaitReason why = current == nullptr ? WaitReason{v1::Job::SLOT, kWaitsForSlot}
                                      : eligibility_.WhyWaiting(id, *current);
  if (why.reason == v1::Job::RESOURCE &&
      current->job_class().resources.empty()) {
    why.detail +=
        explain::DescribeNextProbe(resources_.Describe(why.subject), now);
  }
  job.set_waiting_for(why.reason);
  job.set_waiting_detail(std::move(why.detail));
}

std::string Scheduler::DescribeDeadlock(JobId id) const {
  const std::string* deadlock = lending_.FindDeadlock(id);
  return deadlock != nullptr ? *deadlock : "";
}

std::vector<v1::Queue> Scheduler::DescribeQueues(const std::string& after,
                                                 size_t limit,
                                                 WallTime now) const {
  std::vector<v1::Queue> queues =
      explain::DescribeQueues(ready_, catalog_, after, limit, now);
  estimates_.AddTo(queues, now);
  return queues;
}

v1::Queue Scheduler::DescribeQueue(const std::string& name,
                                   WallTime now) const {
  v1::Queue queue = explain::DescribeQueue(ready_, catalog_, name, now);
  estimates_.AddTo({&queue, 1}, now);
  return queue;
}

SchedulerGauges Scheduler::ReadGauges(WallTime now) const {
  SchedulerGauges gauges =
      explain::ReadGauges(ready_, resources_, workers_, now);
  gauges.overdue = estimates_.CountOverdue(now);
  gauges.lending = std::ssize(lending_.loans());
  return gauges;
}

}  // namespace drover
