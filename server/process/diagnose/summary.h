// Writes the sentence that a diagnosis leads with.
#pragma once

#include <string>
#include <string_view>

#include "server/process/diagnose/thread_report.h"

namespace drover::process {

// A process, and the thread of it that matters. The thread is null if /proc
// shows none.
struct ChainLink {
  const InspectedProcess* process = nullptr;
  const InspectedThread* thread = nullptr;
};

// What the sentence is made from. A missing link has a null process.
struct Findings {
  ChainLink culprit;
  ChainLink waiter;   // It waits for the culprit.
  ChainLink awaited;  // The culprit waits for it.
  std::string prompt;
  bool unsure = false;
};

std::string Summarize(const Findings& findings);

// Returns "transfer (job.py:6)".
std::string DescribeFrame(const StackFrame& frame);

// Returns the unfinished last line of `output` if it reads like a question to
// the user, or else "".
std::string FindPrompt(std::string_view output);

// Says what a job prints again and again, from the ends of its two streams:
// `it keeps printing "retrying"`. Returns "" if they show no repetition.
std::string DescribeRepeatedOutput(std::string_view out, std::string_view err);

}  // namespace drover::process
