#include "server/config/flags.h"

#include <CLI/CLI.hpp>

#include "absl/strings/str_cat.h"
#include "client/base/home.h"
#include "client/base/status_macros.h"
#include "server/config/config_file.h"

namespace drover {
namespace {

bool IsStoreOption(const Option& option) {
  const std::string_view key = option.key;
  return key == "data_dir" || key == "store" || key == "store_password_file" ||
         key == "encryption_key_file";
}

// Makes `path` absolute without touching the disk. `folder` contains no
// symbolic links, so a leading ".." is its parent even if it no longer exists.
// An empty path stays empty.
std::filesystem::path ResolveFrom(std::filesystem::path folder,
                                  const std::filesystem::path& path) {
  if (folder.empty() || path.empty() || path.is_absolute()) return path;
  auto part = path.begin();
  for (; part != path.end() && (*part == ".." || *part == "."); ++part) {
    if (*part == "..") folder = folder.parent_path();
  }
  for (; part != path.end(); ++part) folder /= *part;
  return folder;
}

absl::Status ApplyFlag(const Option& option, std::string text,
                       const std::filesystem::path& start_folder,
                       Settings& settings) {
  if (option.type == Option::Type::kPath) {
    DROVER_ASSIGN_OR_RETURN(text, ParsePath(text));
    text = ResolveFrom(start_folder, text);
  }
  return option.Apply(text, settings);
}

}  // namespace

absl::StatusOr<Settings> Flags::LoadSettings() const {
  Settings settings(role);
  settings.catalog.allow_commands = allow_commands;
  if (!config.empty()) DROVER_RETURN_IF_ERROR(ReadConfigFile(config, settings));
  for (const auto& [option, text] : values) {
    DROVER_RETURN_IF_ERROR(
        config::Prefixed(option->flag() + " ",
                         ApplyFlag(*option, text, start_folder, settings)));
  }
  DROVER_RETURN_IF_ERROR(CheckConsistent(settings));
  return settings;
}

std::variant<Flags, int> ParseFlags(int argc, char** argv) {
  Flags flags;
  const std::string program = std::filesystem::path(argv[0]).filename();
  const std::string_view first = argc > 1 ? argv[1] : "";
  if (first == "worker") flags.role = Role::kWorker;
  flags.copy = first == "copy";
  CLI::App app(
      "Drover's server: runs jobs on a watched pool, and says which one hangs "
      "and why.",
      program);
  if (flags.role == Role::kWorker || flags.copy) {
    app.name(program + " " + argv[1]);
    app.description(
        flags.copy
            ? "Copies the stopped SQLite store in --data-dir to the empty "
              "PostgreSQL --store."
            : "A Drover worker: runs its masters' jobs on a watched pool.");
    --argc;
    ++argv;
  } else {
    app.footer(absl::StrCat(
        "With no flags it listens on a private socket, where `drover` finds "
        "it.\n"
        "SIGHUP reloads the configuration. SIGTERM and SIGINT drain and exit.\n"
        "SIGUSR2 starts the program on disk anew, under running jobs.\n\n  ",
        program, " worker --help    run jobs for other servers\n  ", program,
        " copy --help      move a store to PostgreSQL"));
  }
  app.set_version_flag("--version", "droverd " DROVER_VERSION);
  std::string config;
  app.add_option("--config", config,
                 "A TOML file of settings, tasks, queues and resources")
      ->type_name("FILE");
  app.add_flag("--check", flags.check, "Validate the configuration and exit");
  for (const Option* option : OptionsFor(flags.role)) {
    if (flags.copy && !IsStoreOption(*option)) continue;
    const auto keep = [&flags, option](const std::string& text) {
      flags.values.emplace_back(option, text);
    };
    if (option->type == Option::Type::kSwitch) {
      app.add_flag_callback(
          option->flag(), [keep] { keep("true"); }, option->help);
    } else {
      app.add_option_function<std::string>(option->flag(), keep, option->help)
          ->type_name(option->placeholder)
          ->trigger_on_parse();
    }
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitMisuse;
  }
  std::error_code removed;
  flags.start_folder = std::filesystem::current_path(removed);
  flags.config = ResolveFrom(flags.start_folder, ExpandHome(config));
  return flags;
}

}  // namespace drover
