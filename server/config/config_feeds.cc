#include "server/config/config_feeds.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/base/status_macros.h"
#include "server/worker/builtin_handlers.h"

namespace drover::config {
namespace {

namespace fs = std::filesystem;
using feeds::ItemAction;
using feeds::Subfolders;

template <typename Value>
absl::StatusOr<Value> ChoiceOf(Node node,
                               const std::map<std::string, Value>& choices) {
  const auto chosen = choices.find(node.value_or(std::string()));
  if (chosen != choices.end()) return chosen->second;
  const auto quote = [](std::string* out, const auto& choice) {
    absl::StrAppend(out, "\"", choice.first, "\"");
  };
  return Invalid("must be one of " + absl::StrJoin(choices, ", ", quote));
}

absl::StatusOr<ItemAction> ItemActionOf(Node node) {
  return ChoiceOf<ItemAction>(node, {{"keep", ItemAction::kKeep},
                                     {"move", ItemAction::kMove},
                                     {"delete", ItemAction::kDelete}});
}

absl::StatusOr<Subfolders> SubfoldersOf(Node node) {
  return ChoiceOf<Subfolders>(node, {{"ignore", Subfolders::kIgnore},
                                     {"recurse", Subfolders::kRecurse},
                                     {"items", Subfolders::kItems}});
}

absl::StatusOr<std::vector<std::string>> GlobsOf(Node node) {
  std::vector<std::string> globs(1);
  DROVER_RETURN_IF_ERROR(node.is_array() ? Assign(globs, TextsOf(node))
                                         : Assign(globs[0], TextOf(node)));
  if (globs.empty()) return Invalid("is empty");
  for (const std::string& glob : globs) {
    if (glob.empty()) return Invalid("is empty");
    if (glob.find('/') != glob.npos) {
      return Invalid(
          R"(matches a name, so it cannot have a /; see "subfolders")");
    }
    if (glob.find('}', glob.find(',', glob.find('{'))) != glob.npos) {
      return Invalid(R"(has no {a,b}; give a list, as in ["*.tif", "*.pdf"])");
    }
  }
  return globs;
}

absl::StatusOr<fs::path> FolderPathOf(Node node, const fs::path& base) {
  DROVER_ASSIGN_OR_RETURN(auto text, TextOf(node, Option::Type::kPath));
  if (text.empty()) return Invalid("is empty");
  // Adding a slash and taking the parent leaves no trailing slash.
  return (base / text / "").lexically_normal().parent_path();
}

absl::StatusOr<std::string> KnownTaskOf(Node node, const Catalog* catalog) {
  DROVER_ASSIGN_OR_RETURN(std::string task, NameOf(node));
  if (catalog->tasks.contains(task) || worker::BuiltinHandlers().contains(task))
    return task;
  return Invalid(task + " is not under [tasks]");
}

absl::StatusOr<feeds::CronSchedule> ScheduleOf(Node node) {
  DROVER_ASSIGN_OR_RETURN(const std::string text, TextOf(node));
  return feeds::CronSchedule::Parse(text);
}

absl::StatusOr<NamedZone> ZoneOf(Node node) {
  DROVER_ASSIGN_OR_RETURN(const std::string name, NameOf(node));
  if (absl::TimeZone rules; absl::LoadTimeZone(name, &rules))
    return NamedZone{rules};
  return Invalid(
      R"(must be a zone that this machine's tzdata has, such as "UTC" or )"
      R"("Europe/Berlin")");
}

absl::Status WithLineOfKey(Node table, const char* key,
                           const absl::Status& status) {
  return WithLine(table.as_table()->at(key).source(), key, status);
}

Arity ArityOf(const std::string& task, const Settings& settings) {
  const TaskRules* rules = settings.catalog.FindTask(task);
  return rules == nullptr ? Arity() : rules->arity;
}

// Decides whether the task gets only the item's path, or the output folder too.
absl::Status ChooseArguments(const Settings& settings,
                             feeds::FolderOptions& options) {
  const Arity arity = ArityOf(options.task, settings);
  const bool is_handler = !settings.templates.contains(options.task);
  const bool gets_output =
      !options.output.empty() && (is_handler || arity.required == 2);
  options.arguments = gets_output ? 2 : 1;
  if (arity.Check(options.arguments).ok()) return absl::OkStatus();
  return Invalid(options.task +
                 " must take the item as {1}, and may take only the folder's "
                 "output, if that is set, as {2}");
}

absl::Status ReadFolder(const fs::path& base, Settings& settings,
                        const std::string& name, Node table) {
  auto& folders = settings.feeds.folders;
  if (folders.size() == feeds::kMaxFolders) {
    return Invalid(absl::StrCat("is past the limit of ", feeds::kMaxFolders,
                                " watched folders"));
  }
  feeds::FolderOptions options;
  std::optional<ItemAction> on_success;
  std::optional<ItemAction> on_failure;
  DROVER_RETURN_IF_ERROR(ReadTable(
      table, {{"path", Into(options.path, FolderPathOf, base)},
              {"glob", Into(options.globs, GlobsOf)},
              {"exclude", Into(options.excludes, GlobsOf)},
              {"ignore_case", Into(options.ignore_case, SwitchOf)},
              {"subfolders", Into(options.subfolders, SubfoldersOf)},
              {"task", Into(options.task, KnownTaskOf, &settings.catalog)},
              {"output", Into(options.output, FolderPathOf, base)},
              {"on_success", Into(on_success, ItemActionOf)},
              {"on_failure", Into(on_failure, ItemActionOf)},
              {"done", Into(options.done, FolderPathOf, base)},
              {"failed", Into(options.failed, FolderPathOf, base)},
              {"settle_after", Into(options.settle_after, PositiveDurationOf)},
              {"rescan_after", Into(options.rescan_after, PositiveDurationOf)},
              {"stall_after", Into(options.stall_after, PositiveDurationOf)}}));
  if (options.path.empty()) return Invalid("needs a path");
  if (options.task.empty()) return Invalid("needs a task");

  options.on_success = on_success.value_or(
      options.done.empty() ? ItemAction::kKeep : ItemAction::kMove);
  options.on_failure = on_failure.value_or(
      options.failed.empty() ? ItemAction::kKeep : ItemAction::kMove);
  if (options.done.empty()) options.done = options.path / "done";
  if (options.failed.empty()) options.failed = options.path / "failed";
  for (const auto& [key, path] : {std::pair("output", options.output),
                                  {"done", options.done},
                                  {"failed", options.failed}}) {
    if (path != options.path) continue;
    return WithLineOfKey(
        table, key, Invalid("must be another folder than the watched one"));
  }
  DROVER_RETURN_IF_ERROR(
      WithLineOfKey(table, "task", ChooseArguments(settings, options)));
  folders[name] = std::move(options);
  return absl::OkStatus();
}

absl::Status ReadCron(Settings& settings, const std::string& name, Node table) {
  auto& crons = settings.feeds.crons;
  if (crons.size() == feeds::kMaxCrons) {
    return Invalid(absl::StrCat("is past the limit of ", feeds::kMaxCrons,
                                " cron schedules"));
  }
  if (settings.feeds.folders.contains(name)) {
    return Invalid("is the name of a watched folder too");
  }
  feeds::CronOptions options;
  DROVER_RETURN_IF_ERROR(ReadTable(
      table, {{"schedule", Into(options.schedule, ScheduleOf)},
              {"time_zone", Into(options.zone, ZoneOf)},
              {"task", Into(options.task, KnownTaskOf, &settings.catalog)},
              {"args", Into(options.args, TextsOf)},
              {"catch_up", Into(options.catch_up, SwitchOf)}}));
  if (options.schedule.text().empty()) return Invalid("needs a schedule");
  if (options.task.empty()) return Invalid("needs a task");
  if (!table.as_table()->contains("time_zone")) {
    DROVER_RETURN_IF_ERROR(
        Prefixed("needs a time_zone, as ", Assign(options.zone, LocalZone())));
  }
  const absl::Status fits =
      ArityOf(options.task, settings).Check(options.args.size());
  DROVER_RETURN_IF_ERROR(WithLineOfKey(table,
                                       options.args.empty() ? "task" : "args",
                                       Prefixed("does not fit: ", fits)));
  crons[name] = std::move(options);
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadFeeds(const toml::table& root, const fs::path& folder,
                       Settings& settings) {
  const auto read_each = [&root](const char* key, const auto& read) {
    if (!root.contains(key)) return absl::OkStatus();
    return WithLineOfKey(root, key, EachNamed(read)(root.at(key)));
  };
  DROVER_RETURN_IF_ERROR(read_each(
      "folders", std::bind_front(ReadFolder, folder, std::ref(settings))));
  return read_each("cron", std::bind_front(ReadCron, std::ref(settings)));
}

}  // namespace drover::config
