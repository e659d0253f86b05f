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
  // Call the first for each step when it runs, and the second if it is written.
  void NoteMade(std::span<const Input> inputs);
  void NoteWritten(std::span<const Input> inputs, const Step& step);

  // Compares the store with `written`, which has seen only the written steps.
  void Check(JobReader reader, const RuleChecker& written);
  // Checks that no job's rows are left once retention has removed all jobs.
  static void RequireEmpty(JobReader reader);

 private:
  static void CheckJobs(JobReader& reader, const RuleChecker& written);
  void CheckEvents(JobReader& reader, const RuleChecker& written);
  void CheckRequests(JobReader& reader);

  // For each request id, the answer that a repeated request must get, or
  // nothing if it must be treated as new.
  std::map<std::string, std::optional<Acceptance>> answers_;
  // How far the events have been audited.
  ChangeId position_;
};

}  // namespace drover::sim
