#include "server/model/submission.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "server/model/packed.h"
#include "server/model/spec.h"

namespace drover {
namespace {

// Reading one spec reads its chunk, so chunks are small; but each costs a row.
constexpr int64_t kFullChunkJobs = 256;
constexpr size_t kFullChunkBytes = size_t{32} << 10;

void AddTies(const v1::JobSpec& spec, const v1::JobSpec& defaults,
             Submission& submission) {
  const std::string& key = UniqueKeyOf(spec, defaults);
  if (key.empty() && spec.depends_on().empty() &&
      spec.depends_on_index().empty() && defaults.depends_on().empty()) {
    return;
  }
  Submission::Ties& ties = submission.ties.emplace_back();
  ties.place = static_cast<int32_t>(submission.jobs.size());
  ties.unique_key = key;
  for (const v1::JobSpec* source : {&spec, &defaults}) {
    for (const int64_t id : source->depends_on()) ties.ids.emplace_back(id);
  }
  ties.places.assign(spec.depends_on_index().begin(),
                     spec.depends_on_index().end());
  submission.dependencies.insert(submission.dependencies.end(),
                                 ties.ids.begin(), ties.ids.end());
  submission.bytes += sizeof(ties) + key.size() +
                      2 * sizeof(JobId) * ties.ids.size() +
                      sizeof(int32_t) * ties.places.size();
}

// Returns the bytes that it added.
size_t PackSpec(const v1::JobSpec& spec, int32_t place, std::string& packed) {
  if (spec.depends_on_index().empty()) return Pack(spec, packed).size();
  v1::JobSpec relative = spec;
  for (int32_t& other : *relative.mutable_depends_on_index()) other -= place;
  return Pack(relative, packed).size();
}

void Add(const v1::JobSpec& spec, const v1::JobSpec& defaults,
         Submission& submission) {
  if (submission.chunks.empty() ||
      submission.chunks.back().count == kFullChunkJobs ||
      submission.chunks.back().specs.size() >= kFullChunkBytes) {
    submission.chunks.emplace_back();
  }
  Submission::Chunk& chunk = submission.chunks.back();
  const size_t bytes =
      PackSpec(spec, static_cast<int32_t>(submission.jobs.size()), chunk.specs);
  ++chunk.count;
  AddTies(spec, defaults, submission);

  Profile profile = ProfileOf(spec, defaults);
  if (submission.profiles.empty() || submission.profiles.back() != profile) {
    submission.profiles.push_back(std::move(profile));
    submission.bytes += sizeof(Profile);
  }
  Submission::Job& job = submission.jobs.emplace_back();
  job.profile = submission.profiles.size() - 1;
  job.bytes = bytes + submission.defaults.size();
  const v1::JobSpec& start =
      spec.start_case() == v1::JobSpec::START_NOT_SET ? defaults : spec;
  if (start.has_delay()) job.delay = FromProto(start.delay());
  if (start.has_run_at()) job.run_at = FromProto(start.run_at());
  submission.bytes += bytes + sizeof(job);
}

}  // namespace

std::shared_ptr<const Submission> Prepare(const v1::ScheduleRequest& request,
                                          const Catalog& catalog) {
  auto submission = std::make_shared<Submission>();
  const v1::JobSpec& defaults = request.defaults();
  submission->request_id = request.request_id();
  submission->defaults = defaults.SerializeAsString();
  submission->bytes = sizeof(Submission) + submission->defaults.size();
  submission->jobs.reserve(request.jobs_size());
  for (const v1::JobSpec& spec : request.jobs()) {
    const TaskRules* task = catalog.FindTask(TaskNameOf(spec, defaults));
    if (task == nullptr) {
      Add(spec, defaults, *submission);
      continue;
    }
    v1::JobSpec from_task;
    if (defaults.queue().empty()) from_task.set_queue(task->queue);
    from_task.mutable_resources()->Add(task->resources.begin(),
                                       task->resources.end());
    v1::JobSpec completed = spec;
    ApplyDefaults(from_task, completed);
    Add(completed, defaults, *submission);
  }
  SortDistinct(submission->dependencies);
  return submission;
}

std::vector<JobId> Acceptance::Ids() const {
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
  // None of this can fail to parse, as Prepare made it.
  const std::vector<JobId> ids = acceptance.Ids();
  v1::ScheduleRequest request;
  request.set_request_id(submission.request_id);
  std::ignore =
      request.mutable_defaults()->ParseFromString(submission.defaults);
  int32_t place = -1;
  for (const Submission::Chunk& chunk : submission.chunks) {
    const std::vector<std::string_view> specs = Unpack(chunk.specs).value();
    for (const std::string_view bytes : specs) {
      if (std::ranges::binary_search(acceptance.duplicates.places(), ++place))
        continue;
      v1::JobSpec& spec = *request.add_jobs();
      ParseStored(bytes, spec).IgnoreError();
      for (const int32_t offset : spec.depends_on_index())
        spec.add_depends_on(ids[place + offset].value());
      spec.clear_depends_on_index();
    }
  }
  // What the catalog had to add is in the specs already.
  return Prepare(request, Catalog());
}

}  // namespace drover
