#include "server/model/validation.h"

#include <algorithm>
#include <bitset>
#include <sstream>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "google/protobuf/util/time_util.h"
#include "server/model/size.h"
#include "server/model/spec.h"

namespace drover {
namespace {

using Strings = google::protobuf::RepeatedPtrField<std::string>;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  return absl::InvalidArgumentError(message.str());
}

absl::Status WithPathPrefix(const std::string& path,
                            const absl::Status& error) {
  return {error.code(), absl::StrCat(path, error.message())};
}

bool HasNul(std::string_view text) {
  return text.find('\0') != std::string_view::npos;
}

absl::Status ValidateWords(std::string_view field, const Strings& words) {
  for (int i = 0; i < words.size(); ++i) {
    if (HasNul(words[i])) return Invalid(field, "[", i, "] has a NUL byte");
  }
  return absl::OkStatus();
}

// Checks a path that is given as text in `field`, or as bytes in raw_`field`.
absl::Status ValidatePath(std::string_view field, const std::string& text,
                          const std::string& raw) {
  if (!text.empty() && !raw.empty())
    return Invalid("command.", field, " and raw_", field,
                   " are both set; use one");
  if (HasNul(text) || HasNul(raw))
    return Invalid("command.", field, " has a NUL byte");
  return absl::OkStatus();
}

absl::Status ValidateProcessSettings(const v1::Command& command) {
  if (command.umask() > 0777)
    return Invalid("command.umask is over 511, which is 777 in octal");
  if (command.nice() < -20 || command.nice() > 19)
    return Invalid("command.nice must be from -20 to 19");
  std::bitset<v1::ProcessLimit::Kind_ARRAYSIZE> seen;
  for (int i = 0; i < command.limits_size(); ++i) {
    const v1::ProcessLimit& limit = command.limits(i);
    if (limit.kind() == v1::ProcessLimit::KIND_UNSPECIFIED ||
        !v1::ProcessLimit::Kind_IsValid(limit.kind())) {
      return Invalid("command.limits[", i, "] has no kind");
    }
    if (seen.test(limit.kind()))
      return Invalid("command.limits[", i, "] has the kind of an earlier one");
    seen.set(limit.kind());
    if (limit.has_hard() && (!limit.has_soft() || limit.soft() > limit.hard()))
      return Invalid("command.limits[", i, "].soft is over its hard limit");
  }
  return absl::OkStatus();
}

absl::Status ValidateAttachment(const v1::Attachment& attachment) {
  constexpr std::string_view kSocketPrefix = "drover-input-";
  constexpr size_t kMaxSocketBytes = 100;
  const std::string& socket = attachment.input_socket();
  if (!socket.empty() &&
      (!socket.starts_with(kSocketPrefix) || socket.size() > kMaxSocketBytes)) {
    return Invalid("attachment.input_socket must begin with ", kSocketPrefix,
                   " and have ", kMaxSocketBytes, " bytes at most");
  }
  if (attachment.max_running() < 0)
    return Invalid("attachment.max_running must not be negative");
  return ValidateAttachmentName("attachment.name", attachment.name());
}

absl::Status ValidateCommand(const v1::Command& command) {
  if (!command.argv().empty() && !command.raw_argv().empty())
    return Invalid("command.argv and raw_argv are both set; use one");
  if (!command.encrypted_env().empty())
    return Invalid("command.encrypted_env is the store's own; use env");
  if (!command.stdin().empty() && !command.stdin_text().empty())
    return Invalid("command.stdin and stdin_text are both set; use one");
  DROVER_RETURN_IF_ERROR(ValidatePath("cwd", command.cwd(), command.raw_cwd()));
  DROVER_RETURN_IF_ERROR(ValidatePath("stdout_file", command.stdout_file(),
                                      command.raw_stdout_file()));
  DROVER_RETURN_IF_ERROR(ValidatePath("stderr_file", command.stderr_file(),
                                      command.raw_stderr_file()));
  DROVER_RETURN_IF_ERROR(ValidateProcessSettings(command));
  DROVER_RETURN_IF_ERROR(ValidateWords("command.argv", command.argv()));
  DROVER_RETURN_IF_ERROR(ValidateWords("command.raw_argv", command.raw_argv()));
  DROVER_RETURN_IF_ERROR(ValidateWords("command.raw_env", command.raw_env()));
  const Strings& argv =
      command.argv().empty() ? command.raw_argv() : command.argv();
  if (!argv.empty() && argv[0].empty())
    return Invalid("command.argv[0], the program, is empty");
  for (const auto& [name, value] : command.env()) {
    if (name.empty() || name.find('=') != std::string::npos || HasNul(name)) {
      return Invalid("command.env has the name \"", Printable(name, 64),
                     "\"; a name must not be empty or have = or a NUL byte");
    }
    if (HasNul(value))
      return Invalid("command.env[\"", Printable(name, 64),
                     "\"] has a NUL byte");
  }
  for (int i = 0; i < command.raw_env_size(); ++i) {
    const size_t equals = command.raw_env(i).find('=');
    if (equals == 0 || equals == std::string::npos)
      return Invalid("command.raw_env[", i, "] is not NAME=VALUE");
  }
  return absl::OkStatus();
}

absl::Status ValidateTask(const v1::Task& task) {
  if (!task.name().empty())
    DROVER_RETURN_IF_ERROR(ValidateName("task.name", task.name()));
  if (!task.args().empty() && !task.raw_args().empty())
    return Invalid("task.args and raw_args are both set; use one");
  if (!task.payload().empty() && !task.payload_text().empty())
    return Invalid("task.payload and payload_text are both set; use one");
  DROVER_RETURN_IF_ERROR(ValidateWords("task.args", task.args()));
  return ValidateWords("task.raw_args", task.raw_args());
}

absl::Status ValidateTimes(const v1::JobSpec& spec) {
  if (spec.has_stuck_after() && spec.has_stuck_when_overdue())
    return Invalid("stuck_after and stuck_when_overdue are both set; use one");
  DROVER_RETURN_IF_ERROR(ValidateDuration("stuck_after", spec.stuck_after()));
  DROVER_RETURN_IF_ERROR(ValidateDuration("stall_after", spec.stall_after()));
  DROVER_RETURN_IF_ERROR(ValidateDuration("timeout", spec.timeout()));
  DROVER_RETURN_IF_ERROR(
      ValidateDuration("retry_backoff", spec.retry_backoff()));
  DROVER_RETURN_IF_ERROR(ValidateDuration("delay", spec.delay()));
  DROVER_RETURN_IF_ERROR(ValidateDuration("repeat_after", spec.repeat_after()));
  return ValidateTime("run_at", spec.run_at());
}

absl::Status ValidateSize(const v1::JobSpec& spec) {
  // Both comparisons are false for NaN.
  const bool cpus_in_range = spec.cpus() >= kMinCpus && spec.cpus() <= kMaxCpus;
  if (spec.has_cpus() && !cpus_in_range)
    return Invalid("cpus is ", spec.cpus(), "; it must be from 0.01 to 4,096");
  if (spec.memory_bytes() < 0 || spec.memory_bytes() > kMaxMemoryBytes) {
    return Invalid("memory_bytes is ", spec.memory_bytes(),
                   "; it must be from 0 to 1 PiB");
  }
  if (spec.gpus() < 0 || spec.gpus() > kMaxGpus)
    return Invalid("gpus is ", spec.gpus(), "; it must be from 0 to 1,024");
  return absl::OkStatus();
}

// Checks each field of a job, or of the defaults, on its own.
absl::Status ValidateFields(const v1::JobSpec& spec, Submitter submitter) {
  if (spec.has_command())
    DROVER_RETURN_IF_ERROR(ValidateCommand(spec.command()));
  if (spec.has_task()) DROVER_RETURN_IF_ERROR(ValidateTask(spec.task()));
  DROVER_RETURN_IF_ERROR(ValidateTimes(spec));
  DROVER_RETURN_IF_ERROR(ValidateSize(spec));
  if (!spec.queue().empty())
    DROVER_RETURN_IF_ERROR(ValidateName("queue", spec.queue()));
  if (!spec.on_stuck_task().empty())
    DROVER_RETURN_IF_ERROR(ValidateName("on_stuck_task", spec.on_stuck_task()));
  if (spec.unique_key().size() > kMaxUniqueKeyBytes)
    return Invalid("unique_key is longer than ", kMaxUniqueKeyBytes, " bytes");
  if (spec.resources_size() > kMaxResourcesPerJob) {
    return Invalid("resources has ", spec.resources_size(),
                   " entries; the limit is ", kMaxResourcesPerJob);
  }
  for (int i = 0; i < spec.resources_size(); ++i) {
    DROVER_RETURN_IF_ERROR(
        ValidateName(absl::StrCat("resources[", i, "]"), spec.resources(i)));
  }
  DROVER_RETURN_IF_ERROR(ValidateLabels("labels", spec.labels()));
  DROVER_RETURN_IF_ERROR(ValidateLabels("worker_labels", spec.worker_labels()));
  size_t worker_labels_bytes = 0;
  for (const auto& [key, value] : spec.worker_labels())
    worker_labels_bytes += key.size() + value.size();
  if (worker_labels_bytes > kMaxWorkerLabelsBytes) {
    return Invalid("worker_labels come to ", worker_labels_bytes,
                   " bytes; the limit is ", kMaxWorkerLabelsBytes);
  }
  for (const auto& [key, value] : spec.labels()) {
    if (submitter != Submitter::kServer &&
        key.starts_with(kReservedLabelPrefix)) {
      return Invalid("labels has the key \"", key,
                     "\"; those that begin with \"", kReservedLabelPrefix,
                     "\" are the server's");
    }
  }
  if (!v1::JobSpec::StuckAction_IsValid(spec.on_stuck())) {
    return Invalid("on_stuck is ", spec.on_stuck(),
                   "; it must be DETACH or KILL");
  }
  if (spec.keep_output_bytes() < 0 ||
      spec.keep_output_bytes() > kMaxKeptOutputBytes) {
    return Invalid("keep_output_bytes must be from 0 to 1 TiB");
  }
  if (spec.has_attachment())
    DROVER_RETURN_IF_ERROR(ValidateAttachment(spec.attachment()));
  if (spec.max_attempts() < 0 || spec.max_attempts() > kMaxAttempts) {
    return Invalid("max_attempts is ", spec.max_attempts(),
                   "; it must be from 1 to ", kMaxAttempts);
  }
  return absl::OkStatus();
}

int WordCount(const v1::JobSpec& spec, v1::JobSpec::WorkCase work) {
  return work == v1::JobSpec::kCommand
             ? spec.command().argv_size() + spec.command().raw_argv_size()
             : spec.task().args_size() + spec.task().raw_args_size();
}

// Checks that an `on_stuck_task` can run with its two arguments, the job's id
// and the diagnosis. A mistake would otherwise be found only at a hang.
absl::Status ValidateOnStuckTask(const std::string& task,
                                 const Catalog& catalog) {
  if (task.empty()) return absl::OkStatus();
  const TaskRules* rules = catalog.FindTask(task);
  if (rules != nullptr && rules->arity.required <= 2) return absl::OkStatus();
  return Invalid(".on_stuck_task is \"", task, "\", which ",
                 rules == nullptr
                     ? "is not under [tasks] in the server's configuration"
                     : "takes more than the 2 arguments that it would get");
}

// Checks a job and its defaults together. The caller puts "jobs[N]" in front of
// the message.
absl::Status ValidateWithDefaults(const v1::JobSpec& spec,
                                  const v1::JobSpec& defaults,
                                  const Catalog& catalog) {
  const v1::JobSpec::WorkCase work = WorkOf(spec, defaults);
  if (work == v1::JobSpec::WORK_NOT_SET)
    return Invalid(" has no work: set its command or its task");
  if (spec.has_attachment())
    return Invalid(".attachment is set; it belongs in the batch's defaults");
  const int words =
      WordCount(WordCount(spec, work) > 0 ? spec : defaults, work);
  if (work == v1::JobSpec::kCommand) {
    if (words == 0) return Invalid(".command.argv is empty");
    if (!catalog.allow_commands) {
      return absl::PermissionDeniedError(
          ".command is refused: this server runs only named tasks "
          "(allow_commands = false)");
    }
  } else if (TaskNameOf(spec, defaults).empty()) {
    return Invalid(".task.name is empty");
  } else if (const TaskRules* task =
                 catalog.FindTask(TaskNameOf(spec, defaults))) {
    if (const absl::Status fits = task->arity.Check(words); !fits.ok())
      return WithPathPrefix(".task.args: ", fits);
  }
  DROVER_RETURN_IF_ERROR(ValidateOnStuckTask(
      (spec.has_on_stuck_task() ? spec : defaults).on_stuck_task(), catalog));
  if ((spec.has_at_most_once() ? spec : defaults).at_most_once()) {
    if ((spec.max_attempts() != 0 ? spec : defaults).max_attempts() > 1) {
      return Invalid(
          ".max_attempts is more than 1, and the job is at_most_once");
    }
    if (FromProto((spec.has_repeat_after() ? spec : defaults).repeat_after()) >
        Duration(0)) {
      return Invalid(".repeat_after is set, and the job is at_most_once");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateScheduleHead(const v1::ScheduleRequest& head,
                                  Submitter submitter) {
  if (head.request_id().size() > kMaxRequestIdBytes)
    return Invalid("request_id is longer than ", kMaxRequestIdBytes, " bytes");
  if (!head.defaults().depends_on_index().empty()) {
    return Invalid(
        "defaults.depends_on_index is set, which would make a job depend on "
        "itself");
  }
  const absl::Status valid = ValidateFields(head.defaults(), submitter);
  return valid.ok() ? valid : WithPathPrefix("defaults.", valid);
}

absl::Status ValidateJob(int index, const v1::JobSpec& spec,
                         const v1::JobSpec& defaults, const Catalog& catalog,
                         Submitter submitter) {
  if (const absl::Status valid = ValidateFields(spec, submitter); !valid.ok())
    return WithPathPrefix(absl::StrCat("jobs[", index, "]."), valid);
  const absl::Status valid = ValidateWithDefaults(spec, defaults, catalog);
  return valid.ok() ? valid
                    : WithPathPrefix(absl::StrCat("jobs[", index, "]"), valid);
}

absl::Status ValidateDuration(std::string_view field,
                              const google::protobuf::Duration& duration) {
  if (duration.seconds() < 0 || duration.nanos() < 0)
    return Invalid(field, " is negative");
  if (duration.nanos() >= std::nano::den)
    return Invalid(field, ".nanos is a second or more");
  if (std::chrono::seconds(duration.seconds()) > kMaxDuration)
    return Invalid(field, " is more than 100 years");
  return absl::OkStatus();
}

absl::Status ValidateTime(std::string_view field,
                          const google::protobuf::Timestamp& time) {
  using google::protobuf::util::TimeUtil;
  if (time.seconds() < 0 || time.seconds() > TimeUtil::kTimestampMaxSeconds ||
      time.nanos() < 0 || time.nanos() >= std::nano::den)
    return Invalid(field, " is not a time from 1970 to 9999");
  return absl::OkStatus();
}

absl::Status ValidateName(std::string_view field, std::string_view name) {
  if (name.empty()) return Invalid(field, " is empty");
  if (name.size() > kMaxNameBytes)
    return Invalid(field, " is longer than ", kMaxNameBytes, " bytes");
  if (!std::ranges::all_of(name, absl::ascii_isprint) &&
      Printable(name) != name) {
    return Invalid(field, " has a control character: \"", Printable(name),
                   "\"");
  }
  return absl::OkStatus();
}

absl::Status ValidateAttachmentName(std::string_view field,
                                    std::string_view name) {
  if (name.size() >= 16 && name.size() <= 128 &&
      std::ranges::all_of(name, absl::ascii_isalnum)) {
    return absl::OkStatus();
  }
  return Invalid(field, " must be 16 to 128 letters and digits");
}

absl::Status ValidateLabels(
    std::string_view field,
    const google::protobuf::Map<std::string, std::string>& labels) {
  if (labels.size() > kMaxLabels) {
    return Invalid(field, " has ", labels.size(), " entries; the limit is ",
                   kMaxLabels);
  }
  for (const auto& [key, value] : labels) {
    if (const absl::Status valid = ValidateName(": a key", key); !valid.ok())
      return WithPathPrefix(std::string(field), valid);
    if (value.size() > kMaxLabelValueBytes) {
      return Invalid(field, "[\"", key, "\"] is longer than ",
                     kMaxLabelValueBytes, " bytes");
    }
  }
  return absl::OkStatus();
}

absl::Status ValidateFilter(const v1::JobFilter& filter) {
  for (int i = 0; i < filter.states_size(); ++i) {
    if (!v1::Job::State_IsValid(filter.states(i)) ||
        filter.states(i) == v1::Job::STATE_UNSPECIFIED) {
      return Invalid("filter.states[", i, "] is not a state");
    }
  }
  return ValidateLabels("filter.labels", filter.labels());
}

absl::StatusOr<std::vector<JobId>> DistinctIds(
    const google::protobuf::RepeatedField<int64_t>& ids) {
  if (ids.size() > kMaxIdsPerCall) {
    return Invalid("job_ids has ", ids.size(), " entries; the limit is ",
                   kMaxIdsPerCall, " a call");
  }
  std::vector<JobId> distinct(ids.begin(), ids.end());
  SortDistinct(distinct);
  return distinct;
}

absl::Status UnknownJob(JobId id) {
  return absl::NotFoundError(absl::StrCat("there is no job ", id.value()));
}

}  // namespace drover
