#include "server/process/diagnose/diagnosis.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/command_line.h"
#include "server/process/diagnose/culprit.h"
#include "server/process/diagnose/shell_loop.h"
#include "server/process/diagnose/summary.h"
#include "server/process/diagnose/tree.h"
#include "server/process/diagnose/wait_graph.h"

namespace drover::process {
namespace {

// Makes the diagnosis of a job whose processes have been inspected.
class Diagnoser {
 public:
  Diagnoser(WaitGraph& graph, const DiagnosisAids& aids)
      : graph_(graph), aids_(aids), prompt_(FindPrompt(aids.last_stderr)) {
    if (prompt_.empty()) prompt_ = FindPrompt(aids.last_stdout);
  }

  Diagnosis Run() && {
    Rank();
    if (aids_.take_stacks) {
      AddStacks();
      Rank();
    }
    InspectedThread* culprit = ranked_.front();
    if (InspectedThread* shell = ExplainShellLoop(*culprit)) culprit = shell;

    Findings findings = {.culprit = LinkOf(culprit)};
    chain_ = ChainTo(culprit);
    const size_t position = chain_.size() - 1;
    if (position > 0) findings.waiter = chain_[position - 1];
    findings.awaited = ExtendChain(culprit);
    if (culprit->reads_input) findings.prompt = prompt_;
    findings.unsure = IsGuess(*culprit);

    Diagnosis diagnosis = {.summary = Summarize(findings),
                           .cause = FindCause(position),
                           .deadlock = culprit->wait_kind == kDeadlocked,
                           .unsure = findings.unsure};
    ReportChain(diagnosis);
    ReportProcesses(diagnosis);
    return diagnosis;
  }

 private:
  using enum WaitKind;

  // Ranks the job's threads. First it raises the kind of wait of each thread
  // that reads input after a prompt, or is in a deadlock.
  void Rank() {
    for (InspectedProcess* process : graph_.job()) {
      for (InspectedThread& thread : process->threads) {
        if (thread.reads_input && !prompt_.empty())
          thread.wait_kind = std::max(thread.wait_kind, kWaitsForInput);
        if (thread.wait_kind != kWaitsForChildOrThread &&
            graph_.IsDeadlocked(&thread)) {
          thread.wait_kind = kDeadlocked;
        }
      }
    }
    ranked_ = RankThreads(graph_.job());
  }

  // Takes the stacks of the culprit's process, then of those that wait for it,
  // and then of the next likeliest.
  void AddStacks() {
    std::vector<pid_t> pids;
    const auto add = [&](const InspectedThread* thread) {
      if (thread != nullptr && pids.size() < kMaxProcessesWithStacks &&
          !graph_.FindProcess(thread->pid)->outside_job &&
          std::ranges::count(pids, thread->pid) == 0) {
        pids.push_back(thread->pid);
      }
    };
    const std::vector<ChainLink> chain = ChainTo(ranked_.front());
    for (auto link = chain.rbegin(); link != chain.rend(); ++link)
      add(link->thread);
    std::ranges::for_each(ranked_, add);

    const HangCause& cause = ranked_.front()->cause;
    for (const pid_t pid : pids) {
      StackRequest request = {.pid = pid};
      if (cause.kind == HangCause::Kind::kMount)
        request.dead_mount = cause.name;
      for (const InspectedThread* thread : ranked_) {
        if (thread->pid == pid && request.tids.size() < kMaxNativeStacks)
          request.tids.push_back(thread->report.tid);
      }
      ApplyStacks(aids_.take_stacks(request), *graph_.FindProcess(pid));
    }
  }

  static void ApplyStacks(ProcessStacks stacks, InspectedProcess& process) {
    process.has_runtime_stacks = stacks.from_runtime;
    for (InspectedThread& thread : process.threads) {
      ThreadStack& stack = stacks.by_thread[thread.report.tid];
      thread.report.stack = std::move(stack.frames);
      if (stack.lock_owner == 0) continue;
      thread.wait_kind = kWaitsOnMutex;
      thread.report.phrase = absl::StrCat("is waiting for a lock that thread ",
                                          stack.lock_owner, " holds");
      thread.awaited = {{process.pid, stack.lock_owner}};
      thread.depends_on_awaited = thread.reported_by_runtime = true;
    }
  }

  // If `sleeper` is the pause in a script's loop, describes that loop as the
  // shell's wait and returns the shell's thread.
  InspectedThread* ExplainShellLoop(const InspectedThread& sleeper) {
    if (sleeper.wait_kind != kSleeping) return nullptr;
    const InspectedProcess& child = *graph_.FindProcess(sleeper.pid);
    InspectedProcess* shell = FindInJob(child.parent);
    if (shell == nullptr) return nullptr;
    InspectedThread& thread = shell->threads.front();
    if (std::ranges::count(thread.awaited, child.pid, &Awaited::pid) == 0)
      return nullptr;
    // A subshell may have closed the script, which its parent still has open.
    std::optional<ShellLoop> loop;
    for (const InspectedProcess* reader = shell;
         !loop && reader != nullptr && reader->arguments == shell->arguments;
         reader = FindInJob(reader->parent)) {
      loop = FindShellLoop(*reader, child);
    }
    if (!loop) return nullptr;

    thread.wait_kind = kSleeping;
    thread.awaited = {{.pid = child.pid}};
    thread.unsure = loop->unsure;
    thread.report.path = loop->file.substr(0, kMaxDiagnosedPathBytes);
    const std::string doing =
        loop->file.empty() ? "is going round"
                           : "is polling for " + thread.report.path + " in";
    thread.report.phrase = absl::StrCat(doing, " the loop `", loop->text, "`");
    thread.report.stack.clear();
    if (!loop->script.empty())
      thread.report.stack = {{.file = loop->script, .line = loop->line}};
    if (!loop->file.empty() && !loop->unsure)
      thread.cause = {HangCause::Kind::kFile, thread.report.path};
    return &thread;
  }

  InspectedProcess* FindInJob(pid_t pid) const {
    const auto found =
        std::ranges::find(graph_.job(), pid, &InspectedProcess::pid);
    return found == graph_.job().end() ? nullptr : *found;
  }

  ChainLink LinkOf(const InspectedThread* thread) const {
    return {graph_.FindProcess(thread->pid), thread};
  }

  // Returns the links from the job's main process to `culprit`. Where no waits
  // are known to lead there, they are its ancestors.
  std::vector<ChainLink> ChainTo(InspectedThread* culprit) const {
    InspectedThread* main = &graph_.job().front()->threads.front();
    std::vector<ChainLink> chain;
    if (main != culprit) {
      for (const InspectedThread* thread : graph_.FindPath(main, culprit))
        chain.push_back(LinkOf(thread));
    }
    if (!chain.empty()) return chain;
    chain = {LinkOf(culprit)};
    while (chain.back().process->pid != main->pid) {
      const InspectedProcess* parent = FindInJob(chain.back().process->parent);
      // The limit ends a cycle that a reused pid could make.
      if (parent == nullptr || chain.size() > graph_.job().size())
        parent = graph_.job().front();
      chain.push_back({parent, &LeadThread(*parent)});
    }
    std::ranges::reverse(chain);
    return chain;
  }

  // Returns the likeliest of what `waiter` waits for.
  ChainLink FindAwaited(const InspectedThread& waiter) const {
    if (waiter.awaited.empty()) return {};
    // The waiter's phrase already names the first that it awaits, unless it
    // waits for its children. Only then is there a choice.
    const size_t choices =
        waiter.wait_kind == kWaitsForChildOrThread ? waiter.awaited.size() : 1;
    std::vector<InspectedProcess*> processes;
    for (size_t i = 0; i < choices; ++i) {
      InspectedProcess* process = graph_.FindProcess(waiter.awaited[i].pid);
      if (process != nullptr) processes.push_back(process);
    }
    if (processes.empty()) return {};
    const std::vector<InspectedThread*> threads =
        graph_.Resolve(waiter.awaited.front());
    if (threads.empty()) return {processes.front()};
    if (waiter.awaited.front().tid != 0) return LinkOf(threads.front());
    const ChainLink likeliest = LinkOf(RankThreads(processes).front());
    // A server's other threads are probably serving other clients.
    if (likeliest.process->outside_job &&
        likeliest.thread->wait_kind < kWaitsOnFile) {
      return LinkOf(&LeadThread(*likeliest.process));
    }
    return likeliest;
  }

  // Adds to the chain what the culprit waits for, and what that waits for.
  // Returns the first of these, which may have been in the chain already.
  ChainLink ExtendChain(InspectedThread* culprit) {
    const auto extend = [this](const ChainLink& link) {
      const bool is_new = std::ranges::none_of(chain_, [&](const auto& known) {
        return known.process == link.process && known.thread == link.thread;
      });
      if (is_new) chain_.push_back(link);
      return is_new;
    };
    if (culprit->wait_kind == kDeadlocked) {
      const std::vector<InspectedThread*> cycle =
          graph_.FindPath(culprit, culprit);
      for (size_t i = 1; i < cycle.size(); ++i) {
        if (!extend(LinkOf(cycle[i]))) break;
      }
      return cycle.empty() ? ChainLink() : LinkOf(cycle[1]);
    }
    const ChainLink first = FindAwaited(*culprit);
    ChainLink next = first;
    while (next.process != nullptr && extend(next) && next.thread != nullptr)
      next = FindAwaited(*next.thread);
    return first;
  }

  bool IsGuess(const InspectedThread& culprit) const {
    if (culprit.unsure) return true;
    if (culprit.wait_kind == kWaitsOnCondition) return true;
    // Threads wait like this while all is well, so another might be the cause.
    return culprit.wait_kind <= kUnexplained &&
           ranked_.size() > 1 + culprit.awaited.size();
  }

  // The cause is the culprit's, or that of a thread of the job that it waits
  // for, or else the culprit's place in the program. `position` is the
  // culprit's index in `chain_`.
  HangCause FindCause(size_t position) const {
    for (size_t i = position; i < chain_.size(); ++i) {
      const auto [process, thread] = chain_[i];
      if (process->outside_job || thread == nullptr) break;
      if (thread->cause.kind != HangCause::Kind::kNone) return thread->cause;
    }
    const StackFrame* frame = FindOwnFrame(*chain_[position].thread);
    if (frame == nullptr) return {};
    return {HangCause::Kind::kStackFrame, DescribeFrame(*frame)};
  }

  void ReportChain(Diagnosis& diagnosis) const {
    for (size_t i = 0; i < chain_.size(); ++i) {
      // A long chain keeps its first link and its last ones.
      if (i > 0 && chain_.size() - i >= kMaxChainLinks) {
        diagnosis.truncated = true;
        continue;
      }
      const auto [process, thread] = chain_[i];
      const std::string line = FormatCommandLine(process->arguments);
      Wait wait = {.pid = process->pid,
                   .command_line = line.empty() ? process->name : line,
                   .phrase = "is not examined further",
                   .outside_job = process->outside_job};
      if (thread != nullptr) {
        wait.phrase = thread->report.phrase;
        if (process->threads.size() > 1 || !process->has_all_threads)
          wait.tid = thread->report.tid;
      }
      diagnosis.chain.push_back(std::move(wait));
    }
  }

  // Keeps the likeliest threads that fit the limits, grouped by process.
  void ReportProcesses(Diagnosis& diagnosis) {
    std::map<pid_t, std::vector<ThreadReport>> kept;
    size_t threads = 0;
    size_t stacks = 0;
    for (InspectedThread* thread : ranked_) {
      if (threads == kMaxDiagnosedThreads ||
          (kept.size() == kMaxDiagnosedProcesses &&
           !kept.contains(thread->pid))) {
        diagnosis.truncated = true;
        continue;
      }
      ++threads;
      std::vector<StackFrame>& stack = thread->report.stack;
      if (!stack.empty() && ++stacks > kMaxThreadsWithStacks) stack.clear();
      if (stack.size() > kMaxStackFrames) stack.resize(kMaxStackFrames);
      kept[thread->pid].push_back(std::move(thread->report));
    }
    for (const InspectedProcess* process : graph_.job()) {
      const auto found = kept.find(process->pid);
      if (found == kept.end()) continue;
      std::ranges::sort(found->second, {}, &ThreadReport::tid);
      diagnosis.processes.push_back(
          {.pid = process->pid,
           .parent = process->parent,
           .name = process->name,
           .threads = std::move(found->second),
           .command_line = FormatCommandLine(process->arguments)});
    }
  }

  WaitGraph& graph_;
  const DiagnosisAids& aids_;
  std::string prompt_;
  std::vector<InspectedThread*> ranked_;
  std::vector<ChainLink> chain_;
};

}  // namespace

Diagnosis DiagnoseTree(const Execution& execution, const DiagnosisAids& aids) {
  const std::optional<pid_t> helper = execution.helper_pid();
  WaitGraph graph(helper ? Descendants(*helper) : std::vector<pid_t>(),
                  std::nullopt, aids.secrets);
  // If the command ended during the inspection, the helper may have started
  // another command, and the threads may be that command's.
  if (graph.job().empty() || execution.helper_pid() != helper)
    return {.summary = "the command has no process"};
  return Diagnoser(graph, aids).Run();
}

Diagnosis DiagnoseThread(pid_t tid, const DiagnosisAids& aids) {
  std::vector<pid_t> pids;
  for (const pid_t child : ChildFinder().OfThread(getpid(), tid)) {
    pids.push_back(child);
    for (const pid_t descendant : Descendants(child))
      pids.push_back(descendant);
  }
  WaitGraph graph(pids, tid);
  if (graph.job().empty() || graph.job().front()->pid != getpid()) {
    return {.summary =
                absl::StrCat("thread ", tid, " is not to be found in /proc")};
  }
  return Diagnoser(graph, aids).Run();
}

}  // namespace drover::process
