#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Reading and parsing /proc. Anything in it can vanish or be denied at any
// moment, so a failed read is an empty answer, and errno says why.

namespace drover::process {

// "/proc/PID", and "/proc/PID/task/TID".
std::string ProcessFolder(pid_t pid);
std::string ThreadFolder(pid_t pid, pid_t tid);

// The first 8 MiB of a file.
std::string ReadProcFile(const std::string& path);

// The text of a link. Its target is not touched.
std::string ReadLink(const std::string& path);

// The first `limit` entries of a folder whose names are numbers.
std::vector<int> ListNumbered(const std::string& folder,
                              size_t limit = SIZE_MAX);

// The parts of `text` between any of `separators`, without the empty ones.
std::vector<std::string_view> Split(std::string_view text,
                                    std::string_view separators = " \t\n");

// The number that `text` starts with, after any blanks and "0x"; else 0.
uint64_t ParseNumber(std::string_view text, int base = 10);

// The same for a process's id: 0 for what cannot be one, and never negative.
pid_t ParsePid(std::string_view text);

// The number on the line that starts with `label` ("rchar:"); else 0.
uint64_t LabelledNumber(std::string_view text, std::string_view label);

// N, if a descriptor's link reads "KIND:[N]", as those of sockets and pipes do.
std::optional<uint64_t> LinkedInode(std::string_view link,
                                    std::string_view kind);

// A `stat` file.
struct TaskStat {
  std::string name;
  char state = '?';
  pid_t parent = 0;
  uint64_t threads = 0;
  // Of the process and the children that it has reaped.
  uint64_t page_faults = 0;
  uint64_t reaped_cpu_ticks = 0;
  uint64_t start_ticks = 0;  // Tells a process from a later one with its pid.
};

std::optional<TaskStat> ParseStat(std::string_view text);
std::optional<TaskStat> ReadStat(const std::string& folder);

}  // namespace drover::process
