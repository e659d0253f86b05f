// Helpers for the tests of diagnoses.
#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <string>

#include "server/process/diagnose/diagnosis.h"
#include "tests/unit/process/process_fixture.h"

namespace drover::process {

// Diagnose again and again until the summary has `text`. A job's output so far
// is added to `aids`.
Diagnosis AwaitSummary(Job& job, const std::string& text,
                       DiagnosisAids aids = {});
Diagnosis AwaitSummary(const HandlerThread& thread, const std::string& text,
                       const DiagnosisAids& aids = {});

// Returns the first thread whose phrase has `text`.
ThreadReport FindThread(const Diagnosis& diagnosis, const std::string& text);

DiagnosisAids WithStacks(const std::shared_ptr<Launcher>& launcher);

::testing::Matcher<HangCause> IsCause(HangCause::Kind kind,
                                      const std::string& name);

// Writes `text` to the file `name` in `folder`, and returns a command that runs
// `interpreter name` there.
Command Script(const TemporaryFolder& folder, const std::string& interpreter,
               const std::string& name, const std::string& text);

}  // namespace drover::process
