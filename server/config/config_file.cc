#include "server/config/config_file.h"

#include <cerrno>
#include <fstream>
#include <functional>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/home.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "server/config/config_feeds.h"
#include "server/config/config_values.h"
#include "server/model/size.h"
#include "server/model/validation.h"
#include "server/worker/builtin_handlers.h"

namespace drover {
namespace config {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLimit = std::numeric_limits<int32_t>::max();

absl::StatusOr<int64_t> KeptOutputOf(Node node) {
  DROVER_ASSIGN_OR_RETURN(const int64_t bytes, SizeOf(node));
  if (bytes <= kMaxKeptOutputBytes) return bytes;
  return Invalid("must be 1TiB at most");
}

absl::StatusOr<int64_t> MillicpusOf(Node node) {
  DROVER_ASSIGN_OR_RETURN(const auto text,
                          TextOf(node, Option::Type::kQuantity));
  DROVER_ASSIGN_OR_RETURN(const double cpus, ParseCpus(text));
  return ToMillicpus(cpus);
}

absl::StatusOr<int64_t> MemoryOf(Node node) {
  DROVER_ASSIGN_OR_RETURN(const auto text,
                          TextOf(node, Option::Type::kQuantity));
  return ParseMemorySetting(text);
}

absl::StatusOr<int> GpusOf(Node node) {
  DROVER_ASSIGN_OR_RETURN(const auto text,
                          TextOf(node, Option::Type::kInteger));
  return ParseCount(text, 0, kMaxGpus);
}

absl::StatusOr<std::vector<std::string>> ResourcesOf(Node node) {
  DROVER_ASSIGN_OR_RETURN(auto names, NamesOf(node));
  if (names.size() <= size_t{kMaxResourcesPerJob}) return names;
  return Invalid(
      absl::StrCat("may have ", kMaxResourcesPerJob, " entries at most"));
}

// Returns the absolute folder of `file`, or a relative one if the working
// folder has been removed.
fs::path FolderOf(const fs::path& file) {
  std::error_code removed;
  return (fs::current_path(removed) / file).parent_path();
}

class ConfigReader {
 public:
  ConfigReader(const fs::path& file, Settings& settings)
      : file_(file), folder_(FolderOf(file)), settings_(settings) {}

  absl::Status Read(const toml::table& root) {
    settings_.config_file = folder_ / file_.filename();
    Catalog& catalog = settings_.catalog;
    Keys keys = {
        {"allow_commands", Into(catalog.allow_commands, SwitchOf)},
        {"pass_env", Into(settings_.pass_env, NamesOf)},
        {"defaults",
         [&](Node node) {
           return ReadTable(node, PolicyKeys(catalog.defaults));
         }},
        {"queues", EachNamed(std::bind_front(&ConfigReader::ReadQueue, this))},
        {"retention", std::bind_front(&ConfigReader::ReadRetention, this)},
        {"tasks", EachNamed(std::bind_front(&ConfigReader::ReadTask, this))},
        {"resources",
         EachNamed(std::bind_front(&ConfigReader::ReadResource, this))}};
    keys["labels"] =
        EachNamed([&](const std::string& key, Node node) -> absl::Status {
          DROVER_ASSIGN_OR_RETURN(const std::string value, TextOf(node));
          return AddLabel(key, value, settings_);
        });
    if (settings_.fixed.role == Role::kWorker)
      keys["masters"] = std::bind_front(&ConfigReader::ReadMasters, this);
    for (const Option* option : OptionsFor(settings_.fixed.role)) {
      if (!option->is_flag_only)
        keys[option->key] =
            std::bind_front(&ConfigReader::ReadOption, this, *option);
    }
    // Feeds refer to tasks, so ReadFeeds reads them last.
    keys["folders"] = keys["cron"] = [](Node) { return absl::OkStatus(); };
    DROVER_RETURN_IF_ERROR(ReadTable(root, keys));
    for (const TaskReference& reference : task_references_) {
      DROVER_RETURN_IF_ERROR(WithLine(
          reference.where, "the task " + reference.task, Check(reference)));
    }
    return ReadFeeds(root, folder_, settings_);
  }

 private:
  // A use of a task in `on_stuck` or `probe`, with the number of arguments that
  // the server passes. It is checked once all tasks have been read.
  struct TaskReference {
    toml::source_region where;
    std::string task;
    size_t arguments = 0;
  };

  static bool IsBuiltIn(const std::string& task) {
    return worker::BuiltinHandlers().contains(task);
  }

  absl::Status Check(const TaskReference& reference) const {
    const TaskRules* rules = settings_.catalog.FindTask(reference.task);
    if (rules == nullptr && IsBuiltIn(reference.task)) return absl::OkStatus();
    if (rules == nullptr) return Invalid("is not under [tasks]");
    if (rules->arity.required <= reference.arguments) return absl::OkStatus();
    return Invalid(absl::StrCat("takes ", rules->arity.required,
                                " arguments, and here it gets ",
                                reference.arguments));
  }

  absl::Status ReadOption(const Option& option, Node node) {
    DROVER_ASSIGN_OR_RETURN(const std::string text, TextOf(node, option.type));
    const bool is_path = option.type == Option::Type::kPath && !text.empty();
    DROVER_RETURN_IF_ERROR(
        option.Apply(is_path ? (folder_ / text).native() : text, settings_));
    settings_.locations[option.key] =
        absl::StrCat(file_.native(), ":", node.source().begin.line);
    return absl::OkStatus();
  }

  absl::Status ReadMasters(Node node) {
    DROVER_ASSIGN_OR_RETURN(const auto addresses, NamesOf(node));
    for (const std::string& address : addresses)
      DROVER_RETURN_IF_ERROR(AddMaster(address, settings_));
    return absl::OkStatus();
  }

  Keys PolicyKeys(PolicyChoices& choices) {
    return {{"stall_after", Into(choices.stall_after, DurationOf)},
            {"stuck_after",
             [&choices](Node node) -> absl::Status {
               DROVER_ASSIGN_OR_RETURN(const std::string text,
                                       TextOf(node, Option::Type::kDuration));
               return SetStuckAfter(text, choices);
             }},
            {"timeout", Into(choices.timeout, DurationOf)},
            {"retry_backoff", Into(choices.retry_backoff, DurationOf)},
            {"max_attempts", Into(choices.max_attempts, CountOf, kMaxAttempts)},
            {"keep_output", Into(choices.keep_output_bytes, KeptOutputOf)},
            {"cpus", Into(choices.millicpus, MillicpusOf)},
            {"memory", Into(choices.memory_bytes, MemoryOf)},
            {"gpus", Into(choices.gpus, GpusOf)},
            {"on_stuck", [this, &choices](Node node) {
               return ReadOnStuck(node, choices);
             }}};
  }

  absl::Status ReadOnStuck(Node node, PolicyChoices& choices) {
    std::vector<std::string> words(1);
    DROVER_RETURN_IF_ERROR(node.is_array() ? Assign(words, NamesOf(node))
                                           : Assign(words[0], NameOf(node)));
    for (const std::string& word : words) {
      const bool is_action = word == "detach" || word == "kill";
      if (is_action ? choices.on_stuck.has_value()
                    : choices.on_stuck_task.has_value()) {
        return Invalid("may have one action, detach or kill, and one task");
      }
      if (is_action) {
        choices.on_stuck =
            word == "kill" ? v1::JobSpec::KILL : v1::JobSpec::DETACH;
      } else {
        choices.on_stuck_task = word;
        task_references_.push_back({node.source(), word, /*arguments=*/2});
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadQueue(const std::string& name, Node table) {
    Catalog& catalog = settings_.catalog;
    Keys keys = PolicyKeys(catalog.queues[name]);
    keys["limit"] = [&](Node node) {
      return Assign(catalog.queue_limits[name], CountOf(node, kMaxLimit));
    };
    return ReadTable(table, keys);
  }

  absl::Status ReadRetention(Node table) {
    RetentionRules& rules = settings_.catalog.retention;
    return ReadTable(
        table, {{"keep_for", Into(rules.keep_for, DurationOf)},
                {"max_size", Into(rules.max_bytes, SizeOf)},
                {"keep_at_least", Into(rules.keep_at_least, DurationOf)}});
  }

  absl::Status ReadTask(const std::string& name, Node table) {
    if (name == "detach" || name == "kill")
      return Invalid("cannot name a task: on_stuck means an action by it");
    TaskRules& rules = settings_.catalog.tasks[name];
    TaskTemplate command;
    Keys keys = PolicyKeys(rules.choices);
    keys["command"] = [&](Node node) -> absl::Status {
      if (IsBuiltIn(name)) return Invalid("cannot replace a built-in task");
      DROVER_ASSIGN_OR_RETURN(command.command, TextsOf(node));
      if (!command.command.empty())
        command.command[0] = ExpandHome(command.command[0]);
      return Prefixed("is refused: ", command.Validate());
    };
    keys["env"] = EachNamed([&](const std::string& variable, Node node) {
      if (variable.find('=') != std::string::npos)
        return Invalid("cannot name a variable");
      return Assign(command.env[variable], TextOf(node));
    });
    keys["cwd"] = [&](Node node) -> absl::Status {
      DROVER_ASSIGN_OR_RETURN(auto cwd, TextOf(node, Option::Type::kPath));
      command.cwd = folder_ / cwd;
      return absl::OkStatus();
    };
    keys["run_as"] = Into(command.run_as, NameOf);
    keys["queue"] = Into(rules.queue, NameOf);
    keys["resources"] = Into(rules.resources, ResourcesOf);
    keys["options_in_args"] = Into(command.options_in_args, SwitchOf);
    DROVER_RETURN_IF_ERROR(ReadTable(table, keys));

    if (command.command.empty()) {
      const bool plain = command.env.empty() && command.cwd.empty() &&
                         command.run_as.empty() && !command.options_in_args;
      return plain ? absl::OkStatus()
                   : Invalid(
                         "has env, cwd, run_as or options_in_args, but no "
                         "command");
    }
    rules.arity = command.arity();
    settings_.templates[name] = std::move(command);
    return absl::OkStatus();
  }

  absl::Status ReadResource(const std::string& name, Node table) {
    ResourceRules& rules = settings_.catalog.resources[name];
    const auto read_probe = [&](Node node) -> absl::Status {
      DROVER_ASSIGN_OR_RETURN(rules.probe_task, NameOf(node));
      task_references_.push_back(
          {node.source(), rules.probe_task, /*arguments=*/1});
      return absl::OkStatus();
    };
    return ReadTable(
        table, {{"limit", Into(rules.limit, CountOf, kMaxLimit)},
                {"probe", read_probe},
                {"probe_after", Into(rules.probe_after, PositiveDurationOf)}});
  }

  const fs::path file_;
  const fs::path folder_;
  Settings& settings_;
  std::vector<TaskReference> task_references_;
};

}  // namespace
}  // namespace config

absl::Status ReadConfigFile(const std::filesystem::path& file,
                            Settings& settings) {
  using config::Invalid;
  constexpr size_t kMaxFileBytes = kMiB;
  std::ifstream in(file, std::ios::binary);
  std::string text(kMaxFileBytes + 1, '\0');
  text.resize(in.read(text.data(), std::ssize(text)).gcount());
  if (text.size() > kMaxFileBytes)
    return Invalid(file.native() + " is over the limit of 1 MiB");
  if (!in.eof())
    return absl::ErrnoToStatus(errno, "cannot read " + file.native());
  absl::Status status;
  try {
    status = config::ConfigReader(file, settings).Read(toml::parse(text));
  } catch (const toml::parse_error& error) {
    status = config::WithLine(error.source(), "",
                              Invalid(std::string(error.description())));
  }
  if (status.ok()) return status;
  return Invalid(absl::StrCat(file.native(), ":", status.message()));
}

}  // namespace drover
