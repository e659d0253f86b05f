// A batch of new jobs in the form that the scheduler and the store use, and the
// result of submitting it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "client/base/time.h"
#include "drover/v1/work_manager.pb.h"
#include "server/model/catalog.h"
#include "server/model/ids.h"
#include "server/model/job_class.h"
#include "server/model/record.pb.h"

namespace drover {

// The jobs of one Schedule. It is built on the caller's thread, to keep that
// work off the scheduler's thread. The scheduler, the commit and the assignment
// sender then share it without copying.
struct Submission {
  struct Job {
    // An index into `job_classes`.
    uint32_t job_class = 0;
    // The size of the job's spec plus that of the batch's defaults.
    uint32_t bytes = 0;
    Duration delay{0};
    WallTime run_at;
  };

  // The unique key and dependencies of the batch's job at `index`. A job that
  // has neither gets no entry.
  struct Relations {
    int32_t index = 0;
    std::string unique_key;
    // Earlier jobs are named by id, and this batch's jobs by index.
    std::vector<JobId> dependency_ids;
    std::vector<int32_t> dependency_indexes;
  };

  // The packed specs of consecutive jobs, which become one row of the store. In
  // these specs, `depends_on_index` is relative to the job itself.
  struct Chunk {
    int64_t count = 0;
    std::string specs;
  };

  std::string request_id;
  // Consecutive jobs of the same class share an entry.
  std::vector<JobClass> job_classes;
  std::vector<Job> jobs;
  // In order of the jobs' indexes.
  std::vector<Relations> relations;
  // Every id that a job of the batch depends on, sorted and distinct.
  std::vector<JobId> dependencies;
  // The batch's defaults, as a serialized JobSpec.
  std::string defaults;
  std::vector<Chunk> chunks;
  // An estimate of the memory that the submission takes.
  size_t bytes = 0;
};

// The scheduler's answer to a submission.
struct Acceptance {
  // Returns a job id for each index of the batch. A duplicate gets the id of
  // the job that holds its unique key.
  std::vector<JobId> Ids() const;

  // The jobs that were created.
  JobRange jobs;
  // The entries that created no job, because their unique key was taken.
  record::Duplicates duplicates;
};

// Builds a submission job by job, so that only one parsed spec exists at once.
// The defaults and specs must be valid, with their environments encrypted.
class SubmissionBuilder {
 public:
  // `head` supplies the defaults and the request id, and `jobs` is how many
  // jobs to expect. `head` and `catalog` must outlive the builder.
  SubmissionBuilder(const v1::ScheduleRequest& head, size_t jobs,
                    const Catalog& catalog);

  // Adds a job, given both parsed and serialized. If the catalog has rules for
  // the job's task, their queue and resources are written into the spec.
  void Add(const v1::JobSpec& spec, std::string_view serialized);
  std::shared_ptr<const Submission> Finish() &&;

 private:
  void Append(const v1::JobSpec& spec, std::string_view serialized);
  void AddRelations(const v1::JobSpec& spec);

  const v1::JobSpec& defaults_;
  const Catalog& catalog_;
  Submission submission_;
};

// Makes a submission of a parsed request, which must be valid, with its
// environments encrypted.
std::shared_ptr<const Submission> MakeSubmission(
    const v1::ScheduleRequest& request, const Catalog& catalog);

// Returns the submission without its duplicates. A job that depended on a
// duplicate depends on the holder of that unique key instead.
std::shared_ptr<const Submission> WithoutDuplicates(
    const Submission& submission, const Acceptance& acceptance);

}  // namespace drover
