// The task registry says what a worker can run, and turns an assignment into a
// handler to call or a command to start.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "drover/v1/worker_channel.pb.h"
#include "server/process/command.h"
#include "server/worker/options.h"

namespace drover::worker {

std::vector<std::string> ArgsOf(const v1::Task& task);

// Returns the command line, or the task and its arguments, short and printable.
std::string DescribeWork(const v1::Assignment& assignment);

// Where an attempt runs. Its command learns this from its environment.
struct Whereabouts {
  size_t slot = 0;
  std::span<const std::string> gpus;
  std::string_view instance;
  std::string_view server_address;
};

// The handlers and tasks of one WorkerConfig. Immutable. Reconfiguring a worker
// creates a new registry, and each attempt keeps the one that it arrived under.
class TaskRegistry {
 public:
  static absl::StatusOr<std::shared_ptr<const TaskRegistry>> Create(
      std::shared_ptr<const Handlers> handlers, WorkerConfig config,
      bool has_launcher);

  const WorkerConfig& config() const { return config_; }
  const v1::Offer& offer() const { return offer_; }
  const JobRights& rights() const { return config_.rights; }
  bool Offers(const v1::Assignment& assignment) const;

  // Returns the assignment's handler, which lives as long as the registry, or
  // null if it has none.
  const Handler* FindHandler(const v1::Assignment& assignment) const;

  // Builds the command to start for a command or a named command task, or
  // returns why the assignment cannot run.
  absl::StatusOr<process::Command> CommandFor(const v1::Assignment& assignment,
                                              const Whereabouts& where) const;

 private:
  TaskRegistry(std::shared_ptr<const Handlers> handlers, WorkerConfig config);

  const std::shared_ptr<const Handlers> handlers_;
  const WorkerConfig config_;
  v1::Offer offer_;
};

}  // namespace drover::worker
