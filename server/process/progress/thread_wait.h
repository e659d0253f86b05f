// What a blocked thread waits for, and for how long at most, as far as that
// bears on its job's progress.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "server/process/diagnose/system_call.h"
#include "server/process/progress/descriptors.h"

namespace drover::process {

struct ThreadWait {
  // In a poll of several descriptors, the kind that comes last here wins.
  enum class Kind {
    kOther,  // A lock, something unknown, or nothing, as it is running.
    kTime,   // Only a timeout or its own process can end the wait.
    kChild,  // A child process or a signal.
    kPipe,   // Data on a pipe, a FIFO or a terminal.
    kTcp,
    kMessage,  // A UDP or Unix socket.
    kStorage,  // A call on a file or a folder.
  };

  Kind kind = Kind::kOther;
  std::vector<int> fds;
  // The longest that the wait lasts, counted from when the thread last ran.
  std::optional<std::chrono::nanoseconds> timeout;
  // The thread whose end this one waits for, or 0.
  pid_t joins = 0;
};

// `folder` is the thread's folder in /proc, and `fds` are the descriptors that
// its `call` waits on.
ThreadWait ClassifyWait(const std::string& folder, const SystemCall& call,
                        std::vector<int> fds, const Descriptors& descriptors);

}  // namespace drover::process
