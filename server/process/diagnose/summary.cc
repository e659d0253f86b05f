#include "server/process/diagnose/summary.h"

#include <unistd.h>

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/base/text.h"
#include "server/process/diagnose/command_line.h"
#include "server/process/diagnose/culprit.h"
#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

constexpr size_t kMaxQuotedOutputBytes = 200;
constexpr size_t kMaxTitleBytes = 120;
constexpr size_t kMaxFunctionBytesInSummary = 120;

std::string NameProcess(const InspectedProcess& process) {
  return absl::StrCat(process.name, " (pid ", process.pid, ")");
}

std::string NameThread(const ChainLink& link) {
  const pid_t tid = link.thread->report.tid;
  if (link.process->pid == getpid()) return absl::StrCat("thread ", tid);
  if (tid == link.process->pid) return NameProcess(*link.process);
  return absl::StrCat(link.process->name, " (pid ", link.process->pid,
                      ", thread ", tid, ")");
}

// A server's process often says what it is doing in a title such as "postgres:
// app db UPDATE waiting", which takes the place of its arguments.
std::string NameServer(const InspectedProcess& process) {
  const std::string line = FormatCommandLine(process.arguments);
  if (!line.starts_with(process.name + ": ")) return NameProcess(process);
  return absl::StrCat("\"", line.substr(0, kMaxTitleBytes), "\" (pid ",
                      process.pid, ")");
}

std::string DescribeOwnFrame(const InspectedThread& thread) {
  const StackFrame* frame = FindOwnFrame(thread);
  if (frame == nullptr) return "";
  return (frame->function.empty() ? ", at " : ", in ") + DescribeFrame(*frame) +
         ",";
}

// Says what the thread that the culprit waits for is doing in its turn.
std::string DescribeAwaited(const Findings& findings) {
  const InspectedThread& culprit = *findings.culprit.thread;
  const auto [process, thread] = findings.awaited;
  if (process == nullptr || thread == &culprit) return "";
  // One idle thread of a server says nothing about the one that has the
  // request.
  const bool telling = thread != nullptr &&
                       thread->report.phrase != kEventWait &&
                       (!process->outside_job || process->threads.size() == 1 ||
                        thread->wait_kind >= WaitKind::kWaitsOnFile);
  std::string which = telling ? ", which " + thread->report.phrase : "";
  if (!culprit.report.peer.empty())
    return "; behind that address is " + NameServer(*process) + which;
  if (culprit.report.phrase.ends_with(NameProcess(*process))) return which;
  if (thread == nullptr || culprit.wait_kind == WaitKind::kSleeping) return "";
  const std::string name = process == findings.culprit.process
                               ? absl::StrCat("thread ", thread->report.tid)
                               : NameThread(findings.awaited);
  return absl::StrCat(", while ", name, DescribeOwnFrame(*thread), " ",
                      thread->report.phrase);
}

// Whether every thread waits, with no timeout, for another to wake it. Who
// will signal a condition is not recorded, so no cycle can be proved.
bool AllThreadsWaitForEachOther(const InspectedProcess& process) {
  return process.has_all_threads &&
         std::ranges::all_of(
             process.threads, [](const InspectedThread& thread) {
               return thread.wait_kind == WaitKind::kWaitsOnCondition
                          ? !thread.has_timeout
                          : thread.depends_on_awaited &&
                                thread.awaited.front().tid != 0;
             });
}

struct RepeatedLine {
  std::string_view text;
  size_t count = 0;
  bool redrawn = false;
};

// Returns the last line of `output`, and how many differ from it only in
// digits.
RepeatedLine FindRepeatedLine(std::string_view output) {
  const auto without_digits = [](std::string_view line) {
    std::string rest(line);
    std::erase_if(rest, [](char c) { return absl::ascii_isdigit(c); });
    return rest;
  };
  const std::vector<std::string_view> lines = Split(output, "\r\n");
  if (lines.empty()) return {};
  const std::string_view last = lines.back();
  const size_t begin = last.data() - output.data();
  return {.text = last,
          .count = static_cast<size_t>(
              std::ranges::count(lines, without_digits(last), without_digits)),
          .redrawn = output.ends_with('\r') ||
                     (begin > 0 && output[begin - 1] == '\r')};
}

}  // namespace

std::string Summarize(const Findings& findings) {
  const auto [process, culprit] = findings.culprit;
  std::string text = absl::StrCat(NameThread(findings.culprit),
                                  DescribeOwnFrame(*culprit), " ");
  if (!findings.prompt.empty()) {
    absl::StrAppend(&text, "has had no answer to the prompt \"",
                    findings.prompt, "\" and ");
  }
  absl::StrAppend(&text, culprit->report.phrase, DescribeAwaited(findings));

  const InspectedThread* waiter = findings.waiter.thread;
  if (culprit->wait_kind == WaitKind::kDeadlocked) {
    text += findings.awaited.thread == culprit ? ", so it is in a deadlock"
                                               : ", so they are in a deadlock";
  } else if (culprit->wait_kind == WaitKind::kWaitsOnCondition &&
             AllThreadsWaitForEachOther(*process)) {
    text += "; no other thread is left to wake it, so this may be a deadlock";
  } else if (waiter != nullptr && waiter->wait_kind == WaitKind::kWaitsOnPipe &&
             culprit->wait_kind <= WaitKind::kSleeping) {
    absl::StrAppend(&text, ", and keeps open a pipe that ",
                    NameThread(findings.waiter), " is reading");
  }
  if (findings.unsure) text += " (this is a best guess)";
  return text;
}

std::string DescribeFrame(const StackFrame& frame) {
  std::string place(BaseName(frame.line == 0 ? frame.module : frame.file));
  if (frame.line != 0) absl::StrAppend(&place, ":", frame.line);
  if (frame.function.empty()) return place;
  const std::string function =
      frame.function.substr(0, kMaxFunctionBytesInSummary);
  return place.empty() ? function : absl::StrCat(function, " (", place, ")");
}

std::string DescribeRepeatedOutput(std::string_view out, std::string_view err) {
  const RepeatedLine line = std::ranges::max(
      {FindRepeatedLine(err), FindRepeatedLine(out)}, {}, &RepeatedLine::count);
  if (line.redrawn) return "its output only redraws a progress meter";
  if (line.count < 2) return "";
  if (line.text.size() > kMaxQuotedOutputBytes)
    return "its output only repeats itself";
  return "it keeps printing \"" + MaskSecrets(line.text) + "\"";
}

std::string FindPrompt(std::string_view output) {
  const size_t newline = output.rfind('\n');
  std::string line(
      newline == std::string_view::npos ? output : output.substr(newline + 1));
  // A line that is redrawn is a progress meter.
  if (line.find('\r') != std::string::npos) return "";
  // A prompt often ends in a space, after which the answer is typed.
  const bool leaves_room = line.ends_with(' ');
  absl::StripAsciiWhitespace(&line);
  if (line.empty() || line.size() > kMaxQuotedOutputBytes ||
      line.ends_with("..."))
    return "";
  const bool asks =
      std::string_view("?:>])").find(line.back()) != std::string_view::npos;
  return asks || leaves_room ? MaskSecrets(line) : "";
}

}  // namespace drover::process
