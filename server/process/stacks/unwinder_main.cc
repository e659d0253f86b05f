#include "server/process/stacks/unwinder_main.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "server/process/diagnose/procfs.h"
#include "server/process/stacks/symbols.h"
#include "server/process/stacks/unwinder.h"

namespace drover::process {

const char kUnwinderFlag[] = "--unwind-stacks-for-drover";

namespace {

// If setcap gave the executable capabilities, starting it again has restored
// them. The unwinder parses a job's files, so it must not keep them.
void GiveUpCapabilities() {
  if (geteuid() == 0) return;
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none = {};
  syscall(SYS_capset, &header, none.data());
}

// The limit is on growth, because a sanitizer starts with terabytes reserved.
void LimitAddressSpace() {
  constexpr rlim_t kMaxGrowth = rlim_t{2} << 30;
  const rlim_t size =
      ParseNumber(ReadProcFile("/proc/self/statm")) * getpagesize();
  const rlimit limit = {size + kMaxGrowth, size + kMaxGrowth};
  setrlimit(RLIMIT_AS, &limit);
}

std::string AsField(const std::string& text) {
  constexpr size_t kMaxFieldBytes = 1024;
  std::string field = text.substr(0, kMaxFieldBytes);
  std::ranges::replace_if(
      field, [](char c) { return c == '\t' || c == '\n'; }, ' ');
  return field;
}

void PrintStack(Unwinder& unwinder, std::string_view argument) {
  const std::vector<std::string_view> fields = Split(argument, ":");
  if (fields.size() != 3) return;
  const pid_t tid = ParsePid(fields[0]);
  for (const uint64_t address :
       unwinder.Unwind(ParseNumber(fields[1]), ParseNumber(fields[2]))) {
    for (const StackFrame& frame : Symbolize(unwinder.session(), address)) {
      dprintf(STDOUT_FILENO, "%d\t%s\t%s\t%s\t%d\n", tid,
              AsField(frame.module).c_str(), AsField(frame.function).c_str(),
              AsField(frame.file).c_str(), frame.line);
    }
  }
}

// Priority 101 runs this before the program's own static initialisers.
__attribute__((constructor(101))) void BecomeUnwinderIfAsked(int argc,
                                                             char** argv) {
  constexpr int kFirstThreadArgument = 4;
  if (argc < kFirstThreadArgument || std::strcmp(argv[1], kUnwinderFlag) != 0)
    return;
  prctl(PR_SET_NAME, "drover-unwinder");
  GiveUpCapabilities();
  LimitAddressSpace();
  const pid_t pid = ParsePid(argv[2]);
  Unwinder unwinder(pid, STDIN_FILENO, argv[3]);
  if (Defines(unwinder.session(), ReadLink(ProcessFolder(pid) + "/exe"),
              "Py_IsInitialized")) {
    dprintf(STDOUT_FILENO, "%s\n", std::string(kHasPythonLine).c_str());
  }
  for (int i = kFirstThreadArgument; i < argc; ++i)
    PrintStack(unwinder, argv[i]);
  _exit(0);
}

}  // namespace
}  // namespace drover::process
