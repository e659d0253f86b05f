// Checks that the store holds what has been written to it, and nothing else.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "server/scheduler/step.h"
#include "server/store/job_reader.h"
#include "tests/sim/rule_checker.h"

namespace drover::sim {

class StoreChecker {
 public:
  // For each step, as it is made and if it is written.
  void NoteMade(std::span<const Input> inputs);
  void NoteWritten(std::span<const Input> inputs, const Step& step);

  // `written` has seen just the steps that are written.
  void Audit(JobReader reader, const RuleChecker& written);
  // When retention has had its way with everything.
  static void RequireEmpty(JobReader reader);

 private:
  static void AuditJobs(JobReader& reader, const RuleChecker& written);
  void AuditEvents(JobReader& reader, const RuleChecker& written);
  void AuditRequests(JobReader& reader);

  // By request id, the answer that a repeat must get. None if it must be taken
  // as new.
  std::map<std::string, std::optional<Acceptance>> answers_;
  // How far the events have been audited.
  ChangeId position_;
};

}  // namespace drover::sim
