#include "server/model/job_class.h"

#include <algorithm>

#include "server/model/spec.h"

namespace drover {
namespace {

void Overlay(const v1::JobSpec& spec, Profile& profile) {
  if (!spec.queue().empty()) profile.queue = spec.queue();
  if (spec.has_priority()) profile.priority = spec.priority();
  if (spec.has_at_most_once()) profile.at_most_once = spec.at_most_once();
  if (spec.has_repeat_after())
    profile.repeat_after = FromProto(spec.repeat_after());
  profile.resources.insert(profile.resources.end(), spec.resources().begin(),
                           spec.resources().end());
  if (!spec.worker_labels().empty()) {
    for (const auto& [key, value] : spec.worker_labels())
      profile.worker_labels[key] = value;
  }

  PolicyChoices& choices = profile.choices;
  if (spec.has_stuck_after())
    choices.stuck_after = FromProto(spec.stuck_after());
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
}

bool WritesToFile(const v1::Command& command) {
  return !command.stdout_file().empty() || !command.raw_stdout_file().empty() ||
         !command.stderr_file().empty() || !command.raw_stderr_file().empty();
}

}  // namespace

void Policy::Override(const PolicyChoices& choices) {
  stuck_after = choices.stuck_after.value_or(stuck_after);
  stall_after = choices.stall_after.value_or(stall_after);
  timeout = choices.timeout.value_or(timeout);
  on_stuck = choices.on_stuck.value_or(on_stuck);
  on_stuck_task = choices.on_stuck_task.value_or(on_stuck_task);
  max_attempts = choices.max_attempts.value_or(max_attempts);
  retry_backoff = choices.retry_backoff.value_or(retry_backoff);
  keep_output_bytes = choices.keep_output_bytes.value_or(keep_output_bytes);
}

size_t Profile::Bytes() const {
  constexpr size_t kEntryBytes = 96;
  size_t bytes = sizeof(Profile) + queue.size() + task.size() +
                 attachment.size() +
                 (choices.on_stuck_task ? choices.on_stuck_task->size() : 0);
  for (const std::string& name : resources) bytes += kEntryBytes + name.size();
  for (const auto& [key, value] : worker_labels)
    bytes += kEntryBytes + key.size() + value.size();
  return bytes;
}

Profile ProfileOf(const v1::JobSpec& spec, const v1::JobSpec& defaults) {
  Profile profile{.queue = kDefaultQueue, .task = TaskNameOf(spec, defaults)};
  Overlay(defaults, profile);
  Overlay(spec, profile);
  if (defaults.has_attachment()) {
    const v1::Attachment& attachment = defaults.attachment();
    profile.attachment = attachment.name();
    profile.client_reads_output = attachment.reads_output();
    profile.client_has_input =
        attachment.sends_input() || !attachment.input_socket().empty();
    profile.needs_managed_streams = attachment.sends_input();
  }
  if (profile.task.empty() &&
      (WritesToFile(spec.command()) || WritesToFile(defaults.command()))) {
    profile.needs_managed_streams = true;
  }
  if (profile.task.empty()) {
    const std::string& own = spec.command().encrypted_env();
    profile.key = KeyOf(own.empty() ? defaults.command().encrypted_env() : own);
  }
  if (!spec.labels().empty() && spec.labels().contains(kProbeLabel)) {
    profile.probe = true;
    profile.resources = {spec.labels().at(kProbeLabel)};
  }
  std::ranges::sort(profile.resources);
  profile.resources.erase(std::ranges::unique(profile.resources).begin(),
                          profile.resources.end());
  return profile;
}

}  // namespace drover
