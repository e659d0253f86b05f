#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The system call that a thread is blocked in. A `folder` is the thread's own
// in /proc.

namespace drover::process {

// What a system call waits for, and where its arguments say so.
struct CallShape {
  enum class Kind {
    kUnknown,
    kFile,  // `fd_argument`, or `path_argument` relative to it.
    kSend,  // As kFile; on a socket, it waits for room.
    kConnect,
    kLock,
    kPoll,
    kSelect,
    kEpoll,
    kFutex,
    kSleep,
    kChild,
    kSignal,
  };

  std::string_view name;
  Kind kind = Kind::kUnknown;
  std::string_view verb;  // "opening"
  int fd_argument = -1;
  int path_argument = -1;
};

struct SystemCall {
  int64_t number = -1;  // Negative outside any call, as in a page fault.
  std::array<uint64_t, 6> arguments = {};
  CallShape shape;
};

// Nothing if the thread is running or gone, or if /proc denies the read.
std::optional<SystemCall> ReadSystemCall(const std::string& folder);

// The descriptors that a call waits on, through poll, select and epoll too: at
// most 256.
std::vector<int> AwaitedDescriptors(const std::string& folder,
                                    const SystemCall& call);

// Up to `size` bytes of a thread's memory. It stops at a page that is not
// resident, since fetching one could touch a dead mount.
std::string ReadMemory(const std::string& folder, uint64_t address,
                       size_t size);

}  // namespace drover::process
