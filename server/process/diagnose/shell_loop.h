// Finds the loop in which a shell script polls. A shell has no stack to read,
// so this looks in the script for the command that the shell is now running.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/process/diagnose/thread_report.h"

namespace drover::process {

struct ShellLoop {
  // The loop on one line, such as "until [ -e x ]; do sleep 1; done". It is cut
  // if it is long, and its secrets are masked.
  std::string text;
  int line = 0;
  // The file that the loop tests for, if it names just one.
  std::string file;
  // Other places in the script run the same command.
  bool unsure = false;
  // The script's file, or empty if it was given with -c.
  std::string script;
};

// Returns the `while`, `until` or `for` loop around `command` in the text of a
// script, of which the shell has read `read_to` bytes. `parameters` are $1, $2
// and so on.
std::optional<ShellLoop> FindLoopInScript(
    std::string_view script, size_t read_to,
    const std::vector<std::string>& command,
    const std::vector<std::string>& parameters);

// The same for a live shell and its child, with `file` made absolute. It reads
// up to 256 KiB of a script, and only one that is on a local disk.
std::optional<ShellLoop> FindShellLoop(const InspectedProcess& shell,
                                       const InspectedProcess& child);

}  // namespace drover::process
