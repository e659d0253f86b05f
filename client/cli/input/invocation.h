// The parsed command line. command_line.cc fills in these fields and has the
// help text for each. The subcommands check the values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "drover/credentials.h"

namespace drover::cli {

// The options that describe a job, for `submit`, `run` and `map`.
struct JobFlags {
  std::optional<std::string> task;
  bool shell = false;
  std::vector<std::string> env;
  bool clean_env = false;
  std::optional<std::string> cwd;
  std::optional<std::string> stdout_file;
  std::optional<std::string> stderr_file;
  std::optional<std::string> keep_output;

  std::optional<std::string> cpus;
  std::optional<std::string> memory;
  std::optional<int32_t> gpus;

  std::string queue;
  std::optional<int32_t> priority;
  std::vector<std::string> labels;
  std::vector<std::string> resources;
  std::vector<std::string> worker_labels;

  std::optional<std::string> stuck_after;
  std::optional<std::string> stall_after;
  std::vector<std::string> on_stuck;
  std::optional<std::string> timeout;
  std::optional<int32_t> max_attempts;
  std::optional<std::string> retry_backoff;
  bool at_most_once = false;
  std::optional<std::string> delay;
  std::optional<std::string> run_at;
  std::optional<std::string> repeat_after;
  std::vector<std::string> after;
  std::optional<std::string> unique_key;
};

// The options that select jobs, as for `list` and `cancel`.
struct FilterFlags {
  std::vector<std::string> states;
  std::optional<std::string> queue;
  std::vector<std::string> labels;

  bool empty() const { return states.empty() && !queue && labels.empty(); }
};

struct MapFlags {
  bool null = false;
  // The most jobs to run at once, or 0 for no limit.
  int64_t jobs = 0;
  bool keep_order = false;
  bool halt_on_failure = false;
  bool dry_run = false;
  bool detach = false;
};

struct BenchFlags {
  int64_t jobs = 200'000;
  int batch = 1'000;
  int in_flight = 4;
  int payload_bytes = 100;
  std::optional<std::string> sleep;
  bool watch = false;
};

struct Invocation {
  std::string server;
  Credentials credentials;
  bool json = false;

  // The words after "--": a command, or the arguments of a task.
  std::vector<std::string> words;
  std::vector<std::string> ids;
  JobFlags job;
  FilterFlags filter;
  MapFlags map;
  BenchFlags bench;

  // Each remaining field is used by the subcommands that are named beside it.
  std::optional<std::string> file;     // submit, backup
  bool force = false;                  // backup, pause
  bool send_stdin = false;             // submit, run
  bool return_on_stuck = false;        // map, wait
  bool any = false;                    // wait
  std::optional<std::string> timeout;  // wait
  std::optional<int64_t> limit;        // list
  bool newest_first = false;           // list
  bool follow = false;                 // logs
  int32_t attempt = 0;                 // logs
  std::string cursor;                  // watch
  bool all = false;                    // cancel, reschedule, wait
  std::string name;                    // pause, resume, release, drain, resize
  std::optional<std::string> grace;    // drain
  bool wait = false;                   // drain
  std::optional<std::string> worker;   // restart
  int32_t slots = 0;                   // resize
};

}  // namespace drover::cli
