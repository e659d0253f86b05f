// The types that describe a command to Launcher::Run: what to run,
// and how it ended. A command's "tree" is
// its main process and every descendant of that process.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/process/confine/rights.h"

namespace drover::process {

class Lease;

inline constexpr size_t kMaxStdinBytes = size_t{1} << 20;
inline constexpr size_t kMaxOutputChunkBytes = size_t{256} << 10;
inline constexpr size_t kMaxProgressLineBytes = 256;
inline constexpr std::chrono::minutes kDefaultLeftoverLimit{5};

// The umask, niceness and resource limits of a command. A value that is not set
// is inherited from the launcher. If the launcher is not allowed to set a
// value, the command gets the nearest value that is allowed.
struct ProcessSettings {
  std::optional<mode_t> umask;
  std::optional<int> nice;
  // Indexed by the resource's number, such as RLIMIT_NOFILE.
  std::array<std::optional<rlimit>, RLIM_NLIMITS> limits;
};

// Lets a command and its result outlive the server, until a new one takes over
// or Helper::StopKeeping is called.
struct Keeping {
  // What the new server needs to know of the command, in any form.
  std::string note;
  // If not negative, a descriptor that the new server gets a copy of.
  int descriptor = -1;
  // How long the command waits for that server. With a lease, it waits until
  // that runs out instead.
  std::chrono::milliseconds wait_for_server{0};
};

// What to run. Every string is raw bytes; only `stdin_bytes` may hold a NUL.
struct Command {
  // A program name with no slash is looked up in the PATH of `env` (without
  // one, /usr/local/bin:/usr/bin:/bin). No shell is involved.
  std::vector<std::string> argv;
  // Says that the program is a shell, to be replaced by bash if bash is found.
  bool prefer_bash = false;
  // The whole environment, as NAME=VALUE with no name twice. Nothing is
  // inherited. The launcher sets DROVER_PROGRESS.
  std::vector<std::string> env;
  // Empty means the server's working folder.
  std::string cwd;
  // At most kMaxStdinBytes. Empty means /dev/null.
  std::string stdin_bytes;
  // If not negative, this descriptor is standard input in place of
  // `stdin_bytes`. The caller owns it.
  int stdin_descriptor = -1;
  // Standard input comes from Helper::SendInput instead.
  bool streams_stdin = false;
  // Sends stdout and stderr through one pipe, and delivers both as kStdout.
  bool merge_stderr = false;
  // A stream with a file name goes to that file and not to the callbacks.
  std::string stdout_file;
  std::string stderr_file;
  ProcessSettings settings;
  // If set, the folder of a cgroup (v2) that the command starts in.
  std::string cgroup;
  // If null, the command has the rights of the server.
  std::shared_ptr<const Rights> rights;
  // Gives the command an empty folder as DROVER_TMPDIR, and removes it once the
  // tree is gone. With `rights`, DROVER_PROGRESS works only if this is set.
  bool wants_scratch_folder = false;
  // How long leftovers, the processes that outlive the main one, may run. Time
  // does not count while they are suspended or an output callback blocks them.
  std::chrono::milliseconds leftover_limit = kDefaultLeftoverLimit;
  // If set, the tree is killed when the lease runs out. The lease must outlive
  // the call of Launcher::Run.
  const Lease* lease = nullptr;
  // Without this, the tree is killed when the server goes.
  std::optional<Keeping> keeping;
};

enum class StandardStream { kStdout, kStderr };

// A line that the command wrote to $DROVER_PROGRESS, like "40% page 4 of 10".
// A line with neither part is still a heartbeat.
struct ProgressReport {
  std::optional<double> percent;  // 0 to 100.
  std::string note;               // Raw bytes, at most kMaxProgressLineBytes.
};

struct CommandResult {
  enum class Kind {
    kExited,       // The main process exited with `exit_code`.
    kSignalled,    // The main process was ended by `signal`.
    kSpawnError,   // It never ran: a bad Command, a missing program or folder,
                   // or no descriptors or processes left. See `error`.
    kHelperLost,   // Its helper process was killed or could not go on, and the
                   // tree was killed. It may have run. See `error`.
    kLeaseRanOut,  // The tree was killed because its lease ran out.
  };

  Kind kind = Kind::kSpawnError;
  int exit_code = 0;
  int signal = 0;
  // Names the cause and the program or folder, in raw bytes (maybe not UTF-8):
  // "cannot run convert: No such file or directory".
  std::string error;
  // The command never ran because descriptors, processes or memory ran out.
  bool shortage = false;
  // User and system time of the whole tree.
  std::chrono::microseconds cpu_time{0};
  // The peak resident size of the tree's largest process.
  uint64_t peak_memory_bytes = 0;
  // The page faults of the whole tree.
  uint64_t page_faults = 0;
  // The processes that outlived the main one and were killed.
  struct Leftover {
    pid_t pid = 0;
    std::string name;
  };
  std::vector<Leftover> killed_leftovers;
  // Whether they were still making progress when they were killed.
  bool leftovers_were_working = false;
  // The command failed, and its helper process had been sent SIGTERM. That
  // happens only when every process of the service is signalled, as by systemd.
  bool helper_got_sigterm = false;
};

}  // namespace drover::process
