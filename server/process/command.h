#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace drover::process {

class Lease;

inline constexpr size_t kMaxStdinBytes = size_t{1} << 20;
inline constexpr size_t kMaxOutputChunkBytes = size_t{64} << 10;
inline constexpr size_t kMaxProgressLineBytes = 256;

// What to run. Every string is raw bytes; only `stdin_bytes` may hold a NUL.
struct Command {
  // A program name with no slash is looked up in the PATH of `env` (without
  // one, /usr/local/bin:/usr/bin:/bin). No shell is involved.
  std::vector<std::string> argv;
  // The whole environment, as NAME=VALUE with no name twice. Nothing is
  // inherited. The launcher sets DROVER_PROGRESS.
  std::vector<std::string> env;
  // Empty means the server's working folder.
  std::string cwd;
  // At most kMaxStdinBytes. Empty means /dev/null.
  std::string stdin_bytes;
  // If set, the tree is killed when it runs out. It must outlive the run.
  const Lease* lease = nullptr;
};

enum class Stream { kStdout, kStderr };

// A line that the command wrote to $DROVER_PROGRESS, like "40% page 4 of 10".
// A line with neither part is still a heartbeat.
struct ProgressReport {
  std::optional<double> percent;  // 0 to 100.
  std::string note;               // Raw bytes, at most kMaxProgressLineBytes.
};

// Called on the thread that is in Launcher::Run, with no lock held. Either may
// be empty, and either may block: the command then waits on its full pipe, and
// can still be stopped. They must not throw.
struct Callbacks {
  // 1 to kMaxOutputChunkBytes bytes, valid during the call; in order within a
  // stream. Everything that the tree wrote is delivered before Run returns.
  std::function<void(Stream, std::string_view)> on_output;
  // Of lines that come faster than they are taken, only the latest is given.
  std::function<void(const ProgressReport&)> on_progress;
};

// How a command ended.
struct Outcome {
  enum class Kind {
    kExited,       // The main process exited with `exit_code`.
    kSignalled,    // The main process was ended by `signal`.
    kSpawnError,   // It never ran: a bad Command, a missing program or folder,
                   // or no descriptors or processes left. See `error`.
    kHelperLost,   // Its helper process was killed, and so was the tree. It
                   // may have run. See `error`.
    kLeaseRanOut,  // The tree was killed for that.
  };

  Kind kind = Kind::kSpawnError;
  int exit_code = 0;
  int signal = 0;
  // Names the cause and the program or folder, in raw bytes (maybe not UTF-8):
  // "cannot run convert: No such file or directory".
  std::string error;
  // It never ran, for want of descriptors, processes or memory.
  bool shortage = false;
  // User and system time of the whole tree.
  std::chrono::microseconds cpu_time{0};
  // The peak resident size of the tree's largest process.
  uint64_t peak_memory_bytes = 0;
};

}  // namespace drover::process
