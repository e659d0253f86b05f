#include "client/cli/output/why_view.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/base/hang_cause.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/process_view.h"
#include "client/cli/output/repeats.h"
#include "client/cli/output/size_view.h"

namespace drover::cli {
namespace {

constexpr size_t kCommandLineColumns = 300;

void AddIndented(const Lines& body, Lines& lines) {
  for (const std::string& line : body)
    lines.push_back(line.empty() ? line : "  " + line);
}

void AddSection(const std::string& heading, const Lines& body, Lines& lines) {
  if (body.empty()) return;
  lines.emplace_back();
  lines.push_back(heading + ":");
  AddIndented(body, lines);
}

// Whether the first line says that the job is overdue. It does not if the job
// is stuck for another reason, which is then the greater news.
bool LeadsWithOverdue(const v1::ExplainJobResponse& why,
                      const v1::Diagnosis& diagnosis) {
  return why.job().estimate().overdue() &&
         (why.job().state() != v1::Job::STUCK ||
          diagnosis.cause() == v1::Diagnosis::OVERDUE);
}

// Adds the news to the first clause of "job 7 has been running for 5m: ...".
std::string WithOverdue(std::string summary, const v1::Estimate& estimate) {
  return summary.insert(
      std::min(summary.find(": "), summary.size()),
      absl::StrCat(" and is overdue (", DescribeUsualTime(estimate), ")"));
}

std::string CommandLineOf(const v1::Diagnosis::Wait& wait) {
  return Clip(Printable(wait.command_line()), kCommandLineColumns);
}

Lines FactTable(const v1::ExplainJobResponse& why,
                const v1::Diagnosis& diagnosis) {
  std::vector<Row> rows;
  const auto add = [&rows](const char* name, std::string value) {
    if (!value.empty()) rows.push_back({name, std::move(value)});
  };
  // A job that is not stuck waits on something too, but that is no hang.
  const bool hangs = diagnosis.cause() != v1::Diagnosis::CAUSE_UNSPECIFIED;
  add(hangs ? "cause:" : "waits on:", DescribeHangCause(diagnosis));
  if (diagnosis.deadlock()) add("deadlock:", "it cannot go on by itself");
  if (diagnosis.unsure()) add("unsure:", "this is a best guess");
  if (diagnosis.chain_size() == 1)
    add("command:", CommandLineOf(diagnosis.chain(0)));
  if (!LeadsWithOverdue(why, diagnosis))
    add("estimate:", DescribeEstimate(why.job()));
  add("needs:", DescribeNeeds(why.job()));
  add("confined:", DescribeJobConfinement(why.job()));
  return Tabulate(std::move(rows));
}

// Lists who waits for whom. A chain of one link is left out, as it says no more
// than the first line and the facts do.
Lines ChainLines(const v1::Diagnosis& diagnosis) {
  Lines lines;
  if (diagnosis.chain_size() < 2) return lines;
  const v1::Diagnosis::Wait* before = nullptr;
  for (const v1::Diagnosis::Wait& wait : diagnosis.chain()) {
    std::string who = absl::StrCat("pid ", wait.pid());
    if (wait.tid() != 0 && wait.tid() != wait.pid())
      absl::StrAppend(&who, ", thread ", wait.tid());
    if (wait.outside_job()) who += ", outside the job";
    const bool is_new_process =
        before == nullptr || before->pid() != wait.pid();
    if (is_new_process && !wait.command_line().empty())
      who += ": " + CommandLineOf(wait);
    lines.push_back((before == nullptr ? "   " : "-> ") + who);
    if (!wait.activity().empty())
      lines.push_back("     " + Printable(wait.activity()));
    before = &wait;
  }
  if (diagnosis.deadlock())
    lines.emplace_back("-> back to one of the above, which is the deadlock");
  return lines;
}

void AddStacks(const v1::Job& job, const v1::Diagnosis& diagnosis,
               Lines& lines) {
  std::vector<StackView> stacks = StacksThatMatter(diagnosis);
  const char* when = "";
  // A fresh diagnosis lacks the stacks that could not be taken in time.
  if (stacks.empty() && job.state() == v1::Job::STUCK) {
    stacks = StacksThatMatter(job.diagnosis());
    when = " when it got stuck";
  }
  for (const StackView& stack : stacks) {
    const std::string others =
        stack.alike == 0 ? "" : " and " + Count(stack.alike, "more thread");
    AddSection(absl::StrCat("stack of ", stack.owner, others, when),
               stack.frames, lines);
  }
}

}  // namespace

Lines RenderWhy(const v1::ExplainJobResponse& why) {
  const v1::Job& job = why.job();
  const v1::Diagnosis& diagnosis =
      why.has_fresh_diagnosis() ? why.fresh_diagnosis() : job.diagnosis();
  Lines lines = {Printable(LeadsWithOverdue(why, diagnosis)
                               ? WithOverdue(why.summary(), job.estimate())
                               : why.summary())};
  if (!why.has_fresh_diagnosis() &&
      !absl::StrContains(why.summary(), diagnosis.summary())) {
    lines.push_back("when it was last stuck: " +
                    Printable(diagnosis.summary()));
  }
  AddIndented(FactTable(why, diagnosis), lines);
  AddSection("who waits for whom", ChainLines(diagnosis), lines);
  AddStacks(job, diagnosis, lines);
  Lines tree = ProcessTree(diagnosis);
  if (diagnosis.truncated()) {
    tree.emplace_back(
        "(cut to size: there are more processes, threads or text than this)");
  }
  AddSection("processes", tree, lines);
  AddSection("last stdout", FoldOutput(diagnosis.last_stdout()), lines);
  AddSection("last stderr", FoldOutput(diagnosis.last_stderr()), lines);
  return lines;
}

}  // namespace drover::cli
