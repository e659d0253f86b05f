// Turns the scheduler's WorkerUpdates into messages, and sends them to workers.
// The scheduler does not hold jobs' specs, so they are added here.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "server/master/core/core_context.h"
#include "server/store/job_reader.h"

namespace drover {

// The committer makes one sender for each transaction, after writing it. The
// specs of jobs that the transaction accepted come from its commits. Those of
// older jobs are read from the store, so a backlog's specs need not stay in
// memory. This is the only place where jobs' environments are decrypted.
class AssignmentSender {
 public:
  AssignmentSender(CoreContext& context, std::span<Commit* const> commits);

  // Sends the update in as many messages as it needs. An update for a closed
  // channel is dropped, because the worker's next hello brings both sides up to
  // date. An error means that a spec could not be read.
  absl::Status Send(ChannelId channel, const WorkerUpdate& update);

 private:
  // The packed specs of consecutive jobs that this transaction accepted.
  // `unpacked` is filled in when one of them is first needed.
  struct NewSpecs {
    JobId first;
    const AcceptedBatch* batch;
    const Submission::Chunk* chunk;
    std::vector<std::string_view> unpacked;
  };

  // Reads the job's spec into `spec_` as it is stored, and returns the defaults
  // of its batch, which have not been applied.
  absl::StatusOr<BatchDefaults> ReadOwnSpec(JobId job);
  // Decrypts the environment in `spec_`, and fills in its task or command and
  // its attachment from the defaults.
  absl::Status DecryptAndApplyDefaults(const BatchDefaults& defaults);
  // Fills in an assignment from the dispatch and from `spec_`, whose contents
  // it moves.
  void FillAssignment(const Dispatch& dispatch, v1::Assignment& assignment);

  CoreContext& context_;
  const std::shared_ptr<const Catalog> catalog_ = context_.catalog.Get();
  // These are sorted by job id.
  std::vector<NewSpecs> new_specs_;
  // The batch whose defaults were parsed last, and those defaults.
  const AcceptedBatch* defaults_batch_ = nullptr;
  v1::JobSpec defaults_;
  // Caches the decrypted defaults that have an environment, by their batch's
  // first job. It holds several because jobs of different batches may
  // alternate.
  std::map<JobId, v1::JobSpec> decrypted_;
  size_t decrypted_bytes_ = 0;
  std::optional<JobReader> reader_;
  // The spec of the job that is being sent.
  v1::JobSpec spec_;
};

}  // namespace drover
