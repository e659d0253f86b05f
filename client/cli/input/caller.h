// The circumstances in which `drover` was started, which its jobs should share.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drover/v1/job.pb.h"

namespace drover::cli {

struct Caller {
  // It briefly changes the umask, so no other thread may be making files.
  static Caller OfThisProcess();

  // Empty if it has been removed.
  std::string cwd;
  // NAME=VALUE entries.
  std::vector<std::string> environment;
  // A command with nothing but the umask, the niceness and the limits.
  v1::Command settings;
};

// The path in `word`, such as the /dev/fd/63 of `<(sort a)`, that names a
// descriptor which this process has inherited beyond the standard three.
std::optional<std::string> FindInheritedDescriptor(std::string_view word);

// Whether the word, or its value after "=", is a path to standard input.
bool NamesStandardInput(std::string_view word);

// The programs, such as taskset, that have changed something about this process
// which cannot be passed on to a job.
std::vector<std::string> FindIneffectiveWrappers();

}  // namespace drover::cli
