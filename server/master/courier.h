// From the scheduler's letters to messages on channels.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "server/master/switchboard.h"
#include "server/scheduler/scheduler.h"
#include "server/store/job_reader.h"

namespace drover {

// For one round of durable steps. It takes the work of the round's own jobs
// from its commits, and that of older ones from the store, so that no backlog's
// specs have to be in memory.
class Courier {
 public:
  Courier(Store& store, Switchboard& switchboard,
          const SchedulerOptions& options, std::span<Commit* const> commits);

  // A letter for a link that has closed is dropped: the worker's next hello
  // sets things right.
  absl::Status Deliver(LinkId link, const Letter& letter);

 private:
  // A chunk of the round's specs. `each` is filled in when first needed.
  struct FreshChunk {
    JobId first;
    const Submission* submission;
    const Submission::Chunk* chunk;
    std::vector<std::string_view> each;
  };

  absl::Status Fill(const Dispatch& dispatch, v1::Assignment& assignment);
  // Makes the work and the attachment of spec_ those of the job.
  absl::Status ReadWork(JobId job);

  Store& store_;
  Switchboard& switchboard_;
  const SchedulerOptions& options_;
  // In order of id.
  std::vector<FreshChunk> fresh_;
  const Submission* defaults_of_ = nullptr;
  v1::JobSpec defaults_;
  std::optional<JobReader> reader_;
  v1::JobSpec spec_;
};

}  // namespace drover
