#include "server/process/stacks/memory_map.h"

#include "server/process/diagnose/procfs.h"

namespace drover::process {

std::vector<Mapping> ReadMemoryMap(pid_t pid) {
  std::vector<Mapping> mappings;
  const std::string text = ReadProcFile(ProcessFolder(pid) + "/maps");
  for (const std::string_view line : Split(text, "\n")) {
    // Columns: begin-end permissions offset device inode path
    const std::vector<std::string_view> fields = Split(line);
    if (fields.size() < 5) continue;
    const size_t slash = line.find(" /");
    mappings.push_back(
        {.begin = ParseNumber(fields[0], 16),
         .end = ParseNumber(fields[0].substr(fields[0].find('-') + 1), 16),
         .executable = fields[1].find('x') != std::string_view::npos,
         .path = slash == std::string_view::npos
                     ? ""
                     : std::string(line.substr(slash + 1))});
  }
  return mappings;
}

bool IsSystemLibrary(std::string_view path) {
  return path.starts_with("/lib") || path.starts_with("/usr/lib");
}

}  // namespace drover::process
