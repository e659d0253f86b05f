// Lists what a process has mapped into its memory.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace drover::process {

struct Mapping {
  uint64_t begin = 0;
  uint64_t end = 0;
  bool executable = false;
  std::string path;  // It is empty unless a file is mapped.
};

// Returns them in order of address. This blocks while the process's memory map
// is locked.
std::vector<Mapping> ReadMemoryMap(pid_t pid);

// Whether a mapped file is in one of the system's folders for libraries.
bool IsSystemLibrary(std::string_view path);

}  // namespace drover::process
