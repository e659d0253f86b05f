#include "server/scheduler/job_table.h"

#include <algorithm>

#include "server/model/spec.h"

namespace drover {
namespace {

// Some stored fields have other names than those of Job, as paired here.
void ToChange(const Job& job, record::Change& change) {
  change.set_state(job.state);
  change.set_revision(job.revision);
  change.set_ticket(job.ticket);
  change.set_attempt(job.attempt);
  change.set_worker(job.worker.value());
  change.set_hold(job.hold);
  change.set_stop(job.stop);
  change.set_failures(job.failures);
  change.set_interruptions(job.interruptions);
  change.set_doubted(job.may_crash_worker);
  change.set_alerted(job.alerted);
  change.set_probe(job.tests_quarantine);
  change.set_blocked(job.awaits_dependencies);
  change.set_input_in_doubt(job.input_in_doubt);
  change.set_confined(job.job_class().confined);
  for (const std::string& suspect : job.job_class().suspects)
    change.add_suspects(suspect);
  if (ToMicros(job.since) > change.time_us())
    change.set_due_us(ToMicros(job.since));
}

Job FromChange(const record::Change& change) {
  return {.since = FromMicros(std::max(change.time_us(), change.due_us())),
          .revision = change.revision(),
          .ticket = change.ticket(),
          .attempt = change.attempt(),
          .failures = change.failures(),
          .worker = WorkerId(change.worker()),
          .state = change.state(),
          .hold = change.hold(),
          .stop = change.stop(),
          .interruptions = static_cast<uint8_t>(change.interruptions()),
          .may_crash_worker = change.doubted(),
          .alerted = change.alerted(),
          .tests_quarantine = change.probe(),
          .awaits_dependencies = change.blocked(),
          .input_in_doubt = change.input_in_doubt()};
}

}  // namespace

Job& JobTable::Add(JobId id, ClassQueue& class_queue, const Job& fields) {
  Job& job = jobs_.try_emplace(id, fields).first->second;
  job.class_queue = &class_queue;
  ++class_queue.job_count;
  job.queue().Count(job.state, 1);
  return job;
}

Job& JobTable::Load(const StoredJob& stored) {
  const JobId id = stored.id();
  Job& job =
      Add(id, ready_.FindOrAdd(stored.job_class), FromChange(stored.last));
  job.bytes = stored.bytes;
  if (stored.last.has_size()) SetSize(id, job, FromProto(stored.last.size()));
  const auto& suspects = stored.last.suspects();
  if (!suspects.empty()) SetSuspects(job, {suspects.begin(), suspects.end()});
  if (!stored.unique_key.empty()) TakeUniqueKey(id, job, stored.unique_key);
  AddToIndex(id, job);
  return job;
}

void JobTable::TakeUniqueKey(JobId id, Job& job, const std::string& key) {
  job.has_unique_key = true;
  unique_keys_.Take(id, key);
}

void JobTable::SetSuspects(Job& job, std::vector<std::string> suspects) {
  JobClass job_class = job.job_class();
  job_class.suspects = std::move(suspects);
  MoveToClass(job, job_class);
}

void JobTable::Confine(Job& job) {
  if (job.job_class().confined) return;
  JobClass job_class = job.job_class();
  job_class.confined = true;
  MoveToClass(job, job_class);
}

void JobTable::MoveToClass(Job& job, const JobClass& job_class) {
  ClassQueue& before =
      *std::exchange(job.class_queue, &ready_.FindOrAdd(job_class));
  ++job.class_queue->job_count;
  if (--before.job_count == 0) ready_.Remove(before);
}

void JobTable::SetSize(JobId id, Job& job, const Size& size) {
  if (std::exchange(job.sized, size != kOneSlot)) sizes_.erase(id);
  if (job.sized) sizes_.emplace(id, size);
}

record::Change& JobTable::Record(JobId id, Job& job, v1::Job::State state,
                                 Visibility visibility) {
  record::Change& change = step_.AddChange();
  Queue& queue = job.queue();
  change.set_job_id(id.value());
  change.set_hidden(visibility == Visibility::kHidden);
  // `revived` tells the store that a finished job is unfinished again.
  change.set_revived(IsFinished(job.state) && !job.held() &&
                     !IsFinished(state));
  if (!change.hidden() && IsFinished(state)) ++queue.finished->second[state];

  RemoveFromIndex(id, job);
  queue.Count(job.state, -1);
  job.state = state;
  ++job.revision;
  ToChange(job, change);
  if (job.sized) *change.mutable_size() = ToProto(sizes_.at(id));
  if (IsFinished(state) && !job.held()) {
    if (job.has_unique_key) unique_keys_.Release(id);
    if (--job.class_queue->job_count == 0) ready_.Remove(*job.class_queue);
    jobs_.erase(id);
  } else {
    queue.Count(state, 1);
    AddToIndex(id, job);
  }
  return change;
}

void JobTable::FireTimers() {
  while (!timers_.empty()) {
    const auto [due, id] = *timers_.begin();
    if (due > step_.now().wall) return step_.WakeAt(due);
    Job& job = at(id);
    RemoveFromIndex(id, job);
    AddToIndex(id, job);
  }
}

Job* JobTable::Find(JobId id) {
  const auto found = jobs_.find(id);
  return found == jobs_.end() ? nullptr : &found->second;
}

const Job* JobTable::Find(JobId id) const {
  const auto found = jobs_.find(id);
  return found == jobs_.end() ? nullptr : &found->second;
}

bool JobTable::IsUnfinished(JobId id) const {
  const Job* job = Find(id);
  return job != nullptr && !IsFinished(job->state);
}

void JobTable::AddToIndex(JobId id, Job& job) {
  if (job.state != v1::Job::ACCEPTED || job.held() || job.awaits_dependencies)
    return;
  if (job.since > step_.now().wall) {
    job.listed_in = Job::ListedIn::kTimers;
    timers_.emplace(job.since, id);
    return;
  }
  job.listed_in = Job::ListedIn::kReadyQueues;
  ready_.AddReady(*job.class_queue, id, job.since);
  if (job.job_class().is_probe_task)
    ready_probes_.insert(job.job_class().resources.front());
}

void JobTable::RemoveFromIndex(JobId id, Job& job) {
  if (job.wanted) changed_wanted_.push_back(id);
  const auto listed_in = std::exchange(job.listed_in, Job::ListedIn::kNothing);
  if (listed_in == Job::ListedIn::kTimers) timers_.erase({job.since, id});
  if (listed_in != Job::ListedIn::kReadyQueues) return;
  ready_.RemoveReady(*job.class_queue, id, job.since);
  if (job.job_class().is_probe_task)
    ready_probes_.erase(ready_probes_.find(job.job_class().resources.front()));
}

}  // namespace drover
