// What the operator has said about tasks, queues and resources, and the keys.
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
  // These two become part of a job's spec when it is accepted. Policies are
  // looked up each time that they are needed, so a reload reaches jobs that
  // already wait.
  std::string queue;
  std::vector<std::string> resources;
  PolicyChoices choices;
  Arity arity;
};

struct ResourceRules {
  // 0 is no limit.
  int32_t limit = 0;
  // Empty to probe with a waiting job.
  std::string probe_task;
  // The first pause of a quarantine.
  Duration probe_after = std::chrono::seconds(5);
};

// When finished jobs, their output and events are removed, oldest first.
struct RetentionRules {
  // At this age. 0 is never.
  Duration keep_for = std::chrono::days(7);
  // And sooner while the store holds more than this. 0 is no cap.
  std::optional<int64_t> max_bytes;
  // The cap removes nothing younger, so that clients get to read their results.
  Duration keep_at_least = std::chrono::minutes(1);

  // `max_bytes` if that is set, and otherwise half of the disk, up to 10 GiB.
  // `disk_bytes` is 0 if it is not known.
  int64_t CapOnDiskOf(int64_t disk_bytes) const;
};

struct Catalog {
  bool allow_commands = true;
  PolicyChoices defaults;
  std::map<std::string, PolicyChoices> queues;
  // How many of a queue's jobs may run at once. 0 is no limit.
  std::map<std::string, int32_t> queue_limits;
  std::map<std::string, TaskRules> tasks;
  std::map<std::string, ResourceRules> resources;
  RetentionRules retention;
  // For jobs' environments.
  Keyring keys;

  // The job's choices win over its task's, those over its queue's, and those
  // over the server's.
  Policy PolicyFor(const JobClass& job_class) const;

  // Whether such a job's environment is under a key that is not here.
  bool LacksKeyFor(const JobClass& job_class) const {
    return job_class.key && !keys.Has(job_class.key);
  }

  int32_t LimitOfQueue(const std::string& name) const;
  // Null if there are none.
  const TaskRules* FindTask(const std::string& name) const;
  const ResourceRules& RulesForResource(const std::string& name) const;
};

}  // namespace drover
