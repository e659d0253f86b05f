#include "server/model/catalog.h"

#include <algorithm>

namespace drover {

int64_t RetentionRules::SizeCap(int64_t disk_bytes) const {
  constexpr int64_t kLargestDefault = int64_t{10} << 30;
  return max_bytes.value_or(disk_bytes > 0
                                ? std::min(disk_bytes / 2, kLargestDefault)
                                : kLargestDefault);
}

Policy Catalog::PolicyFor(const JobClass& job_class) const {
  Policy policy;
  policy.Override(defaults);
  if (const auto queue = queues.find(job_class.queue); queue != queues.end())
    policy.Override(queue->second);
  if (const TaskRules* task = FindTask(job_class.task))
    policy.Override(task->choices);
  policy.Override(job_class.choices);
  if (job_class.at_most_once) policy.max_attempts = 1;
  return policy;
}

int32_t Catalog::LimitOfQueue(const std::string& name) const {
  const auto limit = queue_limits.find(name);
  return limit == queue_limits.end() ? 0 : limit->second;
}

const TaskRules* Catalog::FindTask(const std::string& name) const {
  const auto task = tasks.find(name);
  return task == tasks.end() ? nullptr : &task->second;
}

const ResourceRules& Catalog::RulesForResource(const std::string& name) const {
  static const auto* const kUnconfigured = new ResourceRules;
  const auto resource = resources.find(name);
  return resource == resources.end() ? *kUnconfigured : resource->second;
}

}  // namespace drover
