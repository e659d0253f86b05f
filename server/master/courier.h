// From the scheduler's letters to messages on channels.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "server/master/switchboard.h"
#include "server/scheduler/scheduler.h"
#include "server/store/job_reader.h"

namespace drover {

// For one round of durable steps. It reads the jobs' work from the store, so
// that no backlog's specs have to be in memory.
class Courier {
 public:
  Courier(Store& store, Switchboard& switchboard,
          const SchedulerOptions& options)
      : store_(store), switchboard_(switchboard), options_(options) {}

  // A letter for a link that has closed is dropped: the worker's next hello
  // sets things right.
  absl::Status Deliver(LinkId link, const Letter& letter);

 private:
  absl::Status Fill(const Dispatch& dispatch, v1::Assignment& assignment);

  Store& store_;
  Switchboard& switchboard_;
  const SchedulerOptions& options_;
  std::optional<JobReader> reader_;
  v1::JobSpec spec_;
};

}  // namespace drover
