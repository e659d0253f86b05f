// What the operator has said about tasks, queues and resources.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "server/model/profile.h"
#include "server/model/task_template.h"
#include "server/model/time.h"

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

struct Catalog {
  bool allow_commands = true;
  PolicyChoices defaults;
  std::map<std::string, PolicyChoices> queues;
  std::map<std::string, TaskRules> tasks;
  std::map<std::string, ResourceRules> resources;

  // The job's choices win over its task's, those over its queue's, and those
  // over the server's.
  Policy PolicyFor(const Profile& profile) const;

  // Null if there are none.
  const TaskRules* FindTask(const std::string& name) const;
  const ResourceRules& RulesForResource(const std::string& name) const;
};

}  // namespace drover
