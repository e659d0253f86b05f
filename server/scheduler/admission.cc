// How jobs come to be ACCEPTED: new ones, and rescheduled ones.

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "server/model/spec.h"
#include "server/model/validation.h"
#include "server/scheduler/scheduler.h"

namespace drover {

void Scheduler::Apply(input::Submit& submit) {
  Reply reply{submit.call, CheckSubmit(submit)};
  if (reply.status.ok())
    reply.accepted = Accept(std::move(submit.submission), submit.lookup);
  if (reply.status.ok() && !submit.saved_states.empty()) {
    const std::vector<JobId> ids = reply.accepted.Ids();
    for (SavedStateWrite& saved_state : submit.saved_states) {
      const auto first = ids.begin() + saved_state.first_place;
      saved_state.jobs.insert(saved_state.jobs.end(), first,
                              first + saved_state.places);
      Write(std::move(saved_state));
    }
  }
  step_.replies.push_back(std::move(reply));
}

void Scheduler::Apply(input::WriteSavedStates& write) {
  for (SavedStateWrite& saved_state : write.saved_states)
    Write(std::move(saved_state));
  step_.replies.push_back({.call = write.call});
}

void Scheduler::Write(SavedStateWrite saved_state) {
  if (!saved_state.value) saved_state.jobs.clear();
  pins_.Set(saved_state.key, saved_state.jobs);
  ReadAttachmentSavedState(saved_state.key, saved_state.value.value_or(""));
  step_.commit.saved_states.push_back(std::move(saved_state));
}

absl::Status Scheduler::CheckSubmit(input::Submit& submit) const {
  const Submission& submission = *submit.submission;
  // An earlier epoch's last commit may have had this request, and have appeared
  // only after the store was asked.
  if (submit.request_checked_in.value_or(epoch_) != epoch_)
    return absl::UnavailableError("the server has reloaded its store");
  if (std::ssize(jobs_) + std::ssize(submission.jobs) >
      options_.max_unfinished_jobs) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the server has ", jobs_.size(), " unfinished jobs; the limit is ",
        options_.max_unfinished_jobs));
  }
  DROVER_RETURN_IF_ERROR(CheckDistinct(
      submission.job_classes,
      std::ranges::any_of(submission.ties, [](const Submission::Ties& ties) {
        return !ties.unique_key.empty();
      })));
  int64_t edges = 0;
  for (const Submission::Ties& ties : submission.ties)
    edges += std::ssize(ties.ids) + std::ssize(ties.places);
  if (edges > 0 && dependencies_.edges() + edges > kMaxAwaitedDependencies) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the waiting jobs have ", dependencies_.edges(),
                     " dependencies; the limit is ", kMaxAwaitedDependencies));
  }
  DROVER_RETURN_IF_ERROR(CatchUp(submit.lookup));
  for (const Submission::Ties& ties : submission.ties) {
    for (const JobId id : ties.ids) {
      if (submit.lookup.outcomes.at(id).kind !=
          DependencyOutcome::Kind::kMissing)
        continue;
      return absl::NotFoundError(absl::StrCat(
          "jobs[", ties.place, "].depends_on: ", UnknownJob(id).message()));
    }
  }
  return absl::OkStatus();
}

absl::Status Scheduler::CheckDistinct(std::span<const JobClass> job_classes,
                                      bool keyed) const {
  const auto known = [this](const JobClass& job_class) {
    return ready_.class_queues().contains(job_class);
  };
  if (ready_.bytes() + keys_.bytes() < options_.max_distinct_bytes ||
      (!keyed && std::ranges::all_of(job_classes, known)))
    return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the unfinished jobs have too many distinct queues, "
                   "resources, options and unique keys; the limit is ",
                   options_.max_distinct_bytes / kMiB, " MiB of them"));
}

Acceptance Scheduler::FindDuplicates(const Submission& submission) const {
  Acceptance acceptance{.jobs = {.first = last_job_ + 1}};
  record::Duplicates& duplicates = acceptance.duplicates;
  absl::flat_hash_map<std::string, JobId> taken;
  for (const Submission::Ties& ties : submission.ties) {
    if (ties.unique_key.empty()) continue;
    const JobId own =
        acceptance.jobs.first + (ties.place - duplicates.places_size());
    JobId holder = keys_.HolderOf(ties.unique_key);
    if (!holder) holder = taken.try_emplace(ties.unique_key, own).first->second;
    if (holder == own) continue;
    duplicates.add_places(ties.place);
    duplicates.add_holders(holder.value());
  }
  acceptance.jobs.count =
      std::ssize(submission.jobs) - duplicates.places_size();
  return acceptance;
}

Acceptance Scheduler::Accept(std::shared_ptr<const Submission> submission,
                             const OutcomeLookup& lookup) {
  Acceptance acceptance = FindDuplicates(*submission);
  if (!acceptance.duplicates.places().empty())
    submission = WithoutDuplicates(*submission, acceptance);
  const JobId first = acceptance.jobs.first;
  auto ties = submission->ties.begin();
  ClassQueue* class_queue = nullptr;
  uint32_t job_class = 0;
  for (const Submission::Job& given : submission->jobs) {
    if (class_queue != nullptr && given.job_class == job_class) {
      ReadyQueues::Acquire(*class_queue);
    } else {
      job_class = given.job_class;
      class_queue = &ready_.Acquire(submission->job_classes[job_class]);
    }
    const JobId id = ++last_job_;
    Job& job = jobs_[id];
    job.class_queue = class_queue;
    job.bytes = given.bytes;
    job.since = std::max(now_.wall + given.delay, given.run_at);
    class_queue->queue->Count(job.state, 1);
    if (ties == submission->ties.end() || first + ties->place != id) {
      Record(id, job, v1::Job::ACCEPTED, /*is_event=*/true);
      continue;
    }
    job.keyed = !ties->unique_key.empty();
    if (job.keyed) keys_.Take(id, ties->unique_key);
    std::vector<JobId> dependencies = ties->ids;
    for (const int32_t place : ties->places)
      dependencies.push_back(first + place);
    SortDistinct(dependencies);
    Admit(id, job, std::move(dependencies), lookup);
    ++ties;
    // The job may have failed already, and its lane gone with it.
    class_queue = nullptr;
  }
  if (acceptance.jobs.count > 0 || !submission->request_id.empty()) {
    step_.commit.batches.push_back(
        {first, now_.wall, std::move(submission), acceptance.duplicates});
  }
  return acceptance;
}

void Scheduler::ScheduleOwn(const std::string& task,
                            std::span<const std::string> args,
                            v1::JobSpec spec) {
  const TaskRules* rules = catalog_->FindTask(task);
  if (rules != nullptr && !rules->arity.takes_more) {
    args = args.first(std::min(args.size(), rules->arity.required));
  }
  if (rules == nullptr || rules->queue.empty()) spec.set_queue(kOwnQueue);
  spec.mutable_task()->set_name(task);
  spec.mutable_task()->mutable_args()->Add(args.begin(), args.end());
  // It must not wait behind a backlog, nor set off more of its kind.
  spec.set_priority(std::numeric_limits<int32_t>::max());
  spec.set_on_stuck_task("");
  v1::ScheduleRequest request;
  *request.add_jobs() = std::move(spec);
  Accept(Prepare(request, *catalog_), {});
}

void Scheduler::Apply(input::Reschedule& reschedule) {
  const auto chosen = ChooseRevived(reschedule);
  Reply& reply =
      step_.replies.emplace_back(Reply{reschedule.call, chosen.status()});
  if (!chosen.ok() || chosen->empty()) return;
  for (const StoredJob* stored : *chosen) {
    const JobId id(stored->last.job_id());
    if (!IsUnfinished(id)) dependencies_.Reopen(id);
  }
  for (const StoredJob* stored : *chosen)
    Revive(*stored, reschedule.reschedule_set.lookup);
  recent_outcomes_.NoteInvalidation(last_change_);
  // Some may fail again at once, for another of their dependencies.
  Propagate();
  for (const StoredJob* stored : *chosen) {
    const JobId id(stored->last.job_id());
    if (IsUnfinished(id)) reply.affected.push_back(id);
  }
  std::ranges::sort(reply.affected);
}

// Also marks them as unfinished in the lookup.
absl::StatusOr<std::vector<const StoredJob*>> Scheduler::ChooseRevived(
    input::Reschedule& reschedule) const {
  RescheduleSet& reschedule_set = reschedule.reschedule_set;
  DROVER_RETURN_IF_ERROR(CatchUp(reschedule_set.lookup));
  const auto linked = recent_outcomes_.LinkedSince(reschedule_set.lookup.as_of);
  std::vector<const StoredJob*> chosen;
  absl::flat_hash_map<std::string, JobId> taken_keys;
  int64_t open = std::ssize(jobs_);
  for (const auto* group : {&reschedule_set.jobs, &reschedule_set.dependants}) {
    for (const StoredJob& stored : *group) {
      const JobId id(stored.last.job_id());
      if (!linked || linked->contains(id))
        return absl::AbortedError("a dependant has just finished");
      const absl::Status revivable = CheckRevivable(stored, taken_keys);
      const bool must =
          reschedule.all_or_nothing && group == &reschedule_set.jobs;
      if (absl::IsFailedPrecondition(revivable) && !must) continue;
      DROVER_RETURN_IF_ERROR(revivable);
      if (!jobs_.contains(id))
        DROVER_RETURN_IF_ERROR(
            CheckDistinct({&stored.job_class, 1}, !stored.unique_key.empty()));
      chosen.push_back(&stored);
      open += jobs_.contains(id) ? 0 : 1;
      reschedule_set.lookup.outcomes[id] = {
          DependencyOutcome::Kind::kUnfinished};
    }
  }
  if (open >
      std::max<int64_t>(std::ssize(jobs_), options_.max_unfinished_jobs)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the limit is ", options_.max_unfinished_jobs, " unfinished jobs"));
  }
  for (const StoredJob& stored : reschedule_set.jobs) {
    if (!reschedule.all_or_nothing ||
        jobs_.contains(JobId(stored.last.job_id())))
      continue;
    const Verdict verdict = Judge(stored.dependencies, reschedule_set.lookup,
                                  /*has_run=*/stored.last.attempt() > 0);
    if (!verdict.blocker) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("job ", stored.last.job_id(),
                     " cannot run: ", verdict.failure->message()));
  }
  return chosen;
}

absl::Status Scheduler::CheckRevivable(
    const StoredJob& stored,
    absl::flat_hash_map<std::string, JobId>& taken_keys) const {
  const JobId id(stored.last.job_id());
  if (const auto found = jobs_.find(id); found != jobs_.end()) {
    const v1::Job::State state = found->second.state;
    if (state != v1::Job::STUCK && !IsFinished(state)) {
      return absl::FailedPreconditionError(
          absl::StrCat("job ", id.value(), " is ", v1::Job::State_Name(state),
                       "; only a finished or STUCK job can be rescheduled"));
    }
    if (state == v1::Job::STUCK || IsFinished(stored.last.state()))
      return absl::OkStatus();
  }
  if (!IsFinished(stored.last.state()) ||
      stored.last.hold() != Change::NOT_HELD) {
    return absl::AbortedError(
        absl::StrCat("job ", id.value(), " has just finished"));
  }
  if (stored.last.input_in_doubt()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "job ", id.value(),
        " cannot run again: its standard input came from the client that ran "
        "it, and cannot be replayed"));
  }
  if (stored.unique_key.empty()) return absl::OkStatus();
  JobId holder = keys_.HolderOf(stored.unique_key);
  if (!holder)
    holder = taken_keys.try_emplace(stored.unique_key, id).first->second;
  if (holder == id) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("job ", id.value(), " cannot run: job ", holder.value(),
                   " has its unique_key"));
}

void Scheduler::Revive(const StoredJob& stored, const OutcomeLookup& lookup) {
  const JobId id(stored.last.job_id());
  Job& job = jobs_.contains(id) ? jobs_.at(id) : Adopt(stored);
  if (job.blocked) {
    for (const JobId dependency : stored.dependencies)
      step_.commit.dependency_links.push_back({dependency, id});
  }
  // One that failed for a dependency still keeps to its delay.
  const bool keeps_time = job.blocked && job.state == v1::Job::FAILED;
  job.since = keeps_time ? std::max(job.since, now_.wall) : now_.wall;
  job.failures = 0;
  job.interruptions = 0;
  job.doubted = false;
  if (!job.held()) return Admit(id, job, stored.dependencies, lookup);
  // This only replaces a run that is under way, for which the dependencies were
  // met.
  TellToStop(id, job, Change::SUPERSEDE);
  Record(id, job, v1::Job::ACCEPTED, /*is_event=*/true);
}

}  // namespace drover
