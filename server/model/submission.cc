#include "server/model/submission.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "server/model/packed.h"
#include "server/model/spec.h"

namespace drover {
namespace {

// These limits balance two costs: reading one spec reads its whole chunk, and
// writing a chunk writes a row.
constexpr int64_t kFullChunkJobs = 256;
constexpr size_t kFullChunkBytes = size_t{32} << 10;

}  // namespace

SubmissionBuilder::SubmissionBuilder(const v1::ScheduleRequest& head,
                                     size_t jobs, const Catalog& catalog)
    : defaults_(head.defaults()), catalog_(catalog) {
  submission_.request_id = head.request_id();
  submission_.defaults = defaults_.SerializeAsString();
  submission_.bytes = sizeof(Submission) + submission_.defaults.size();
  submission_.jobs.reserve(jobs);
}

void SubmissionBuilder::Add(const v1::JobSpec& spec,
                            std::string_view serialized) {
  const TaskRules* task = catalog_.FindTask(TaskNameOf(spec, defaults_));
  if (task == nullptr) return Append(spec, serialized);
  v1::JobSpec from_task;
  if (defaults_.queue().empty()) from_task.set_queue(task->queue);
  from_task.mutable_resources()->Add(task->resources.begin(),
                                     task->resources.end());
  v1::JobSpec completed = spec;
  ApplyDefaults(from_task, completed);
  Append(completed, completed.SerializeAsString());
}

void SubmissionBuilder::Append(const v1::JobSpec& spec,
                               std::string_view serialized) {
  std::vector<Submission::Chunk>& chunks = submission_.chunks;
  if (chunks.empty() || chunks.back().count == kFullChunkJobs ||
      chunks.back().specs.size() >= kFullChunkBytes) {
    // The jobs of a batch tend to be alike, so expect the last chunk's size.
    const size_t expected = chunks.empty() ? 0 : chunks.back().specs.size();
    chunks.emplace_back().specs.reserve(std::min(expected, kFullChunkBytes));
  }
  size_t bytes = 0;
  if (spec.depends_on_index().empty()) {
    bytes = Pack(serialized, chunks.back().specs).size();
  } else {
    v1::JobSpec relative = spec;
    for (int32_t& other : *relative.mutable_depends_on_index())
      other -= static_cast<int32_t>(submission_.jobs.size());
    bytes = Pack(relative, chunks.back().specs).size();
  }
  ++chunks.back().count;
  AddRelations(spec);

  JobClass job_class = JobClassOf(spec, defaults_);
  if (submission_.job_classes.empty() ||
      submission_.job_classes.back() != job_class) {
    submission_.job_classes.push_back(std::move(job_class));
    submission_.bytes += submission_.job_classes.back().Bytes();
  }
  Submission::Job& job = submission_.jobs.emplace_back();
  job.job_class = submission_.job_classes.size() - 1;
  job.bytes = bytes + submission_.defaults.size();
  const v1::JobSpec& start =
      spec.start_case() == v1::JobSpec::START_NOT_SET ? defaults_ : spec;
  if (start.has_delay()) job.delay = FromProto(start.delay());
  if (start.has_run_at()) job.run_at = FromProto(start.run_at());
  submission_.bytes += bytes + sizeof(job);
}

void SubmissionBuilder::AddRelations(const v1::JobSpec& spec) {
  const std::string& key = UniqueKeyOf(spec, defaults_);
  if (key.empty() && spec.depends_on().empty() &&
      spec.depends_on_index().empty() && defaults_.depends_on().empty()) {
    return;
  }
  Submission::Relations& relations = submission_.relations.emplace_back();
  relations.index = static_cast<int32_t>(submission_.jobs.size());
  relations.unique_key = key;
  for (const v1::JobSpec* source : {&spec, &defaults_}) {
    for (const int64_t id : source->depends_on())
      relations.dependency_ids.emplace_back(id);
  }
  relations.dependency_indexes.assign(spec.depends_on_index().begin(),
                                      spec.depends_on_index().end());
  submission_.dependencies.insert(submission_.dependencies.end(),
                                  relations.dependency_ids.begin(),
                                  relations.dependency_ids.end());
  submission_.bytes += sizeof(relations) + key.size() +
                       2 * sizeof(JobId) * relations.dependency_ids.size() +
                       sizeof(int32_t) * relations.dependency_indexes.size();
}

std::shared_ptr<const Submission> SubmissionBuilder::Finish() && {
  SortDistinct(submission_.dependencies);
  return std::make_shared<const Submission>(std::move(submission_));
}

std::shared_ptr<const Submission> MakeSubmission(
    const v1::ScheduleRequest& request, const Catalog& catalog) {
  SubmissionBuilder builder(request, request.jobs_size(), catalog);
  for (const v1::JobSpec& spec : request.jobs())
    builder.Add(spec, spec.SerializeAsString());
  return std::move(builder).Finish();
}

std::vector<JobId> Acceptance::Ids() const {
  // `places` are the indexes of the duplicates in the batch.
  std::vector<JobId> ids(jobs.count + duplicates.places_size());
  for (int i = 0; i < duplicates.places_size(); ++i)
    ids[duplicates.places(i)] = JobId(duplicates.holders(i));
  JobId made = jobs.first - 1;
  for (JobId& id : ids) {
    if (!id) id = ++made;
  }
  return ids;
}

std::shared_ptr<const Submission> WithoutDuplicates(
    const Submission& submission, const Acceptance& acceptance) {
  // Parsing cannot fail here, because SubmissionBuilder produced these bytes.
  const std::vector<JobId> ids = acceptance.Ids();
  v1::ScheduleRequest request;
  request.set_request_id(submission.request_id);
  std::ignore =
      request.mutable_defaults()->ParseFromString(submission.defaults);
  int32_t index = -1;
  for (const Submission::Chunk& chunk : submission.chunks) {
    const std::vector<std::string_view> specs = Unpack(chunk.specs).value();
    for (const std::string_view bytes : specs) {
      if (std::ranges::binary_search(acceptance.duplicates.places(), ++index))
        continue;
      v1::JobSpec& spec = *request.add_jobs();
      ParseStored(bytes, spec).IgnoreError();
      for (const int32_t offset : spec.depends_on_index())
        spec.add_depends_on(ids[index + offset].value());
      spec.clear_depends_on_index();
    }
  }
  // The catalog's rules have already been applied to the specs.
  return MakeSubmission(request, Catalog());
}

}  // namespace drover
