// Reads the kernel's counters of a process's or a thread's work. `folder` is
// its folder in /proc.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/process/progress/activity.h"

namespace drover::process {

// Like LabelledNumber, but capped far above any real value, so that sums cannot
// overflow.
int64_t LabelledCounter(std::string_view text, std::string_view label);

// Returns the exact CPU time of any process, or nullopt if it has gone. This is
// cheaper than reading /proc, and works where /proc hides the process.
std::optional<std::chrono::nanoseconds> ProcessCpu(pid_t pid);

// Returns a thread's CPU time, or 0 on a kernel without schedstat.
std::chrono::nanoseconds ThreadCpu(const std::string& folder);

// Returns nullopt if the `io` file is unreadable, as that of a zombie or of a
// privileged process is.
std::optional<IoCounts> ReadIo(const std::string& folder);

// Returns how many UDP datagrams the whole network namespace has sent.
int64_t DatagramsSent(const std::string& folder);

// This is false when this process has run out of descriptors.
bool CanReadProc();

}  // namespace drover::process
