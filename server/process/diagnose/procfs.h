// Reads and parses files in /proc. Any of them can vanish or be denied at any
// moment, so a failed read gives an empty result and sets errno.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace drover::process {

std::string ProcessFolder(pid_t pid);
std::string ThreadFolder(pid_t pid, pid_t tid);

// Returns the first 8 MiB of a file.
std::string ReadProcFile(const std::string& path);

// Returns the text of a symbolic link, without touching its target.
std::string ReadLink(const std::string& path);

// These return the link in `folder`/fd, and the text in `folder`/fdinfo.
std::string DescriptorLink(const std::string& folder, int fd);
std::string DescriptorInfo(const std::string& folder, int fd);

// Returns the first `limit` entries of a folder whose names are numbers.
std::vector<int> ListNumbered(const std::string& folder,
                              size_t limit = SIZE_MAX);

// Splits `text` at any of `separators`, and drops the empty parts.
std::vector<std::string_view> Split(std::string_view text,
                                    std::string_view separators = " \t\n");

// Returns the number that starts `text`, after any blanks and "0x", or else 0.
uint64_t ParseNumber(std::string_view text, int base = 10);

// Parses a pid. Returns 0 for text that cannot be one, and is never negative.
pid_t ParsePid(std::string_view text);

// Returns the rest of the line that starts with `label`, or else "".
std::string_view LabelledText(std::string_view text, std::string_view label);

// Returns the number on the line that starts with `label`, or else 0.
uint64_t LabelledNumber(std::string_view text, std::string_view label);

// Returns `path` as seen from the folder `base`, by their text alone.
std::string JoinPath(const std::string& base, std::string path);

// Returns N if a descriptor's link reads "KIND:[N]", as for a socket or pipe.
std::optional<uint64_t> LinkedInode(std::string_view link,
                                    std::string_view kind);

// Selected fields of a process's or a thread's `stat` file.
struct TaskStat {
  std::string name;
  char state = '?';
  pid_t parent = 0;
  uint64_t threads = 0;
  // The faults of the process and of the children that it has reaped.
  uint64_t page_faults = 0;
  // The CPU time of the reaped children alone.
  uint64_t reaped_cpu_ticks = 0;
  uint64_t start_ticks = 0;  // Tells a process from a later one with its pid.
  bool forked_without_exec = false;
};

std::optional<TaskStat> ParseStat(std::string_view text);
std::optional<TaskStat> ReadStat(const std::string& folder);

// Returns how often a thread has gone to sleep.
uint64_t CountSleeps(pid_t pid, pid_t tid);

// Returns "gzip (pid 77)".
std::string NameWithPid(pid_t pid);

}  // namespace drover::process
