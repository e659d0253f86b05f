// From the scheduler's letters to messages on channels.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "server/master/core/worker_channels.h"
#include "server/scheduler/scheduler.h"
#include "server/store/job_reader.h"

namespace drover {

// For one round of durable steps. It takes the work of the round's own jobs
// from its commits, and that of older ones from the store, so that no backlog's
// specs have to be in memory. Only here are environments decrypted.
class AssignmentSender {
 public:
  AssignmentSender(Store& store, InputQueue& inputs, WorkerChannels& channels,
                   const SchedulerOptions& options, const Keyring& keys,
                   std::span<Commit* const> commits);

  // A letter for a link that has closed is dropped: the worker's next hello
  // sets things right.
  absl::Status Send(ChannelId channel, const WorkerUpdate& update);

 private:
  // A chunk of the round's specs. `unpacked` is filled in when first needed.
  struct NewSpecs {
    JobId first;
    const AcceptedBatch* batch;
    const Submission::Chunk* chunk;
    std::vector<std::string_view> unpacked;
  };

  // Makes spec_ the job's own spec, as it is stored.
  absl::StatusOr<BatchDefaults> ReadOwnSpec(JobId job);
  // Decrypts spec_, and completes its work and its attachment.
  absl::Status DecryptAndApplyDefaults(const BatchDefaults& defaults);
  // Moves from spec_.
  void FillAssignment(const Dispatch& dispatch, v1::Assignment& assignment);

  Store& store_;
  InputQueue& inputs_;
  WorkerChannels& channels_;
  const SchedulerOptions& options_;
  const Keyring& keys_;
  // In order of id.
  std::vector<NewSpecs> new_specs_;
  const AcceptedBatch* defaults_batch_ = nullptr;
  v1::JobSpec defaults_;
  // The defaults that have an environment, decrypted, by their batch's first
  // job. Batches take turns, so more than the last is kept.
  std::map<JobId, v1::JobSpec> decrypted_;
  size_t decrypted_bytes_ = 0;
  std::optional<JobReader> reader_;
  v1::JobSpec spec_;
};

}  // namespace drover
