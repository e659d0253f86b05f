// The messages that the server, the zygote and the helpers exchange over
// SOCK_SEQPACKET sockets. All three are the same executable, so a message is a
// plain struct followed by a payload. A command costs one kRun and one kEnded.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/base/descriptor.h"
#include "server/process/launch/spawn_request.h"

namespace drover::process {

inline constexpr size_t kMaxPayloadBytes = size_t{32} << 10;

struct ExitReport {
  SpawnFailure spawn_failure;
  int32_t wait_status = 0;
  int64_t cpu_microseconds = 0;
  uint64_t peak_memory_bytes = 0;
  bool lease_ran_out = false;
  // The command failed, and the helper itself had been sent SIGTERM.
  bool got_sigterm = false;
};

struct Message {
  enum class Type : int32_t {
    // Server to zygote: fork a helper. It carries the new helper's socket.
    kFork,
    // Zygote or helper to server, as the first message on its socket. It has
    // the new process's `pid`, or the `error` that kept it from starting.
    kReady,
    // Server to helper: run a command. The payload is the encoded command. The
    // descriptors are stdout, stderr, stdin if there is one, a file with the
    // encoded command if the payload is empty, and a Lease's if `leased`.
    kRun,
    // Server to helper: stop the tree with `signal`, and kill it after
    // `grace_milliseconds`. An idle helper ignores it.
    kStop,
    // Server to helper: send the tree SIGSTOP or SIGCONT. A helper that is idle
    // or is stopping its tree ignores them.
    kSuspend,
    kContinue,
    // Helper to server: the main process has exited by itself, but other
    // processes are left. They run until they exit or a kStop arrives.
    kLeftovers,
    // Helper to server: the payload is a line written to $DROVER_PROGRESS.
    kProgress,
    // Helper to server: the tree is gone, and `exit_report` says how it ended.
    kEnded,
  };

  Type type = Type::kReady;
  pid_t pid = 0;
  int32_t error = 0;
  int64_t grace_milliseconds = 0;
  int32_t signal = 0;
  bool leased = false;
  ExitReport exit_report;
};

// Sends one message, and returns 0 or an errno. `flags` is 0 or MSG_DONTWAIT.
// It never raises SIGPIPE.
int Send(int socket, const Message& message, std::string_view payload = {},
         std::span<const int> descriptors = {}, int flags = 0);

struct Received {
  // 0 or an errno. It is EPIPE if the peer has gone, and ECONNRESET if the peer
  // has gone without reading a message that was sent to it.
  int error = 0;
  Message message;
  std::span<char> payload;  // Points into the buffer given to Receive.
  std::vector<Descriptor> descriptors;
};

// Blocks for the next message.
Received Receive(int socket, std::span<char> buffer = {});

}  // namespace drover::process
