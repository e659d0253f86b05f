#include "server/scheduler/admission.h"

#include <algorithm>
#include <array>
#include <limits>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "google/protobuf/util/json_util.h"
#include "server/model/spec.h"
#include "server/model/validation.h"

namespace drover {

Reply JobAdmission::Submit(input::Submit& submit) {
  Reply reply{submit.call, CheckSubmit(submit)};
  if (reply.status.ok())
    reply.accepted = Accept(std::move(submit.submission), submit.lookup);
  return reply;
}

absl::Status JobAdmission::CheckSubmit(input::Submit& submit) const {
  const Submission& submission = *submit.submission;
  // The last commit of an earlier epoch may contain this request id, and may
  // have reached the store only after the caller looked for the id there.
  if (submit.request_checked_in.value_or(epoch_) != epoch_)
    return absl::UnavailableError("the server has reloaded its store");
  if (jobs_.size() + std::ssize(submission.jobs) >
      options_.max_unfinished_jobs) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the server has ", jobs_.size(), " unfinished jobs; the limit is ",
        options_.max_unfinished_jobs));
  }
  bool has_key = false;
  int64_t edges = 0;
  for (const Submission::Relations& relations : submission.relations) {
    if (!relations.unique_key.empty()) has_key = true;
    edges += std::ssize(relations.dependency_ids) +
             std::ssize(relations.dependency_indexes);
  }
  DROVER_RETURN_IF_ERROR(CheckDistinctLimit(submission.job_classes, has_key));
  if (edges > 0 && dependencies_.edges() + edges > kMaxAwaitedDependencies) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the waiting jobs have ", dependencies_.edges(),
                     " dependencies; the limit is ", kMaxAwaitedDependencies));
  }
  DROVER_RETURN_IF_ERROR(dependencies_.Refresh(submit.lookup));
  for (const Submission::Relations& relations : submission.relations) {
    for (const JobId id : relations.dependency_ids) {
      if (submit.lookup.outcomes.at(id).kind !=
          DependencyOutcome::Kind::kMissing)
        continue;
      return absl::NotFoundError(
          absl::StrCat("jobs[", relations.index,
                       "].depends_on: ", UnknownJob(id).message()));
    }
  }
  return absl::OkStatus();
}

absl::Status JobAdmission::CheckDistinctLimit(
    std::span<const JobClass> job_classes, bool has_unique_key) const {
  const auto known = [this](const JobClass& job_class) {
    return ready_.HasClass(job_class);
  };
  const size_t used = ready_.bytes() + jobs_.unique_keys().bytes();
  if (used < options_.max_distinct_bytes) return absl::OkStatus();
  const bool adds_nothing =
      !has_unique_key && std::ranges::all_of(job_classes, known);
  if (adds_nothing) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the unfinished jobs have too many distinct queues, "
                   "resources, options and unique keys; the limit is ",
                   options_.max_distinct_bytes / kMiB, " MiB of them"));
}

Acceptance JobAdmission::FindDuplicates(const Submission& submission) const {
  Acceptance acceptance{.jobs = {.first = last_job_ + 1}};
  record::Duplicates& duplicates = acceptance.duplicates;
  UniqueKeys::Claims claims;
  for (const Submission::Relations& relations : submission.relations) {
    if (relations.unique_key.empty()) continue;
    // Duplicates take no id. `places` has the indexes of those found so far.
    const JobId own =
        acceptance.jobs.first + (relations.index - duplicates.places_size());
    const JobId holder =
        jobs_.unique_keys().Claim(relations.unique_key, own, claims);
    if (holder == own) continue;
    duplicates.add_places(relations.index);
    duplicates.add_holders(holder.value());
  }
  acceptance.jobs.count =
      std::ssize(submission.jobs) - duplicates.places_size();
  return acceptance;
}

Acceptance JobAdmission::Accept(std::shared_ptr<const Submission> submission,
                                const OutcomeLookup& lookup) {
  Acceptance acceptance = FindDuplicates(*submission);
  if (!acceptance.duplicates.places().empty())
    submission = WithoutDuplicates(*submission, acceptance);
  const JobId first = acceptance.jobs.first;
  const WallTime now = step_.now().wall;
  auto relations = submission->relations.begin();
  // Consecutive jobs mostly have one class, which is then looked up only once.
  ClassQueue* last_queue = nullptr;
  uint32_t last_class = 0;
  for (const Submission::Job& given : submission->jobs) {
    const JobId id = ++last_job_;
    if (last_queue == nullptr || given.job_class != last_class)
      last_queue = &ready_.FindOrAdd(submission->job_classes[given.job_class]);
    last_class = given.job_class;
    Job& job = jobs_.Add(id, *last_queue);
    job.bytes = given.bytes;
    job.since = std::max(now + given.delay, given.run_at);
    // Only a job with a unique key or dependencies has an entry in `relations`.
    const bool has_relations = relations != submission->relations.end() &&
                               first + relations->index == id;
    if (!has_relations) {
      jobs_.Record(id, job, v1::Job::ACCEPTED, Visibility::kEvent);
      continue;
    }
    if (!relations->unique_key.empty())
      jobs_.TakeUniqueKey(id, job, relations->unique_key);
    std::vector<JobId> dependencies = relations->dependency_ids;
    for (const int32_t offset : relations->dependency_indexes)
      dependencies.push_back(first + offset);
    SortDistinct(dependencies);
    dependencies_.Accept(id, job, std::move(dependencies), lookup);
    ++relations;
    // The job may have failed at once, and its ClassQueue been destroyed.
    last_queue = nullptr;
  }
  // A batch that has only duplicates is still stored if it has a request id, so
  // that a retry gets the same answer.
  if (acceptance.jobs.count > 0 || !submission->request_id.empty()) {
    step_.commit().batches.push_back(
        {first, now, std::move(submission), acceptance.duplicates});
  }
  return acceptance;
}

void JobAdmission::ScheduleProbe(const std::string& resource) {
  if (jobs_.HasReadyProbe(resource)) return;
  v1::JobSpec spec;
  spec.add_resources(resource);
  spec.set_max_attempts(1);
  (*spec.mutable_labels())[kProbeLabel] = resource;
  ScheduleInternal(catalog_.RulesForResource(resource).probe_task,
                   {&resource, 1}, std::move(spec));
}

void JobAdmission::ScheduleStuckAlert(const std::string& task, JobId stuck,
                                      bool confined,
                                      const v1::Diagnosis& diagnosis) {
  v1::JobSpec spec;
  if (confined) spec.set_confined(true);
  const std::array args = {absl::StrCat(stuck.value()), diagnosis.summary()};
  (*spec.mutable_labels())[kStuckJobLabel] = args[0];
  google::protobuf::util::JsonPrintOptions format;
  format.preserve_proto_field_names = true;
  // This fails only for an invalid message, which could not have been parsed.
  (void)MessageToJsonString(diagnosis, spec.mutable_task()->mutable_payload(),
                            format);
  ScheduleInternal(task, args, std::move(spec));
}

void JobAdmission::ScheduleInternal(const std::string& task,
                                    std::span<const std::string> args,
                                    v1::JobSpec spec) {
  const TaskRules* rules = catalog_.FindTask(task);
  if (rules != nullptr && !rules->arity.takes_more)
    args = args.first(std::min(args.size(), rules->arity.required));
  if (rules == nullptr || rules->queue.empty()) spec.set_queue(kInternalQueue);
  spec.mutable_task()->set_name(task);
  spec.mutable_task()->mutable_args()->Add(args.begin(), args.end());
  // The job must not wait behind a backlog, nor have an on_stuck_task itself.
  spec.set_priority(std::numeric_limits<int32_t>::max());
  spec.set_on_stuck_task("");
  v1::ScheduleRequest request;
  *request.add_jobs() = std::move(spec);
  Accept(MakeSubmission(request, catalog_), {});
}

}  // namespace drover
