// Reads the system call that a thread is blocked in, and decodes its arguments.
// In every function here, `folder` is the thread's folder in /proc.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace drover::process {

// Describes a system call: what it waits for, and which of its arguments name
// the file. An argument's index is -1 if the call has no such argument.
struct CallShape {
  enum class Kind {
    kUnknown,
    kFile,  // Waits on `fd_argument`, or on `path_argument` relative to it.
    kSend,  // Like kFile, but on a socket it waits for room to send.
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
  std::string_view verb;  // For a diagnosis, such as "opening".
  int fd_argument = -1;
  int path_argument = -1;
  int other_fd_argument = -1;  // The other end of a copy.
};

struct SystemCall {
  int64_t number = -1;  // Negative outside any call, as in a page fault.
  std::array<uint64_t, 6> arguments = {};
  CallShape shape;
  uint64_t stack_pointer = 0;
  uint64_t program_counter = 0;
};

// Returns nullopt if the thread is running or gone, or /proc denies the read.
std::optional<SystemCall> ReadSystemCall(const std::string& folder);

// Returns up to 256 descriptors that the call waits on, including those given
// to poll, select and epoll.
std::vector<int> AwaitedDescriptors(const std::string& folder,
                                    const SystemCall& call);

// Whether a poll, select or epoll will end by itself.
bool PollHasTimeout(const SystemCall& call);

// Reads up to `size` bytes of a thread's memory. It stops at a page that is
// neither resident nor in swap, since fetching that could touch a dead mount.
std::string ReadMemory(const std::string& folder, uint64_t address,
                       size_t size);

}  // namespace drover::process
