#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "drover/v1/worker_channel.pb.h"
#include "server/process/command.h"
#include "server/worker/options.h"

namespace drover::worker {

// A task's `args` or `raw_args`.
std::vector<std::string> ArgsOf(const v1::Task& task);

// The command line or the task with its arguments, printable and short.
std::string DescribeWork(const v1::Assignment& assignment);

// What a worker can run under one configuration. Immutable.
class TaskRegistry {
 public:
  static absl::StatusOr<std::shared_ptr<const TaskRegistry>> Create(
      std::shared_ptr<const Handlers> handlers, WorkerConfig config,
      bool has_launcher);

  // Does not validate.
  TaskRegistry(std::shared_ptr<const Handlers> handlers, WorkerConfig config);

  const v1::Offer& offer() const { return offer_; }
  bool Offers(const v1::Assignment& assignment) const;

  // Null unless the work is a handler's. Lives as long as the catalog.
  const Handler* FindHandler(const v1::Assignment& assignment) const;

  // What to run for a command or a named command task, or why it cannot be.
  absl::StatusOr<process::Command> CommandFor(const v1::Assignment& assignment,
                                              size_t slot) const;

 private:
  const std::shared_ptr<const Handlers> handlers_;
  const WorkerConfig config_;
  v1::Offer offer_;
};

}  // namespace drover::worker
