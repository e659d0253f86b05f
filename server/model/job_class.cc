#include "server/model/job_class.h"

#include "server/model/program_name.h"
#include "server/model/spec.h"

namespace drover {
namespace {

void Overlay(const v1::JobSpec& spec, JobClass& job_class) {
  if (!spec.queue().empty()) job_class.queue = spec.queue();
  if (spec.has_priority()) job_class.priority = spec.priority();
  if (spec.has_at_most_once()) job_class.at_most_once = spec.at_most_once();
  if (spec.has_repeat_after())
    job_class.repeat_after = FromProto(spec.repeat_after());
  if (spec.confined()) job_class.confined = true;
  job_class.resources.insert(job_class.resources.end(),
                             spec.resources().begin(), spec.resources().end());
  if (!spec.worker_labels().empty()) {
    for (const auto& [key, value] : spec.worker_labels())
      job_class.worker_labels[key] = value;
  }

  PolicyChoices& choices = job_class.choices;
  if (spec.has_stuck_after()) {
    choices.stuck_after = FromProto(spec.stuck_after());
    choices.stuck_when_overdue.reset();
  } else if (spec.has_stuck_when_overdue()) {
    choices.stuck_after.reset();
    choices.stuck_when_overdue = spec.stuck_when_overdue();
  }
  if (spec.has_stall_after())
    choices.stall_after = FromProto(spec.stall_after());
  if (spec.has_timeout()) choices.timeout = FromProto(spec.timeout());
  if (spec.has_retry_backoff())
    choices.retry_backoff = FromProto(spec.retry_backoff());
  if (spec.on_stuck() != v1::JobSpec::STUCK_ACTION_UNSPECIFIED)
    choices.on_stuck = spec.on_stuck();
  if (spec.has_on_stuck_task()) choices.on_stuck_task = spec.on_stuck_task();
  if (spec.max_attempts() != 0) choices.max_attempts = spec.max_attempts();
  if (spec.has_keep_output_bytes())
    choices.keep_output_bytes = spec.keep_output_bytes();
  if (spec.has_cpus()) choices.millicpus = ToMillicpus(spec.cpus());
  if (spec.has_memory_bytes()) choices.memory_bytes = spec.memory_bytes();
  if (spec.has_gpus()) choices.gpus = spec.gpus();
}

bool HasProgram(const v1::Command& command) {
  return !command.argv().empty() || !command.raw_argv().empty();
}

bool WritesToFile(const v1::Command& command) {
  return !command.stdout_file().empty() || !command.raw_stdout_file().empty() ||
         !command.stderr_file().empty() || !command.raw_stderr_file().empty();
}

}  // namespace

void Policy::Override(const PolicyChoices& choices) {
  if (choices.stuck_after || choices.stuck_when_overdue) {
    stuck_after = choices.stuck_after.value_or(Duration(0));
    stuck_when_overdue = choices.stuck_when_overdue.value_or(false);
  }
  stall_after = choices.stall_after.value_or(stall_after);
  timeout = choices.timeout.value_or(timeout);
  on_stuck = choices.on_stuck.value_or(on_stuck);
  on_stuck_task = choices.on_stuck_task.value_or(on_stuck_task);
  max_attempts = choices.max_attempts.value_or(max_attempts);
  retry_backoff = choices.retry_backoff.value_or(retry_backoff);
  keep_output_bytes = choices.keep_output_bytes.value_or(keep_output_bytes);
  size.millicpus = choices.millicpus.value_or(size.millicpus);
  if (choices.millicpus) names_cpus = true;
  size.memory_bytes = choices.memory_bytes.value_or(size.memory_bytes);
  if (choices.gpus) size.gpus = *choices.gpus;
}

size_t JobClass::Bytes() const {
  // This is the rough overhead of one resource or label.
  constexpr size_t kEntryBytes = 96;
  size_t bytes = sizeof(JobClass) + queue.size() + task.size() +
                 attachment.size() + program.size() +
                 (choices.on_stuck_task ? choices.on_stuck_task->size() : 0);
  for (const std::string& name : resources) bytes += kEntryBytes + name.size();
  for (const std::string& name : suspects) bytes += kEntryBytes + name.size();
  for (const auto& [key, value] : worker_labels)
    bytes += kEntryBytes + key.size() + value.size();
  return bytes;
}

JobClass JobClassOf(const v1::JobSpec& spec, const v1::JobSpec& defaults) {
  JobClass job_class{.queue = kDefaultQueue,
                     .task = TaskNameOf(spec, defaults)};
  Overlay(defaults, job_class);
  Overlay(spec, job_class);
  if (defaults.has_attachment()) {
    const v1::Attachment& attachment = defaults.attachment();
    job_class.attachment = attachment.name();
    job_class.client_limit = attachment.max_running();
    job_class.client_reads_output = attachment.reads_output();
    job_class.client_has_input =
        attachment.sends_input() || !attachment.input_socket().empty();
    job_class.needs_managed_streams = attachment.sends_input();
  }
  if (job_class.task.empty()) {
    if (WritesToFile(spec.command()) || WritesToFile(defaults.command()))
      job_class.needs_managed_streams = true;
    const v1::Command& command =
        (HasProgram(spec.command()) ? spec : defaults).command();
    if (!spec.has_task() && HasProgram(command))
      job_class.program = ProgramOf(command);
    const std::string& own = spec.command().encrypted_env();
    job_class.key =
        KeyOf(own.empty() ? defaults.command().encrypted_env() : own);
  }
  if (!spec.labels().empty() && spec.labels().contains(kProbeLabel)) {
    job_class.is_probe_task = true;
    job_class.resources = {spec.labels().at(kProbeLabel)};
  }
  SortDistinct(job_class.resources);
  return job_class;
}

}  // namespace drover
