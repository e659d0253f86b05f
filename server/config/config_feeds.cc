#include "server/config/config_feeds.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/worker/builtin_handlers.h"

namespace drover::config {
namespace {

namespace fs = std::filesystem;
using feeds::ItemAction;
using feeds::Subfolders;

template <typename Field, typename Value>
Reader ChoiceInto(Field& field, std::map<std::string, Value> choices) {
  return [&field, choices = std::move(choices)](Node node) {
    const auto chosen = choices.find(node.value_or(std::string()));
    if (chosen != choices.end()) {
      field = chosen->second;
      return absl::OkStatus();
    }
    const auto quote = [](std::string* out, const auto& choice) {
      absl::StrAppend(out, "\"", choice.first, "\"");
    };
    return Invalid("must be one of " + absl::StrJoin(choices, ", ", quote));
  };
}

Reader ItemActionInto(std::optional<ItemAction>& field) {
  return ChoiceInto(field, std::map<std::string, ItemAction>{
                               {"keep", ItemAction::kKeep},
                               {"move", ItemAction::kMove},
                               {"delete", ItemAction::kDelete}});
}

Reader GlobsInto(std::vector<std::string>& field) {
  return [&field](Node node) -> absl::Status {
    if (node.is_array()) {
      DROVER_ASSIGN_OR_RETURN(field, ListOf(node, /*are_names=*/false));
    } else {
      field.resize(1);
      DROVER_ASSIGN_OR_RETURN(field[0], TextOf(node, Option::Type::kText));
    }
    if (field.empty()) return Invalid("is empty");
    for (const std::string& glob : field) {
      if (glob.empty()) return Invalid("is empty");
      if (glob.find('/') != glob.npos) {
        return Invalid(
            R"(matches a name, so it cannot have a /; see "subfolders")");
      }
      if (glob.find('}', glob.find(',', glob.find('{'))) != glob.npos) {
        return Invalid(
            R"(has no {a,b}; give a list, as in ["*.tif", "*.pdf"])");
      }
    }
    return absl::OkStatus();
  };
}

class FeedReader {
 public:
  FeedReader(fs::path folder, Settings& settings)
      : folder_(std::move(folder)), settings_(settings) {}

  absl::Status ReadFolder(const std::string& name, Node table) {
    auto& folders = settings_.feeds.folders;
    if (folders.size() == feeds::kMaxFolders) {
      return Invalid(absl::StrCat("is past the limit of ", feeds::kMaxFolders,
                                  " watched folders"));
    }
    feeds::FolderOptions options;
    std::optional<ItemAction> on_success;
    std::optional<ItemAction> on_failure;
    DROVER_RETURN_IF_ERROR(ReadTable(
        table, {{"path", PathInto(options.path)},
                {"glob", GlobsInto(options.globs)},
                {"exclude", GlobsInto(options.excludes)},
                {"ignore_case", SwitchInto(options.ignore_case)},
                {"subfolders", ChoiceInto(options.subfolders,
                                          std::map<std::string, Subfolders>{
                                              {"ignore", Subfolders::kIgnore},
                                              {"recurse", Subfolders::kRecurse},
                                              {"items", Subfolders::kItems}})},
                {"task", TaskInto(options.task)},
                {"output", PathInto(options.output)},
                {"on_success", ItemActionInto(on_success)},
                {"on_failure", ItemActionInto(on_failure)},
                {"done", PathInto(options.done)},
                {"failed", PathInto(options.failed)},
                {"settle_after", PositiveDurationInto(options.settle_after)},
                {"rescan_after", PositiveDurationInto(options.rescan_after)},
                {"stall_after", PositiveDurationInto(options.stall_after)}}));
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
        WithLineOfKey(table, "task", ChooseArguments(options)));
    folders[name] = std::move(options);
    return absl::OkStatus();
  }

  absl::Status ReadCron(const std::string& name, Node table) {
    auto& crons = settings_.feeds.crons;
    if (crons.size() == feeds::kMaxCrons) {
      return Invalid(absl::StrCat("is past the limit of ", feeds::kMaxCrons,
                                  " cron schedules"));
    }
    if (settings_.feeds.folders.contains(name)) {
      return Invalid("is the name of a watched folder too");
    }
    feeds::CronOptions options;
    const auto read_schedule = [&](Node node) -> absl::Status {
      DROVER_ASSIGN_OR_RETURN(const std::string text,
                              TextOf(node, Option::Type::kText));
      DROVER_ASSIGN_OR_RETURN(options.schedule,
                              feeds::CronSchedule::Parse(text));
      return absl::OkStatus();
    };
    const auto read_zone = [&](Node node) -> absl::Status {
      DROVER_ASSIGN_OR_RETURN(const std::string zone, NameOf(node));
      if (absl::TimeZone rules; absl::LoadTimeZone(zone, &rules)) {
        options.zone = {rules};
        return absl::OkStatus();
      }
      return Invalid(
          R"(must be a zone that this machine's tzdata has, such as "UTC" or )"
          R"("Europe/Berlin")");
    };
    const auto read_args = [&](Node node) -> absl::Status {
      DROVER_ASSIGN_OR_RETURN(options.args, ListOf(node, /*are_names=*/false));
      return absl::OkStatus();
    };
    DROVER_RETURN_IF_ERROR(
        ReadTable(table, {{"schedule", read_schedule},
                          {"time_zone", read_zone},
                          {"task", TaskInto(options.task)},
                          {"args", read_args},
                          {"catch_up", SwitchInto(options.catch_up)}}));
    if (options.schedule.text().empty()) return Invalid("needs a schedule");
    if (options.task.empty()) return Invalid("needs a task");
    if (!table.as_table()->contains("time_zone")) {
      const absl::StatusOr<NamedZone>& local = LocalZone();
      if (!local.ok()) {
        return Invalid(
            absl::StrCat("needs a time_zone, as ", local.status().message()));
      }
      options.zone = *local;
    }
    const absl::Status fits = ArityOf(options.task).Check(options.args.size());
    if (!fits.ok()) {
      return WithLineOfKey(
          table, options.args.empty() ? "task" : "args",
          Invalid(absl::StrCat("does not fit: ", fits.message())));
    }
    crons[name] = std::move(options);
    return absl::OkStatus();
  }

 private:
  static absl::Status WithLineOfKey(Node table, const char* key,
                                    const absl::Status& status) {
    return WithLine(table.as_table()->at(key).source(), key, status);
  }

  Reader PathInto(fs::path& field) const {
    return [this, &field](Node node) -> absl::Status {
      DROVER_ASSIGN_OR_RETURN(const std::string text,
                              TextOf(node, Option::Type::kPath));
      if (text.empty()) return Invalid("is empty");
      field = (folder_ / text / "").lexically_normal().parent_path();
      return absl::OkStatus();
    };
  }

  Reader TaskInto(std::string& field) const {
    return [this, &field](Node node) -> absl::Status {
      DROVER_ASSIGN_OR_RETURN(field, NameOf(node));
      if (settings_.catalog.FindTask(field) != nullptr ||
          worker::BuiltinHandlers().contains(field)) {
        return absl::OkStatus();
      }
      return Invalid(field + " is not under [tasks]");
    };
  }

  Arity ArityOf(const std::string& task) const {
    const TaskRules* rules = settings_.catalog.FindTask(task);
    return rules == nullptr ? Arity() : rules->arity;
  }

  // Decides whether the task gets only the item's path, or the output folder
  // too.
  absl::Status ChooseArguments(feeds::FolderOptions& options) const {
    const Arity arity = ArityOf(options.task);
    const bool is_handler = !settings_.templates.contains(options.task);
    const bool gets_output =
        !options.output.empty() && (is_handler || arity.required == 2);
    options.arguments = gets_output ? 2 : 1;
    if (arity.Check(options.arguments).ok()) return absl::OkStatus();
    return Invalid(options.task +
                   " must take the item as {1}, and may take only the folder's "
                   "output, if that is set, as {2}");
  }

  const fs::path folder_;
  Settings& settings_;
};

}  // namespace

absl::Status ReadFeeds(const toml::table& root, const fs::path& folder,
                       Settings& settings) {
  FeedReader reader(folder, settings);
  for (const auto& [key, read] : {std::pair("folders", &FeedReader::ReadFolder),
                                  {"cron", &FeedReader::ReadCron}}) {
    const toml::node* tables = root.get(key);
    if (tables == nullptr) continue;
    DROVER_RETURN_IF_ERROR(
        WithLine(tables->source(), key,
                 EachNamed(std::bind_front(read, &reader))(*tables)));
  }
  return absl::OkStatus();
}

}  // namespace drover::config
