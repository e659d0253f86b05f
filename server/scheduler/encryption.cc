// A job goes to no worker unless its environment can be decrypted.

#include "absl/strings/str_cat.h"
#include "server/model/failure.h"
#include "server/scheduler/scheduler.h"

namespace drover {

std::string Scheduler::DescribeMissingKey(KeyId key) const {
  return absl::StrCat(
      "the key ", FormatKeyId(key),
      ", which its environment is encrypted with, to be in the server's ",
      catalog_->keys.file(),
      "; append to that file the key file of the server or replica that "
      "accepted the job");
}

void Scheduler::Apply(input::Undecryptable& undecryptable) {
  const auto found = jobs_.find(undecryptable.ticket.job);
  if (found == jobs_.end() || !found->second.held()) return;
  v1::Report report;
  report.set_job_id(undecryptable.ticket.job.value());
  report.set_ticket(undecryptable.ticket.number);
  report.set_kind(v1::Report::ENDED);
  SetFailure(v1::Failure::SPAWN_ERROR,
             "its environment cannot be decrypted: " + undecryptable.why,
             *report.mutable_result());
  Hear(workers_.at(found->second.worker), report);
}

}  // namespace drover
