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
#include "server/process/command.h"

// What the server, the zygote and the helpers say to each other over
// SOCK_SEQPACKET sockets. All three are the same executable, so a message is a
// plain struct followed by bytes. A command costs one kRun and one kEnded.

namespace drover::process {

inline constexpr size_t kMaxPayloadBytes = size_t{32} << 10;

// Which step of a spawn failed.
enum class SpawnStep : int32_t {
  kNone,
  kSetUp,
  kEnterFolder,
  kOpenStdout,
  kOpenStderr,
  kExecute,
  // The program is there, and what should load it is not.
  kFindInterpreter,
};

// How much of a program's beginning is read to find its interpreter.
inline constexpr size_t kProgramStartBytes = 128;

struct ExitReport {
  SpawnStep failed_step = SpawnStep::kNone;
  int32_t error = 0;  // The errno of `failed_step`.
  int32_t wait_status = 0;
  int64_t cpu_microseconds = 0;
  uint64_t peak_memory_bytes = 0;
  bool lease_ran_out = false;
  bool got_sigterm = false;
  // With kFindInterpreter. It is padded with NULs.
  std::array<char, kProgramStartBytes> program_start = {};
};

struct Message {
  enum class Type : int32_t {
    // Server to zygote, with the new helper's socket.
    kFork,
    // First on every socket: `pid`, or the `error` that fork gave.
    kReady,
    // Server to helper, with stdout, stderr and perhaps stdin. The payload is
    // an encoded command; if it is empty, the next descriptor holds that. With
    // `leased`, the last is a Lease's.
    kRun,
    // Server to helper: `grace_milliseconds` and `signal`. An idle helper
    // ignores it.
    kStop,
    // Server to helper. An idle or stopping helper ignores them.
    kSuspend,
    kContinue,
    // Helper to server: the main process has exited by itself, and others are
    // left. They run until a kStop.
    kLeftovers,
    // Helper to server: the payload is a line written to $DROVER_PROGRESS.
    kProgress,
    // Helper to server, once the tree is gone: `exit_report`.
    kEnded,
  };

  Type type = Type::kReady;
  pid_t pid = 0;
  int32_t error = 0;
  int64_t grace_milliseconds = 0;
  int64_t signal = 0;
  bool leased = false;
  bool prefer_bash = false;
  ProcessSettings settings;
  ExitReport exit_report;
};

// Returns 0 or an errno. `flags` is 0 or MSG_DONTWAIT. Never raises SIGPIPE.
int Send(int socket, const Message& message, std::string_view payload = {},
         std::span<const int> descriptors = {}, int flags = 0);

struct Received {
  // 0, or an errno: EPIPE when the peer has gone, and ECONNRESET when it has
  // gone with a message of ours unread.
  int error = 0;
  Message message;
  std::span<char> payload;  // Within the buffer given to Receive.
  std::vector<Descriptor> descriptors;
};

// Blocks for the next message.
Received Receive(int socket, std::span<char> buffer = {});

// A command's folder, output files, argv and env, which must hold no NUL.
std::string EncodeCommand(const Command& command);

// Points into the bytes that it was decoded from.
struct DecodedCommand {
  const char* cwd = "";
  const char* stdout_file = "";
  const char* stderr_file = "";
  std::vector<const char*> argv;
  std::vector<const char*> env;
};

DecodedCommand DecodeCommand(std::string_view encoded);

}  // namespace drover::process
