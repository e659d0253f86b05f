// Decides as which user each job runs on this worker, and how it is confined.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "drover/v1/worker_channel.pb.h"
#include "server/process/confine/rights.h"

namespace drover {

struct JobRights {
  // The way to hide files that works on this machine, or kNone.
  process::Confinement available = process::Confinement::kNone;
  // Whether a confined job may run where it cannot be confined.
  bool allow_unconfined = false;
  process::ProtectedPaths paths;
  // The user for all jobs, and for those of certain tasks.
  std::optional<process::Account> user;
  std::map<std::string, process::Account> task_users;

  // In these two, `task` is a task's name, or empty for a command. This one
  // returns kNone if such a job must be refused when it is confined.
  process::Confinement ConfinementFor(const std::string& task) const;
  // Returns null for the worker's own user.
  const process::Account* UserFor(const std::string& task) const;

  // Returns null for a job that runs just as the worker does.
  absl::StatusOr<std::shared_ptr<const process::Rights>> For(
      const v1::Assignment& assignment) const;

  // Says how commands are confined.
  v1::Worker::Confinement Describe() const;
};

}  // namespace drover
