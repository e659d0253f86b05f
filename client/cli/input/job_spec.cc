#include "client/cli/input/job_spec.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/base/home.h"
#include "client/base/quantities.h"
#include "client/base/status_macros.h"
#include "client/base/time.h"
#include "client/cli/input/values.h"
#include "client/cli/output/text.h"

namespace drover::cli {
namespace {

using Variables = std::map<std::string, std::string>;

// If a name occurs twice, the first entry wins, as it does for getenv.
Variables ToVariables(const std::vector<std::string>& entries) {
  Variables variables;
  for (const std::string& entry : entries) {
    const size_t equals = entry.find('=');
    if (equals == 0 || equals == entry.npos) continue;
    variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return variables;
}

// Protobuf strings must be UTF-8, so here and elsewhere in this file any other
// text goes in the field's `raw_` counterpart.
void AddVariables(const Variables& variables, v1::Command& command) {
  for (const auto& [name, value] : variables) {
    if (IsUtf8(name) && IsUtf8(value)) {
      (*command.mutable_env())[name] = value;
    } else {
      command.add_raw_env(absl::StrCat(name, "=", value));
    }
  }
}

void SetCwd(const std::string& cwd, v1::Command& command) {
  command.clear_cwd();
  command.clear_raw_cwd();
  *(IsUtf8(cwd) ? command.mutable_cwd() : command.mutable_raw_cwd()) = cwd;
}

absl::Status ParseCommandFlags(const JobFlags& flags,
                               const ShellContext& caller, v1::JobSpec& spec) {
  if (flags.task) {
    if (flags.shell || flags.cwd || flags.clean_env || !flags.env.empty()) {
      return absl::InvalidArgumentError(
          "--shell, --cwd, --env and --clean-env are for commands, not --task");
    }
    if (flags.stdout_file || flags.stderr_file) {
      return absl::InvalidArgumentError(
          "--stdout and --stderr are for commands, not --task; use "
          "--keep-output, or redirect the output of `drover run`");
    }
    return CheckUtf8("--task", *flags.task);
  }
  const Variables own = ToVariables(caller.environment);
  Variables variables;
  for (const std::string& entry : flags.env) {
    const size_t equals = entry.find('=');
    if (equals == 0 || entry.empty()) {
      return absl::InvalidArgumentError("--env takes NAME or NAME=VALUE");
    }
    if (equals != entry.npos) {
      variables[entry.substr(0, equals)] = entry.substr(equals + 1);
    } else if (own.contains(entry)) {
      variables[entry] = own.at(entry);
    } else {
      return absl::InvalidArgumentError("--env: " + entry + " is not set");
    }
  }
  if (!variables.empty()) AddVariables(variables, *spec.mutable_command());
  if (flags.cwd) {
    if (flags.cwd->empty()) return absl::InvalidArgumentError("--cwd is empty");
    SetCwd(*flags.cwd, *spec.mutable_command());
  }
  if (flags.stdout_file == "" || flags.stderr_file == "")
    return absl::InvalidArgumentError(
        "--stdout and --stderr take a file's name");
  if (flags.stdout_file || flags.stderr_file)
    SetOutputFiles(flags.stdout_file, flags.stderr_file,
                   *spec.mutable_command());
  return absl::OkStatus();
}

absl::Status ParseTimeFlags(const JobFlags& flags, v1::JobSpec& spec) {
  absl::Status status;
  const auto set = [&](const char* flag, const std::optional<std::string>& text,
                       auto field) {
    if (!text) return;
    const auto duration = ParseDuration(flag, *text);
    status.Update(duration.status());
    if (duration.ok()) *(spec.*field)() = ToProto(*duration);
  };
  using Spec = v1::JobSpec;
  if (flags.stuck_after == "auto") {
    spec.set_stuck_when_overdue(true);
  } else {
    set("--stuck-after", flags.stuck_after, &Spec::mutable_stuck_after);
  }
  set("--stall-after", flags.stall_after, &Spec::mutable_stall_after);
  set("--timeout", flags.timeout, &Spec::mutable_timeout);
  set("--retry-backoff", flags.retry_backoff, &Spec::mutable_retry_backoff);
  set("--delay", flags.delay, &Spec::mutable_delay);
  set("--repeat-after", flags.repeat_after, &Spec::mutable_repeat_after);
  if (!flags.run_at || !status.ok()) return status;

  if (flags.delay) {
    return absl::InvalidArgumentError("give --delay or --run-at, not both");
  }
  DROVER_ASSIGN_OR_RETURN(const auto time,
                          ParseTime("--run-at", *flags.run_at, LocalZone()));
  *spec.mutable_run_at() = ToProto(FromMicros(absl::ToUnixMicros(time)));
  return status;
}

absl::Status ParseSizeFlags(const JobFlags& flags, v1::JobSpec& spec) {
  if (flags.cpus) {
    DROVER_ASSIGN_OR_RETURN(const double cpus,
                            ParseCpus("--cpus", *flags.cpus));
    spec.set_cpus(cpus);
  }
  if (flags.memory) {
    DROVER_ASSIGN_OR_RETURN(const int64_t bytes,
                            ParseMemory("--memory", *flags.memory));
    spec.set_memory_bytes(bytes);
  }
  if (flags.gpus) spec.set_gpus(*flags.gpus);
  return absl::OkStatus();
}

absl::Status ParseOnStuck(const std::vector<std::string>& actions,
                          v1::JobSpec& spec) {
  for (const std::string& action : actions) {
    v1::JobSpec::StuckAction named = v1::JobSpec::STUCK_ACTION_UNSPECIFIED;
    if (v1::JobSpec::StuckAction_Parse(absl::AsciiStrToUpper(action), &named)) {
      if (spec.on_stuck() != v1::JobSpec::STUCK_ACTION_UNSPECIFIED &&
          spec.on_stuck() != named) {
        return absl::InvalidArgumentError(
            "--on-stuck takes detach or kill, not both");
      }
      spec.set_on_stuck(named);
    } else if (spec.has_on_stuck_task() && spec.on_stuck_task() != action) {
      return absl::InvalidArgumentError("--on-stuck takes one task at most");
    } else {
      spec.set_on_stuck_task(action);
    }
  }
  return CheckUtf8("--on-stuck", spec.on_stuck_task());
}

// Each value of --after is a list of ids, so that --after "$(drover map
// --detach ...)" works.
absl::Status ParseAfter(const std::vector<std::string>& lists,
                        v1::JobSpec& spec) {
  for (const std::string& list : lists) {
    const std::vector<std::string> texts =
        absl::StrSplit(list, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty());
    // An empty value may come from a `drover submit` that failed. The job must
    // not run without its dependency.
    if (texts.empty()) return absl::InvalidArgumentError("--after is empty");
    for (const std::string& text : texts) {
      const auto id = ParseId(text);
      if (!id.ok()) {
        return absl::InvalidArgumentError(
            absl::StrCat("--after: ", id.status().message()));
      }
      spec.add_depends_on(*id);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::JobSpec> ParseJobFlags(const JobFlags& flags,
                                          const ShellContext& caller) {
  v1::JobSpec spec;
  absl::Status status = ParseCommandFlags(flags, caller, spec);
  status.Update(ParseTimeFlags(flags, spec));
  status.Update(ParseSizeFlags(flags, spec));
  status.Update(ParseOnStuck(flags.on_stuck, spec));
  status.Update(ParseLabels("--label", flags.labels, *spec.mutable_labels()));
  status.Update(ParseLabels("--worker-label", flags.worker_labels,
                            *spec.mutable_worker_labels()));
  status.Update(CheckUtf8("--queue", flags.queue));
  spec.set_queue(flags.queue);
  for (const std::string& resource : flags.resources) {
    status.Update(CheckUtf8("--resource", resource));
    spec.add_resources(resource);
  }
  status.Update(ParseAfter(flags.after, spec));
  if (flags.unique_key) {
    if (flags.unique_key->empty())
      status.Update(absl::InvalidArgumentError("--unique-key is empty"));
    status.Update(CheckUtf8("--unique-key", *flags.unique_key));
    spec.set_unique_key(*flags.unique_key);
  }
  if (flags.keep_output) {
    const absl::StatusOr<int64_t> bytes = ParseSize(*flags.keep_output);
    if (!bytes.ok()) {
      status.Update(absl::InvalidArgumentError(
          absl::StrCat("--keep-output ", bytes.status().message())));
    }
    spec.set_keep_output_bytes(bytes.value_or(0));
  }
  if (flags.priority) spec.set_priority(*flags.priority);
  if (flags.max_attempts) spec.set_max_attempts(*flags.max_attempts);
  if (flags.at_most_once) spec.set_at_most_once(true);
  DROVER_RETURN_IF_ERROR(status);
  return spec;
}

absl::Status InheritFromCaller(const JobFlags& flags,
                               const ShellContext& caller,
                               v1::JobSpec& defaults) {
  if (flags.task) return absl::OkStatus();
  if (caller.cwd.empty() && !ExpandHome(flags.cwd.value_or("")).is_absolute()) {
    return absl::InvalidArgumentError(
        "the current folder no longer exists; name another with --cwd");
  }
  v1::Command& command = *defaults.mutable_command();
  if (!flags.cwd) SetCwd(caller.cwd, command);
  ResolveCwd(caller, command);
  command.MergeFrom(caller.settings);
  if (flags.clean_env) return absl::OkStatus();

  Variables variables = ToVariables(caller.environment);
  variables.erase("DROVER_TOKEN");
  if (flags.cwd) variables.erase("PWD");
  for (const std::string& entry : flags.env) {
    variables.erase(entry.substr(0, entry.find('=')));
  }
  PinShareVariables(command);
  AddVariables(variables, command);
  command.set_replace_env(true);
  return absl::OkStatus();
}

void PinShareVariables(v1::Command& command) {
  for (const std::string name : {"OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES"}) {
    const auto variable = command.env().find(name);
    if (variable == command.env().end()) continue;
    command.add_raw_env(absl::StrCat(name, "=", variable->second));
    command.mutable_env()->erase(name);
  }
}

void ResolveCwd(const ShellContext& caller, v1::Command& command) {
  // Nothing needs resolving if no folder is set. If both fields are set, the
  // server will reject the command.
  if (command.cwd().empty() == command.raw_cwd().empty()) return;
  SetCwd(std::filesystem::path(caller.cwd) /
             ExpandHome(command.cwd() + command.raw_cwd()),
         command);
}

absl::Status CheckRemoteCwd(const v1::Command& command) {
  if (!command.cwd().starts_with('~') && !command.raw_cwd().starts_with('~')) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "the working folder begins with ~, but over TCP the worker's home is not "
      "known; give the whole path");
}

absl::Status CheckWords(const JobFlags& flags,
                        const std::vector<std::string>& words) {
  if (!flags.task && words.empty()) {
    return absl::InvalidArgumentError(
        "nothing to run: give a command after --, or --task NAME");
  }
  for (const std::string& word : words)
    DROVER_RETURN_IF_ERROR(RejectInheritedDescriptor(word));
  for (const auto& path : {flags.cwd, flags.stdout_file, flags.stderr_file})
    DROVER_RETURN_IF_ERROR(RejectInheritedDescriptor(path.value_or("")));
  for (const std::string& entry : flags.env)
    DROVER_RETURN_IF_ERROR(RejectInheritedDescriptor(entry));
  return absl::OkStatus();
}

void SetOutputFiles(const std::optional<std::string>& stdout_file,
                    const std::optional<std::string>& stderr_file,
                    v1::Command& command) {
  if (stdout_file) {
    *(IsUtf8(*stdout_file) ? command.mutable_stdout_file()
                           : command.mutable_raw_stdout_file()) = *stdout_file;
  }
  if (stderr_file) {
    *(IsUtf8(*stderr_file) ? command.mutable_stderr_file()
                           : command.mutable_raw_stderr_file()) = *stderr_file;
  }
}

std::vector<std::string> ShellCommand(std::string script) {
  return {"/bin/sh", "-c", std::move(script)};
}

v1::JobSpec MakeJob(const JobFlags& flags, std::vector<std::string> words) {
  const bool utf8 = std::ranges::all_of(words, IsUtf8);
  v1::JobSpec job;
  google::protobuf::RepeatedPtrField<std::string>* field = nullptr;
  if (flags.task) {
    v1::Task& task = *job.mutable_task();
    task.set_name(*flags.task);
    field = utf8 ? task.mutable_args() : task.mutable_raw_args();
  } else {
    v1::Command& command = *job.mutable_command();
    if (flags.shell) command.set_prefer_bash(true);
    field = utf8 ? command.mutable_argv() : command.mutable_raw_argv();
  }
  for (std::string& word : words) field->Add(std::move(word));
  return job;
}

void SetInput(std::string bytes, v1::JobSpec& job) {
  *(job.has_task() ? job.mutable_task()->mutable_payload()
                   : job.mutable_command()->mutable_stdin()) = std::move(bytes);
}

absl::Status AttributeToLine(const absl::Status& error,
                             std::span<const int64_t> lines, const char* unit) {
  const std::string message(error.message());
  const std::string opening = "jobs[";
  const size_t open = message.find(opening);
  const size_t close = message.find(']', open);
  if (close == message.npos) return error;
  const size_t digits = open + opening.size();
  size_t index = 0;
  if (!absl::SimpleAtoi(message.substr(digits, close - digits), &index) ||
      index >= lines.size()) {
    return error;
  }
  // "jobs[3].queue is..." is about a field, and "jobs[3] is..." about the whole
  // job.
  const std::string rest = message.substr(close + 1);
  return {
      error.code(),
      absl::StrCat(unit, " ", lines[index], ": ", message.substr(0, open),
                   rest.starts_with('.') ? rest.substr(1) : "the job" + rest)};
}

}  // namespace drover::cli
