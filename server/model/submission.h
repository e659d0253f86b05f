// A batch of new jobs, made ready for the scheduler and the store.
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

// The work of taking a request apart is done once, on the caller's thread, and
// not on the master's.
struct Submission {
  struct Job {
    // An index into `job_classes`.
    uint32_t job_class = 0;
    // The size of its spec, with the defaults.
    uint32_t bytes = 0;
    Duration delay{0};
    WallTime run_at;
  };

  // For a job that has a key or dependencies.
  struct Ties {
    int32_t place = 0;
    std::string unique_key;
    std::vector<JobId> ids;
    std::vector<int32_t> places;
  };

  // The specs of consecutive jobs, packed: one row of the store. In these,
  // `depends_on_index` counts from the job itself.
  struct Chunk {
    int64_t count = 0;
    std::string specs;
  };

  std::string request_id;
  std::vector<JobClass> job_classes;
  std::vector<Job> jobs;
  // In order of place.
  std::vector<Ties> ties;
  // All of their `ids`, sorted and distinct.
  std::vector<JobId> dependencies;
  // A serialized JobSpec.
  std::string defaults;
  std::vector<Chunk> chunks;
  // Roughly the memory that all this takes.
  size_t bytes = 0;
};

// What has come of a submission.
struct Acceptance {
  // One for each place of the batch.
  std::vector<JobId> Ids() const;

  // Those that were made.
  JobRange jobs;
  record::Duplicates duplicates;
};

// Makes a submission job by job, so that only one spec need be parsed at a
// time. All that it is given must be valid, with any environment encrypted.
class SubmissionBuilder {
 public:
  // The jobs of `head` are not looked at. It and `catalog` must outlive this.
  SubmissionBuilder(const v1::ScheduleRequest& head, size_t jobs,
                    const Catalog& catalog);

  // `serialized` is the same spec.
  void Add(const v1::JobSpec& spec, std::string_view serialized);
  std::shared_ptr<const Submission> Finish() &&;

 private:
  void Append(const v1::JobSpec& spec, std::string_view serialized);
  void AddTies(const v1::JobSpec& spec);

  const v1::JobSpec& defaults_;
  const Catalog& catalog_;
  Submission submission_;
};

// The request must be valid, with any environment encrypted.
std::shared_ptr<const Submission> Prepare(const v1::ScheduleRequest& request,
                                          const Catalog& catalog);

// Leaves out the duplicates. What depended on one depends on its key's holder.
std::shared_ptr<const Submission> WithoutDuplicates(
    const Submission& submission, const Acceptance& acceptance);

}  // namespace drover
