#include "tests/unit/process/diagnosis_fixture.h"

#include <gtest/gtest.h>

#include <fstream>
#include <functional>

#include "server/process/stacks/stack_taker.h"

namespace drover::process {
namespace {

Diagnosis RepeatUntilSummaryHas(const std::function<Diagnosis()>& diagnose,
                                const std::string& text) {
  Diagnosis diagnosis;
  // The first that matches may have begun while the job was still starting.
  int matches = 0;
  EXPECT_TRUE(Eventually([&] {
    diagnosis = diagnose();
    if (diagnosis.summary.find(text) != std::string::npos) ++matches;
    return matches == 2;
  })) << diagnosis.summary
      << "\nlacks\n"
      << text;
  return diagnosis;
}

}  // namespace

Diagnosis AwaitSummary(Job& job, const std::string& text, DiagnosisAids aids) {
  return RepeatUntilSummaryHas(
      [&] {
        aids.last_stdout = job.out();
        aids.last_stderr = job.err();
        return DiagnoseTree(job.execution(), aids);
      },
      text);
}

Diagnosis AwaitSummary(const HandlerThread& thread, const std::string& text,
                       const DiagnosisAids& aids) {
  return RepeatUntilSummaryHas(
      [&] { return DiagnoseThread(thread.tid(), aids); }, text);
}

ThreadReport FindThread(const Diagnosis& diagnosis, const std::string& text) {
  for (const ProcessReport& process : diagnosis.processes) {
    for (const ThreadReport& thread : process.threads) {
      if (thread.phrase.find(text) != std::string::npos) return thread;
    }
  }
  ADD_FAILURE() << "no thread's phrase has: " << text;
  return {};
}

DiagnosisAids WithStacks(const std::shared_ptr<Launcher>& launcher) {
  DiagnosisAids aids;
  // A taker serves one diagnosis, and these aids serve many.
  aids.take_stacks = [launcher](const StackRequest& request) {
    return NewStackTaker(launcher)(request);
  };
  return aids;
}

::testing::Matcher<HangCause> IsCause(HangCause::Kind kind,
                                      const std::string& name) {
  return ::testing::AllOf(::testing::Field(&HangCause::kind, kind),
                          ::testing::Field(&HangCause::name, name));
}

Command Script(const TemporaryFolder& folder, const std::string& interpreter,
               const std::string& name, const std::string& text) {
  std::ofstream(folder / name) << text;
  Command command = Shell("exec " + interpreter + " " + name);
  command.cwd = folder / "";
  return command;
}

}  // namespace drover::process
