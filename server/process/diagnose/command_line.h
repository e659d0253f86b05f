// Reads the command line of a process, and makes it fit to be shown.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "server/process/command.h"

namespace drover::process {

// A longer command line is cut.
inline constexpr size_t kMaxCommandLineBytes = 512;

// Returns the arguments of a process, or the title that it has given itself, up
// to 64 KiB. This reads its memory, so it blocks while its memory map is
// locked.
std::vector<std::string> ReadArguments(pid_t pid);

// Returns the values of a command's environment that may be secret, longest
// first. That leaves out paths, short values, and those in its own arguments.
std::vector<std::string> SecretValuesOf(const Command& command);

// Replaces each of `secrets` by "***" wherever it occurs in the arguments.
void MaskValues(const std::vector<std::string>& secrets,
                std::vector<std::string>& arguments);

// Joins arguments into a line, with their secrets masked.
std::string FormatCommandLine(const std::vector<std::string>& arguments);

// Replaces with "***" what looks like a secret in a piece of a command: the
// password in a URL, and the value of an option, variable, header or parameter
// whose name ends in a word such as "password" or "token".
std::string MaskSecrets(std::string_view text);

}  // namespace drover::process
