#include "server/model/dependency_outcome.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/text.h"

namespace drover {
namespace {

// The cause's message is cut to this length, because every dependant stores a
// copy, which should be small enough not to need a row in `details`.
constexpr size_t kMaxCauseBytes = 160;

DependencyOutcome Unsuccessful(JobId cause, const std::string& predicate) {
  auto failure = std::make_shared<v1::Failure>();
  failure->set_reason(v1::Failure::DEPENDENCY_FAILED);
  failure->set_message(absl::StrCat("job ", cause.value(),
                                    ", on which it depends, ", predicate));
  failure->set_cause_job_id(cause.value());
  return {DependencyOutcome::Kind::kUnsuccessful, std::move(failure)};
}

}  // namespace

DependencyOutcome OutcomeOf(const record::Change& last) {
  const JobId job(last.job_id());
  if (last.state() == v1::Job::COMPLETED)
    return {DependencyOutcome::Kind::kCompleted};
  if (last.state() == v1::Job::CANCELLED) return CancelledOutcome(job);
  if (last.state() != v1::Job::FAILED)
    return {DependencyOutcome::Kind::kUnfinished};
  const v1::Failure& failure = last.result().failure();
  // A job that failed while it awaited dependencies (`blocked`) passes its
  // failure on unchanged, so that it names the first cause.
  if (last.blocked()) {
    return {DependencyOutcome::Kind::kUnsuccessful,
            std::make_shared<v1::Failure>(failure)};
  }
  return Unsuccessful(
      job, absl::StrCat("failed (", v1::Failure::Reason_Name(failure.reason()),
                        "): ", Printable(failure.message(), kMaxCauseBytes)));
}

DependencyOutcome CancelledOutcome(JobId job) {
  return Unsuccessful(job, "was cancelled");
}

DependencyOutcome RemovedOutcome(JobId job) {
  return Unsuccessful(job, "is no longer kept");
}

}  // namespace drover
