#include "server/process/diagnose/culprit.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <tuple>
#include <utility>

#include "server/process/diagnose/inspector.h"

namespace drover::process {
namespace {

// Returns how many calls into libraries lie above the user's own source, or
// SIZE_MAX if the stack shows none of that.
size_t CallsAboveOwnSource(const InspectedThread& thread) {
  const StackFrame* own = FindOwnFrame(thread);
  if (own == nullptr || own->line == 0) return SIZE_MAX;
  return own - thread.report.stack.data();
}

bool WaitsForChild(const InspectedThread& thread) {
  return thread.wait_kind == WaitKind::kWaitsForChildOrThread &&
         !thread.awaited.empty() && thread.awaited.front().tid == 0;
}

// What the threads of one process are judged against.
struct ProcessRole {
  // This is the thread that does the process's own work; see LeadThread.
  const InspectedThread* lead = nullptr;
  bool waits_for_child = false;
  bool has_runtime_stacks = false;
};

// Returns the thread's kind of wait, or kIdle if it is probably a background
// thread that waits like this while all is well. A wait on a condition becomes
// kWaitsOnMutex if the stack shows that it is one.
WaitKind Weigh(const InspectedThread& thread, const ProcessRole& role) {
  using enum WaitKind;
  const WaitKind kind = thread.wait_kind;
  const bool background_threads_wait_so =
      kind > kIdle && kind <= kWaitsOnQuietPeer && kind != kWaitsOnFullPipe &&
      !thread.reads_input;
  if (!background_threads_wait_so) return kind;
  const size_t calls = CallsAboveOwnSource(thread);
  const bool runs_own_code = calls != SIZE_MAX;
  const bool belongs_to_runtime = role.has_runtime_stacks && !runs_own_code;
  if (belongs_to_runtime && kind != kWaitsOnQuietPeer) return kIdle;
  if (kind == kWaitsOnCondition && runs_own_code && role.has_runtime_stacks) {
    // The user's code has called the lock itself, and not a queue or an event.
    if (calls == 0) return thread.has_timeout ? kind : kWaitsOnMutex;
    const std::string& called = thread.report.stack[calls - 1].function;
    if (called == "join" || called.ends_with(".join")) return kIdle;
  }
  if (role.waits_for_child) return kIdle;
  if (&thread == role.lead || kind == kWaitsOnQuietPeer) return kind;
  // Other threads matter only if the lead thread may be waiting for them.
  if (role.lead->wait_kind > kWaitsOnCondition) return kIdle;
  return kind == kWaitsOnCondition && !runs_own_code ? kIdle : kind;
}

}  // namespace

std::vector<InspectedThread*> RankThreads(
    const std::vector<InspectedProcess*>& processes) {
  // In a tie, a thread that is closer to the user's own code wins. Then the
  // later process does, because ancestors tend to be waiting for their
  // descendants, and then its lead thread.
  using Rank = std::tuple<WaitKind, size_t, size_t, bool>;
  std::vector<std::pair<Rank, InspectedThread*>> ranked;
  for (size_t i = 0; i < processes.size(); ++i) {
    InspectedProcess& process = *processes[i];
    if (process.threads.empty()) continue;
    const ProcessRole role = {
        .lead = &LeadThread(process),
        .waits_for_child = std::ranges::any_of(process.threads, WaitsForChild),
        .has_runtime_stacks = process.has_runtime_stacks};
    for (InspectedThread& thread : process.threads) {
      const WaitKind weight = Weigh(thread, role);
      // Stacks break ties only among the less likely kinds of wait, so that the
      // others have the same culprit with and without stacks.
      const size_t closeness = weight < WaitKind::kPollsLock
                                   ? SIZE_MAX - CallsAboveOwnSource(thread)
                                   : 0;
      ranked.emplace_back(Rank(weight, closeness, i, &thread == role.lead),
                          &thread);
    }
  }
  std::ranges::stable_sort(ranked, std::greater(),
                           [](const auto& entry) { return entry.first; });
  std::vector<InspectedThread*> threads;
  threads.reserve(ranked.size());
  for (const auto& [rank, thread] : ranked) threads.push_back(thread);
  return threads;
}

const StackFrame* FindOwnFrame(const InspectedThread& thread) {
  const std::vector<StackFrame>& stack = thread.report.stack;
  const auto own = std::ranges::find(stack, false, &StackFrame::library);
  if (own == stack.end()) return nullptr;
  // An event loop without debug information is probably an interpreter's, and
  // says nothing about the user's program.
  const bool telling =
      own->line != 0 || !thread.report.system_call.starts_with("epoll");
  return telling ? &*own : nullptr;
}

}  // namespace drover::process
