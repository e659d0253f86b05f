#include "server/model/spec.h"

#include <algorithm>

#include "server/model/environment.h"

namespace drover {
namespace {

// Gives `map` the entries of `defaults` whose keys it lacks.
void AddMissing(const auto& defaults, auto& map) {
  map.insert(defaults.begin(), defaults.end());
}

void ApplyCommandDefaults(const v1::Command& defaults, v1::Command& command) {
  if (command.argv().empty() && command.raw_argv().empty()) {
    *command.mutable_argv() = defaults.argv();
    *command.mutable_raw_argv() = defaults.raw_argv();
    // `prefer_bash` is about the default program, so it goes with `argv`.
    if (!command.has_prefer_bash() && defaults.has_prefer_bash())
      command.set_prefer_bash(defaults.prefer_bash());
  }
  if (command.cwd().empty() && command.raw_cwd().empty()) {
    command.set_cwd(defaults.cwd());
    command.set_raw_cwd(defaults.raw_cwd());
  }
  if (command.stdin().empty() && command.stdin_text().empty()) {
    command.set_stdin(defaults.stdin());
    command.set_stdin_text(defaults.stdin_text());
  }
  if (command.stdout_file().empty() && command.raw_stdout_file().empty()) {
    command.set_stdout_file(defaults.stdout_file());
    command.set_raw_stdout_file(defaults.raw_stdout_file());
  }
  if (command.stderr_file().empty() && command.raw_stderr_file().empty()) {
    command.set_stderr_file(defaults.stderr_file());
    command.set_raw_stderr_file(defaults.raw_stderr_file());
  }
  if (!command.has_umask() && defaults.has_umask())
    command.set_umask(defaults.umask());
  if (!command.has_nice() && defaults.has_nice())
    command.set_nice(defaults.nice());
  if (command.limits().empty()) *command.mutable_limits() = defaults.limits();
  if (!command.has_replace_env() && defaults.has_replace_env())
    command.set_replace_env(defaults.replace_env());
  for (const std::string& entry : defaults.raw_env()) {
    const std::string name = entry.substr(0, entry.find('='));
    const auto sets_name = [&](const std::string& own) {
      return own.starts_with(name + "=");
    };
    if (!command.env().contains(name) &&
        std::ranges::none_of(command.raw_env(), sets_name)) {
      command.add_raw_env(entry);
    }
  }
  AddMissing(defaults.env(), *command.mutable_env());
}

void ApplyTaskDefaults(const v1::Task& defaults, v1::Task& task) {
  if (task.name().empty()) task.set_name(defaults.name());
  if (task.args().empty() && task.raw_args().empty()) {
    *task.mutable_args() = defaults.args();
    *task.mutable_raw_args() = defaults.raw_args();
  }
  if (!task.payload().empty() || !task.payload_text().empty()) return;
  if (!defaults.payload().empty()) task.set_payload(defaults.payload());
  if (!defaults.payload_text().empty())
    task.set_payload_text(defaults.payload_text());
}

}  // namespace

v1::JobSpec::WorkCase WorkOf(const v1::JobSpec& spec,
                             const v1::JobSpec& defaults) {
  return spec.work_case() == v1::JobSpec::WORK_NOT_SET ? defaults.work_case()
                                                       : spec.work_case();
}

const std::string& TaskNameOf(const v1::JobSpec& spec,
                              const v1::JobSpec& defaults) {
  const bool own = spec.has_command() || !spec.task().name().empty();
  return (own ? spec : defaults).task().name();
}

void ApplyWorkDefaults(const v1::JobSpec& defaults, v1::JobSpec& spec) {
  if (defaults.has_attachment())
    *spec.mutable_attachment() = defaults.attachment();
  if (WorkOf(spec, defaults) != defaults.work_case()) return;
  if (defaults.has_command())
    ApplyCommandDefaults(defaults.command(), *spec.mutable_command());
  if (defaults.has_task())
    ApplyTaskDefaults(defaults.task(), *spec.mutable_task());
}

void ApplyDefaults(const v1::JobSpec& defaults, v1::JobSpec& spec) {
  ApplyWorkDefaults(defaults, spec);
  AddMissing(defaults.labels(), *spec.mutable_labels());
  AddMissing(defaults.worker_labels(), *spec.mutable_worker_labels());
  for (const std::string& resource : defaults.resources()) {
    if (std::ranges::count(spec.resources(), resource) == 0)
      spec.add_resources(resource);
  }
  if (spec.queue().empty()) spec.set_queue(defaults.queue());
  if (spec.on_stuck() == v1::JobSpec::STUCK_ACTION_UNSPECIFIED)
    spec.set_on_stuck(defaults.on_stuck());
  if (spec.unique_key().empty()) spec.set_unique_key(defaults.unique_key());
  spec.mutable_depends_on()->MergeFrom(defaults.depends_on());
  if (spec.max_attempts() == 0) spec.set_max_attempts(defaults.max_attempts());
  if (!spec.has_priority() && defaults.has_priority())
    spec.set_priority(defaults.priority());
  if (!spec.has_on_stuck_task() && defaults.has_on_stuck_task())
    spec.set_on_stuck_task(defaults.on_stuck_task());
  if (!spec.has_at_most_once() && defaults.has_at_most_once())
    spec.set_at_most_once(defaults.at_most_once());
  if (!spec.has_stuck_after() && !spec.has_stuck_when_overdue()) {
    if (defaults.has_stuck_after())
      *spec.mutable_stuck_after() = defaults.stuck_after();
    if (defaults.has_stuck_when_overdue())
      spec.set_stuck_when_overdue(defaults.stuck_when_overdue());
  }
  if (!spec.has_stall_after() && defaults.has_stall_after())
    *spec.mutable_stall_after() = defaults.stall_after();
  if (!spec.has_timeout() && defaults.has_timeout())
    *spec.mutable_timeout() = defaults.timeout();
  if (!spec.has_retry_backoff() && defaults.has_retry_backoff())
    *spec.mutable_retry_backoff() = defaults.retry_backoff();
  if (!spec.has_repeat_after() && defaults.has_repeat_after())
    *spec.mutable_repeat_after() = defaults.repeat_after();
  if (!spec.has_keep_output_bytes() && defaults.has_keep_output_bytes())
    spec.set_keep_output_bytes(defaults.keep_output_bytes());
  if (!spec.has_cpus() && defaults.has_cpus()) spec.set_cpus(defaults.cpus());
  if (!spec.has_memory_bytes() && defaults.has_memory_bytes())
    spec.set_memory_bytes(defaults.memory_bytes());
  if (!spec.has_gpus() && defaults.has_gpus()) spec.set_gpus(defaults.gpus());
  if (defaults.confined()) spec.set_confined(true);
  if (spec.start_case() == v1::JobSpec::START_NOT_SET) {
    if (defaults.has_delay()) *spec.mutable_delay() = defaults.delay();
    if (defaults.has_run_at()) *spec.mutable_run_at() = defaults.run_at();
  }
}

std::vector<JobId> DependenciesOf(JobId job, const v1::JobSpec& spec,
                                  const v1::JobSpec& defaults) {
  std::vector<JobId> jobs(spec.depends_on().begin(), spec.depends_on().end());
  for (const int64_t id : defaults.depends_on()) jobs.emplace_back(id);
  for (const int32_t offset : spec.depends_on_index())
    jobs.push_back(job + offset);
  SortDistinct(jobs);
  return jobs;
}

void HideSecrets(v1::JobSpec& spec) {
  spec.clear_attachment();
  if (spec.has_command()) RemoveEnvironmentValues(*spec.mutable_command());
}

}  // namespace drover
