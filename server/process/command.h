#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <array>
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
inline constexpr size_t kMaxOutputChunkBytes = size_t{256} << 10;
inline constexpr size_t kMaxProgressLineBytes = 256;

// What is not set is inherited from the launcher. Where the launcher may not
// set what is asked, the command gets the nearest value that it may.
struct ProcessSettings {
  std::optional<mode_t> umask;
  std::optional<int> nice;
  // By the resource's number, such as RLIMIT_NOFILE.
  std::array<std::optional<rlimit>, RLIM_NLIMITS> limits;
};

// How long the processes that outlive a command's main process may go on.
struct LeftoverLimits {
  // Without any progress.
  std::chrono::milliseconds idle = std::chrono::seconds(3);
  // In all, not counting time for which they were held up or suspended.
  std::chrono::milliseconds total = std::chrono::minutes(5);
};

// What to run. Every string is raw bytes; only `stdin_bytes` may hold a NUL.
struct Command {
  // A program name with no slash is looked up in the PATH of `env` (without
  // one, /usr/local/bin:/usr/bin:/bin). No shell is involved.
  std::vector<std::string> argv;
  // The program is a shell, and bash is run in its place if there is one.
  bool prefer_bash = false;
  // The whole environment, as NAME=VALUE with no name twice. Nothing is
  // inherited. The launcher sets DROVER_PROGRESS.
  std::vector<std::string> env;
  // Empty means the server's working folder.
  std::string cwd;
  // At most kMaxStdinBytes. Empty means /dev/null.
  std::string stdin_bytes;
  // If it is not negative, it is standard input instead. Not owned.
  int stdin_descriptor = -1;
  // Both streams go through one pipe, and are delivered as kStdout.
  bool merge_stderr = false;
  // If one is set, that stream goes to the file and is not delivered.
  std::string stdout_file;
  std::string stderr_file;
  ProcessSettings settings;
  LeftoverLimits leftover_limits;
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
struct CommandResult {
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
  // The processes that outlived the main one and were killed.
  struct Leftover {
    pid_t pid = 0;
    std::string name;
  };
  std::vector<Leftover> killed_leftovers;
  bool leftovers_were_working = false;
  // It failed, and its helper process has been sent SIGTERM. Nobody does that
  // but to signal every process of the service.
  bool helper_got_sigterm = false;
};

}  // namespace drover::process
