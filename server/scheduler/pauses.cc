#include "server/scheduler/pauses.h"

#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "server/model/attachment.h"

namespace drover {

absl::Status Pauses::SetQueuePaused(const std::string& queue, bool paused) {
  if (ready_.paused().contains(queue) == paused) return absl::OkStatus();
  if (paused && ready_.paused().size() >= kMaxPausedQueues) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the limit is ", kMaxPausedQueues, " paused queues"));
  }
  ready_.SetPaused(queue, paused);
  step_.commit().pauses.emplace_back(queue, paused);
  for (const auto& [id, worker] : workers_.all()) {
    if (paused && worker.channel) RecallPaused(worker);
  }
  return absl::OkStatus();
}

void Pauses::ApplySavedState(const std::string& key, const std::string& value) {
  if (!key.starts_with(kAttachmentSavedStatePrefix)) return;
  const std::string name = key.substr(kAttachmentSavedStatePrefix.size());
  record::Attachment attachment;
  // A deleted attachment has an empty value, which parses as not suspended.
  std::ignore = attachment.ParseFromString(value);
  if (attachment.suspended() == eligibility_.IsSuspended(name)) return;
  eligibility_.SetSuspended(name, attachment.suspended());
  for (const auto& [id, worker] : workers_.all()) {
    if (worker.channel) SendSuspension(worker, name);
  }
}

void Pauses::CatchUp(const KnownWorker& worker) {
  RecallPaused(worker);
  std::set<std::string> attachments;
  for (const JobId id : worker.held)
    attachments.insert(jobs_.at(id).job_class().attachment);
  attachments.erase("");
  for (const std::string& name : attachments) SendSuspension(worker, name);
}

void Pauses::RecallPaused(const KnownWorker& worker) {
  for (const JobId id : worker.HeldJobs()) {
    const Job& job = jobs_.at(id);
    if (!job.started() && job.queue().paused)
      step_.UpdateFor(worker.channel).recalls.push_back({id, job.ticket});
  }
}

void Pauses::SendSuspension(const KnownWorker& worker,
                            const std::string& attachment) {
  const bool suspended = eligibility_.IsSuspended(attachment);
  for (const JobId id : worker.HeldJobs()) {
    const Job& job = jobs_.at(id);
    if (job.job_class().attachment != attachment) continue;
    WorkerUpdate& update = step_.UpdateFor(worker.channel);
    if (suspended && !job.started()) update.recalls.push_back({id, job.ticket});
    // A recalled job is suspended too, because it may have started just now.
    if (worker.offer.manages_streams())
      update.suspensions.push_back({{id, job.ticket}, suspended});
  }
}

}  // namespace drover
