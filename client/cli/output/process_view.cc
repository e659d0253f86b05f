#include "client/cli/output/process_view.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/base/hang_cause.h"
#include "client/cli/output/repeats.h"

namespace drover::cli {
namespace {

using Frame = v1::Diagnosis::Frame;
using Process = v1::Diagnosis::Process;
using Thread = v1::Diagnosis::Thread;

constexpr size_t kMaxStacks = 4;
// A longer stack loses its middle.
constexpr ptrdiff_t kInnerFrames = 14;
constexpr ptrdiff_t kOuterFrames = 6;
// The most lines for one process's threads that are not in the chain.
constexpr size_t kMaxIdleThreadLines = 5;
constexpr size_t kMaxNamesInLine = 3;

std::string AfterLastSlash(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

bool HasSourceLine(const Frame& frame) {
  return !frame.file().empty() && frame.line() > 0;
}

bool IsOutsideLibraries(const Frame& frame) {
  return !absl::StrContains(AfterLastSlash(frame.module()), ".so");
}

// Whether the stack names a line of the program's own source code.
bool LeadsToSource(const Thread& thread) {
  return std::ranges::any_of(thread.stack(), [](const Frame& frame) {
    return IsOutsideLibraries(frame) && HasSourceLine(frame);
  });
}

// Whether the stack names one of the program's own functions. The stack of a
// stripped program does not.
bool NamesOwnFunction(const Thread& thread) {
  return std::ranges::any_of(thread.stack(), [](const Frame& frame) {
    return IsOutsideLibraries(frame) && !frame.function().empty();
  });
}

// For example, "transfer (/app/job.py:6)" or "read (libc.so.6)". A relative
// folder is left out, as it is relative to wherever the code was compiled.
std::string DescribeFrame(const Frame& frame) {
  std::string place = frame.file();
  if (!place.starts_with('/'))
    place = AfterLastSlash(place.empty() ? frame.module() : place);
  if (HasSourceLine(frame)) absl::StrAppend(&place, ":", frame.line());
  if (frame.function().empty() && HasSourceLine(frame)) return Printable(place);
  std::string text = frame.function().empty() ? "?" : frame.function();
  if (!place.empty()) absl::StrAppend(&text, " (", place, ")");
  return Printable(text);
}

bool IsAbout(const v1::Diagnosis::Wait& wait, const Process& process,
             const Thread& thread) {
  return wait.pid() == process.pid() &&
         thread.tid() == (wait.tid() == 0 ? wait.pid() : wait.tid());
}

bool IsInChain(const v1::Diagnosis& diagnosis, const Process& process,
               const Thread& thread) {
  return std::ranges::any_of(diagnosis.chain(), [&](const auto& wait) {
    return IsAbout(wait, process, thread);
  });
}

// For example, "is sleeping [state S, clock_nanosleep] at job.py:3". A
// native frame is not named, as the innermost one only repeats the system call.
std::string DescribeThread(const Thread& thread) {
  std::vector<std::string> facts = {"state " + thread.state()};
  for (const std::string& fact :
       {thread.system_call(), thread.wait_channel()}) {
    if (!fact.empty()) facts.push_back(fact);
  }
  std::string text =
      absl::StrCat(thread.activity(), thread.activity().empty() ? "[" : " [",
                   absl::StrJoin(facts, ", "), "]");
  const auto frame = std::ranges::find_if(thread.stack(), [](const Frame& f) {
    return f.module().empty() && HasSourceLine(f);
  });
  if (frame == thread.stack().end()) return text;
  return absl::StrCat(text, " at ", AfterLastSlash(frame->file()), ":",
                      frame->line());
}

// Threads that wait in the same way.
struct AlikeThreads {
  std::string description;
  std::vector<const Thread*> threads;
};

std::string ThreadLine(const AlikeThreads& alike) {
  const Thread& first = *alike.threads.front();
  if (alike.threads.size() == 1) {
    return absl::StrCat("- thread ", first.tid(), " (", first.name(), ") ",
                        alike.description);
  }
  std::vector<std::string> names;
  for (const Thread* thread : alike.threads) {
    if (std::ranges::count(names, thread->name()) == 0)
      names.push_back(thread->name());
  }
  return absl::StrCat("- ", alike.threads.size(), " threads (",
                      JoinFirst(names, kMaxNamesInLine, ", "), "): each ",
                      alike.description);
}

Lines ThreadLines(const v1::Diagnosis& diagnosis, const Process& process) {
  Lines lines;
  std::vector<AlikeThreads> others;
  for (const Thread& thread : process.threads()) {
    std::string description = DescribeThread(thread);
    if (IsInChain(diagnosis, process, thread)) {
      lines.push_back(ThreadLine({std::move(description), {&thread}}));
      continue;
    }
    auto alike =
        std::ranges::find(others, description, &AlikeThreads::description);
    if (alike == others.end())
      alike = others.insert(alike, {std::move(description), {}});
    alike->threads.push_back(&thread);
  }
  // Without a chain nothing says which threads are idle, so none is left out.
  const bool cut =
      !diagnosis.chain().empty() && others.size() > kMaxIdleThreadLines;
  size_t left_out = 0;
  for (size_t i = 0; i < others.size(); ++i) {
    if (cut && i + 1 >= kMaxIdleThreadLines) {
      left_out += others[i].threads.size();
    } else {
      lines.push_back(ThreadLine(others[i]));
    }
  }
  if (cut) lines.push_back(absl::StrCat("- ", left_out, " more threads"));
  return lines;
}

// Whether the process can share a line with others like it.
bool IsIdleLeaf(const v1::Diagnosis& diagnosis, const Process& process) {
  return process.threads_size() == 1 &&
         !IsInChain(diagnosis, process, process.threads(0)) &&
         std::ranges::count(diagnosis.processes(), process.pid(),
                            &Process::parent_pid) == 0;
}

// Returns the pids of the process at `first`, and of those straight after it
// that are like it.
std::vector<std::string> PidsOfAlike(const v1::Diagnosis& diagnosis,
                                     int first) {
  const Process& process = diagnosis.processes(first);
  std::vector<std::string> pids = {absl::StrCat(process.pid())};
  if (!IsIdleLeaf(diagnosis, process)) return pids;
  for (int i = first + 1; i < diagnosis.processes_size(); ++i) {
    const Process& next = diagnosis.processes(i);
    if (next.parent_pid() != process.parent_pid() ||
        next.name() != process.name() || !IsIdleLeaf(diagnosis, next) ||
        DescribeThread(next.threads(0)) != DescribeThread(process.threads(0))) {
      break;
    }
    pids.push_back(absl::StrCat(next.pid()));
  }
  return pids;
}

StackView ViewOfStack(const Process& process, const Thread& thread) {
  std::string owner = absl::StrCat(process.name(), " (pid ", process.pid());
  if (thread.tid() != process.pid())
    absl::StrAppend(&owner, ", thread ", thread.tid());
  Lines frames;
  for (const Frame& frame : thread.stack()) {
    // The C library's frames below main are the same in every program.
    if (frame.function().starts_with("__libc_start_") && !frames.empty()) break;
    frames.push_back(DescribeFrame(frame));
  }
  frames = FoldRepeats(frames);
  const ptrdiff_t extra = std::ssize(frames) - kInnerFrames - kOuterFrames;
  if (extra > 1) {
    frames.erase(frames.begin() + kInnerFrames + 1,
                 frames.end() - kOuterFrames);
    frames[kInnerFrames] = absl::StrCat("[", extra, " more lines]");
  }
  return {.owner = Printable(owner + ")"), .frames = std::move(frames)};
}

}  // namespace

Lines ProcessTree(const v1::Diagnosis& diagnosis) {
  Lines lines;
  std::map<int32_t, std::string> indents;
  for (int i = 0; i < diagnosis.processes_size();) {
    const Process& process = diagnosis.processes(i);
    const auto parent = indents.find(process.parent_pid());
    const std::string indent =
        parent == indents.end() ? "" : parent->second + "  ";
    indents[process.pid()] = indent;

    const std::vector<std::string> pids = PidsOfAlike(diagnosis, i);
    i += static_cast<int>(pids.size());
    std::string title =
        pids.size() == 1
            ? absl::StrCat(process.name(), " (pid ", process.pid(), ")")
            : absl::StrCat(pids.size(), " of ", process.name(), " (pids ",
                           JoinFirst(pids, kMaxNamesInLine, ", "), "): each");
    if (process.threads_size() == 1)
      title += " " + DescribeThread(process.threads(0));
    lines.push_back(indent + Printable(title));
    if (process.threads_size() == 1) continue;
    for (const std::string& line : ThreadLines(diagnosis, process))
      lines.push_back(absl::StrCat(indent, "  ", Printable(line)));
  }
  return lines;
}

std::vector<StackView> StacksThatMatter(const v1::Diagnosis& diagnosis) {
  std::vector<StackView> stacks;
  const auto add_if = [&](const auto& matters) {
    for (const Process& process : diagnosis.processes()) {
      for (const Thread& thread : process.threads()) {
        if (thread.stack().empty() || !matters(process, thread)) continue;
        StackView stack = ViewOfStack(process, thread);
        const auto same =
            std::ranges::find(stacks, stack.frames, &StackView::frames);
        if (same != stacks.end()) {
          ++same->alike;
        } else if (stacks.size() < kMaxStacks) {
          stacks.push_back(std::move(stack));
        }
      }
    }
  };
  // A link's stack is worth showing if it leads into the program's own code.
  // The stack of a shell or of `sleep` does not.
  const v1::Diagnosis::Wait* const last = LastWaitInJob(diagnosis);
  for (int i = diagnosis.chain_size() - 1; i >= 0; --i) {
    const v1::Diagnosis::Wait& wait = diagnosis.chain(i);
    add_if([&](const Process& process, const Thread& thread) {
      return IsAbout(wait, process, thread) &&
             (LeadsToSource(thread) ||
              (&wait == last && NamesOwnFunction(thread)));
    });
  }
  if (stacks.empty() && last != nullptr) {
    add_if([last](const Process& process, const Thread& thread) {
      return IsAbout(*last, process, thread);
    });
  }
  // The chain is missing, or it names a process but none of its threads.
  if (stacks.empty()) {
    add_if([last](const Process& process, const Thread& /*thread*/) {
      return last == nullptr || process.pid() == last->pid();
    });
  }
  return stacks;
}

}  // namespace drover::cli
