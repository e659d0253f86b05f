// The operator's rules for tasks, queues, resources and retention, as read from
// the configuration. A reload replaces the whole catalog.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/base/time.h"
#include "server/model/job_class.h"
#include "server/model/keyring.h"
#include "server/model/task_template.h"

namespace drover {

struct TaskRules {
  // The queue and the resources are copied into a job's spec when it is
  // accepted. The policy is looked up each time that it is needed, so a reload
  // also affects jobs that are already waiting.
  std::string queue;
  std::vector<std::string> resources;
  PolicyChoices choices;
  Arity arity;
};

struct ResourceRules {
  // The most jobs that may hold the resource at once, or 0 for no limit.
  int32_t limit = 0;
  // The task that tests the resource while it is quarantined. If this is empty,
  // one of the waiting jobs is run as the test.
  std::string probe_task;
  // How long after the start of a quarantine the first probe runs.
  Duration probe_after = std::chrono::seconds(5);
};

// The rules for removing finished jobs with their output and events. The oldest
// are removed first.
struct RetentionRules {
  // A finished job is removed at this age. 0 means that age is no reason.
  Duration keep_for = std::chrono::days(7);
  // Jobs are removed sooner while the store is larger. 0 means no cap.
  std::optional<int64_t> max_bytes;
  // The size cap never removes a job that is younger than this, so that clients
  // have time to read its result.
  Duration keep_at_least = std::chrono::minutes(1);

  // Returns the size cap in force: `max_bytes` if it is set, and otherwise half
  // of the disk, up to 10 GiB. Pass 0 if the disk's size is not known.
  int64_t SizeCap(int64_t disk_bytes) const;
};

struct Catalog {
  bool allow_commands = true;
  PolicyChoices defaults;
  std::map<std::string, PolicyChoices> queues;
  // The most jobs of each queue that may run at once, or 0 for no limit.
  std::map<std::string, int32_t> queue_limits;
  std::map<std::string, TaskRules> tasks;
  std::map<std::string, ResourceRules> resources;
  RetentionRules retention;
  // The keys that encrypt and decrypt jobs' environments.
  Keyring keys;

  // Returns the policy for a class of jobs. The job's own choices override its
  // task's, which override its queue's, which override the server's defaults.
  Policy PolicyFor(const JobClass& job_class) const;

  // Whether the server lacks the key that the jobs' environment needs.
  bool LacksKeyFor(const JobClass& job_class) const {
    return job_class.key && !keys.Has(job_class.key);
  }

  int32_t LimitOfQueue(const std::string& name) const;
  // Returns null if the configuration has no such task.
  const TaskRules* FindTask(const std::string& name) const;
  const ResourceRules& RulesForResource(const std::string& name) const;
};

}  // namespace drover
