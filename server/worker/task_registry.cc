#include "server/worker/task_registry.h"

#include <array>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/base/caller.h"
#include "client/base/limits.h"
#include "client/base/quantities.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/model/validation.h"
#include "server/worker/allotment.h"
#include "server/worker/usage.h"

namespace drover::worker {
namespace {

constexpr size_t kMaxActivityBytes = 200;

using Environment = std::map<std::string_view, std::string_view>;
using ShareVariables = std::vector<std::pair<std::string_view, std::string>>;
using Words = google::protobuf::RepeatedPtrField<std::string>;

// Fields that may hold bytes other than UTF-8 have a `raw_` twin, which wins.
template <typename Field>
const Field& RawOrText(const Field& raw, const Field& text) {
  return raw.empty() ? text : raw;
}

process::ProcessSettings SettingsOf(const v1::Command& command) {
  // ProcessLimit kinds are numbered as Linux numbers its resources, plus one.
  static_assert(v1::ProcessLimit::CPU == RLIMIT_CPU + 1 &&
                v1::ProcessLimit::NOFILE == RLIMIT_NOFILE + 1 &&
                v1::ProcessLimit::RTTIME == RLIMIT_RTTIME + 1);
  process::ProcessSettings settings;
  if (command.has_umask()) settings.umask = command.umask();
  if (command.has_nice()) settings.nice = command.nice();
  for (const v1::ProcessLimit& limit : command.limits()) {
    const auto resource = static_cast<size_t>(limit.kind() - 1);
    if (resource >= settings.limits.size()) continue;
    settings.limits.at(resource) = {
        limit.has_soft() ? limit.soft() : RLIM_INFINITY,
        limit.has_hard() ? limit.hard() : RLIM_INFINITY};
  }
  return settings;
}

// Returns the variables that hold common libraries to what the job has asked
// for. On a worker with GPUs, a job with a size sees only its own, even if that
// is none.
ShareVariables ShareOf(const v1::Assignment& assignment,
                       std::span<const std::string> gpus,
                       bool worker_has_gpus) {
  ShareVariables share;
  if (assignment.size().millicpus() > 0) {
    share.emplace_back("OMP_NUM_THREADS",
                       absl::StrCat(SlotsFor(SizeOf(assignment).millicpus)));
  }
  if (assignment.has_size() && (worker_has_gpus || !gpus.empty()))
    share.emplace_back("CUDA_VISIBLE_DEVICES", absl::StrJoin(gpus, ","));
  return share;
}

absl::Status Apply(const v1::Command& from, const ShareVariables& share,
                   process::Command& command, Environment& env) {
  const Words& argv = RawOrText(from.raw_argv(), from.argv());
  command.argv.assign(argv.begin(), argv.end());
  command.cwd = RawOrText(from.raw_cwd(), from.cwd());
  command.prefer_bash = from.prefer_bash();
  command.stdout_file = RawOrText(from.raw_stdout_file(), from.stdout_file());
  command.stderr_file = RawOrText(from.raw_stderr_file(), from.stderr_file());
  command.settings = SettingsOf(from);
  command.stdin_bytes = from.stdin();
  if (from.replace_env()) env.clear();
  for (const auto& [name, value] : from.env()) env[name] = value;
  // An `env` that replaces the base is a copy of a shell's, and was not chosen
  // for this job.
  if (from.replace_env()) {
    for (const auto& [name, value] : share) env[name] = value;
  }
  for (const std::string_view entry : from.raw_env()) {
    const size_t equals = entry.find('=');
    if (equals == std::string::npos) {
      return absl::InvalidArgumentError("a raw_env entry is not NAME=VALUE");
    }
    env[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  return absl::OkStatus();
}

absl::Status Apply(const TaskTemplate& from, const v1::Task& task,
                   process::Command& command, Environment& env) {
  absl::StatusOr<std::vector<std::string>> argv = from.Expand(ArgsOf(task));
  if (!argv.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("task ", task.name(), ": ", argv.status().message()));
  }
  command.argv = *std::move(argv);
  command.cwd = from.cwd;
  command.stdin_bytes = task.payload();
  for (const auto& [name, value] : from.env) env[name] = value;
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string> ArgsOf(const v1::Task& task) {
  const Words& args = RawOrText(task.raw_args(), task.args());
  return {args.begin(), args.end()};
}

std::string DescribeWork(const v1::Assignment& assignment) {
  const v1::Command& command = assignment.command();
  const v1::Task& task = assignment.task();
  std::string line = task.name();
  for (const std::string& word :
       assignment.has_task() ? RawOrText(task.raw_args(), task.args())
                             : RawOrText(command.raw_argv(), command.argv())) {
    if (line.size() > kMaxActivityBytes) break;
    if (!line.empty()) line += ' ';
    // Take more than fits, so that it is Printable that makes the cut.
    line.append(word, 0, 2 * kMaxActivityBytes);
  }
  return Printable(line, kMaxActivityBytes);
}

absl::StatusOr<std::shared_ptr<const TaskRegistry>> TaskRegistry::Create(
    std::shared_ptr<const Handlers> handlers, WorkerConfig config,
    bool has_launcher) {
  for (const auto& [name, task] : config.tasks) {
    DROVER_RETURN_IF_ERROR(ValidateName("a task's name", name));
    std::string problem(task.Validate().message());
    if (handlers->contains(name)) problem = "a handler has that name";
    if (!has_launcher) problem = "this worker has no process launcher";
    if (!problem.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("task ", name, ": ", problem));
    }
  }
  for (const auto& [key, value] : config.labels) {
    DROVER_RETURN_IF_ERROR(ValidateName("a label's key", key));
    if (Printable(value, kMaxLabelValueBytes) != value) {
      return absl::InvalidArgumentError(
          absl::StrCat("label ", key, ": a value must be at most ",
                       kMaxLabelValueBytes, " bytes of printable UTF-8"));
    }
  }
  if (config.memory_bytes < 0 || config.memory_bytes > kMaxMemoryBytes)
    return absl::InvalidArgumentError("memory must be from 0 to 1 PiB");
  if (std::ssize(config.gpus) > kMaxGpus ||
      std::set(config.gpus.begin(), config.gpus.end()).size() <
          config.gpus.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "gpus must be at most ", kMaxGpus, ", and none may be named twice"));
  }
  config.allow_commands = config.allow_commands && has_launcher;
  return std::shared_ptr<const TaskRegistry>(
      new TaskRegistry(std::move(handlers), std::move(config)));
}

TaskRegistry::TaskRegistry(std::shared_ptr<const Handlers> handlers,
                           WorkerConfig config)
    : handlers_(std::move(handlers)), config_(std::move(config)) {
  for (const auto& [name, handler] : *handlers_) offer_.add_tasks(name);
  for (const auto& [name, task] : config_.tasks) offer_.add_tasks(name);
  offer_.set_runs_commands(config_.allow_commands);
  offer_.set_has_watchdog(true);
  offer_.set_manages_streams(true);
  offer_.set_runs_beyond_slots(true);
  offer_.set_memory_bytes(config_.memory_bytes);
  offer_.set_gpus(static_cast<int32_t>(config_.gpus.size()));
  offer_.mutable_labels()->insert(config_.labels.begin(), config_.labels.end());
  const auto can_confine = [this](const std::string& task) {
    return config_.rights.ConfinementFor(task) != process::Confinement::kNone;
  };
  if (can_confine("")) return;
  offer_.set_refuses_confined(true);
  for (const std::string& task : offer_.tasks()) {
    if (handlers_->contains(task) || can_confine(task))
      offer_.add_handlers(task);
  }
}

bool TaskRegistry::Offers(const v1::Assignment& assignment) const {
  if (assignment.has_command()) return config_.allow_commands;
  const std::string& name = assignment.task().name();
  return handlers_->contains(name) || config_.tasks.contains(name);
}

const Handler* TaskRegistry::FindHandler(
    const v1::Assignment& assignment) const {
  const auto found = handlers_->find(assignment.task().name());
  return found == handlers_->end() ? nullptr : &found->second;
}

absl::StatusOr<process::Command> TaskRegistry::CommandFor(
    const v1::Assignment& assignment, const Whereabouts& where) const {
  const v1::Task& task = assignment.task();
  if (!Offers(assignment)) {
    return absl::FailedPreconditionError(
        assignment.has_command()
            ? "this worker does not run commands (allow_commands)"
            : absl::StrCat("this worker has no task \"", task.name(), "\""));
  }
  process::Command command;
  Environment env(config_.base_env.begin(), config_.base_env.end());
  const ShareVariables share =
      ShareOf(assignment, where.gpus, !config_.gpus.empty());
  for (const auto& [name, value] : share) env[name] = value;
  DROVER_ASSIGN_OR_RETURN(command.rights, config_.rights.For(assignment));
  command.wants_scratch_folder = true;
  // A task's own variables are the operator's choice, and win over the user's.
  if (assignment.has_command())
    DROVER_RETURN_IF_ERROR(Apply(assignment.command(), share, command, env));
  if (const process::Account* user = config_.rights.UserFor(task.name())) {
    env["HOME"] = user->home;
    env["USER"] = env["LOGNAME"] = user->name;
  }
  if (!assignment.has_command()) {
    DROVER_RETURN_IF_ERROR(
        Apply(config_.tasks.at(task.name()), task, command, env));
  }
  command.merge_stderr = assignment.attachment().merge_stderr();
  const std::array<std::pair<std::string_view, std::string>, 5> own = {
      {{"DROVER_JOB_ID", absl::StrCat(assignment.job_id())},
       {"DROVER_ATTEMPT", absl::StrCat(assignment.attempt())},
       {"DROVER_SLOT", absl::StrCat(where.slot)},
       {"DROVER_CPUS",
        assignment.has_size() ? FormatCpus(SizeOf(assignment).millicpus) : "1"},
       {kCallerVariable,
        absl::StrCat(std::string(where.instance), ":", assignment.job_id(), ":",
                     assignment.ticket())}}};
  for (const auto& [name, value] : own) env[name] = value;
  env["DROVER_JOB_SERVER"] = where.server_address;
  // A GPU that has a number has it in CUDA's default order.
  if (!where.gpus.empty() && assignment.command().replace_env())
    env.erase("CUDA_DEVICE_ORDER");
  command.env.reserve(env.size());
  for (const auto& [name, value] : env) {
    std::string& entry = command.env.emplace_back();
    entry.reserve(name.size() + 1 + value.size());
    entry.append(name).append("=").append(value);
  }
  return command;
}

}  // namespace drover::worker
