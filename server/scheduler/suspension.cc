// The jobs of an attached client that is suspended, as by Ctrl-Z, stand still
// with it.

#include <tuple>

#include "server/model/attachment.h"
#include "server/scheduler/scheduler.h"

namespace drover {

// `value` is empty for a memo that is deleted.
void Scheduler::ReadAttachmentSavedState(const std::string& key,
                                         const std::string& value) {
  if (!key.starts_with(kAttachmentSavedStatePrefix)) return;
  const std::string name = key.substr(kAttachmentSavedStatePrefix.size());
  record::Attachment attachment;
  std::ignore = attachment.ParseFromString(value);
  if (attachment.suspended() == suspended_.contains(name)) return;
  if (attachment.suspended()) {
    suspended_.insert(name);
  } else {
    suspended_.erase(name);
    ready_.Unblock({BlockKey::Kind::kSuspendedClient, name});
  }
  for (const auto& [id, member] : workers_.all())
    TellOfSuspension(member, name);
}

void Scheduler::TellOfSuspension(const KnownWorker& member,
                                 const std::string& attachment) {
  // A worker that is away is told when it comes back.
  if (!member.channel) return;
  const bool suspended = suspended_.contains(attachment);
  for (const JobId id : member.HeldJobs()) {
    const Job& job = jobs_.at(id);
    if (job.class_queue->job_class->attachment != attachment) continue;
    WorkerUpdate& update = step_.worker_updates[member.channel];
    // One that seems not to have started may have done so just now.
    if (suspended && !job.started()) update.recalls.push_back({id, job.ticket});
    if (member.manages_streams)
      update.suspensions.push_back({{id, job.ticket}, suspended});
  }
}

}  // namespace drover
