#include "server/model/submission.h"

#include <utility>

#include "server/model/packed.h"
#include "server/model/spec.h"

namespace drover {
namespace {

// Reading one spec reads its chunk, so chunks are small; but each costs a row.
constexpr int64_t kFullChunkJobs = 256;
constexpr size_t kFullChunkBytes = size_t{32} << 10;

void Add(const v1::JobSpec& spec, const v1::JobSpec& defaults,
         Submission& submission) {
  if (submission.chunks.empty() ||
      submission.chunks.back().count == kFullChunkJobs ||
      submission.chunks.back().specs.size() >= kFullChunkBytes) {
    submission.chunks.emplace_back();
  }
  Submission::Chunk& chunk = submission.chunks.back();
  const size_t bytes = Pack(spec, chunk.specs).size();
  ++chunk.count;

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
  return submission;
}

}  // namespace drover
