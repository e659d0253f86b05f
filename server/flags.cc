#include "server/flags.h"

#include <CLI/CLI.hpp>

#include "absl/strings/str_cat.h"
#include "server/config_file.h"
#include "server/model/propagate.h"

namespace drover {

absl::StatusOr<Settings> Flags::LoadSettings() const {
  Settings settings;
  if (!config.empty()) DROVER_RETURN_IF_ERROR(ReadConfigFile(config, settings));
  for (const auto& [option, text] : values) {
    if (const absl::Status set = option->set(text, settings); !set.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(option->flag(), " ", set.message()));
    }
  }
  DROVER_RETURN_IF_ERROR(CheckConsistent(settings));
  return settings;
}

std::variant<Flags, int> ParseFlags(int argc, char** argv) {
  Flags flags;
  CLI::App app(
      "Drover's server: runs jobs on a watched pool, and says which one hangs "
      "and why.",
      "droverd");
  app.footer(
      "With no flags it listens on a private socket, where `drover` finds it.\n"
      "SIGHUP reloads the configuration. SIGTERM and SIGINT drain and exit.");
  app.set_version_flag("--version", "droverd " DROVER_VERSION);
  std::string config;
  app.add_option("--config", config,
                 "A TOML file of settings, tasks, queues and resources")
      ->type_name("FILE");
  app.add_flag("--check", flags.check, "Validate the configuration and exit");
  for (const Option& option : Options()) {
    const auto keep = [&flags, &option](const std::string& text) {
      flags.values.emplace_back(&option, text);
    };
    if (option.type == Option::Type::kSwitch) {
      app.add_flag_callback(
          option.flag(), [keep] { keep("true"); }, option.help);
    } else {
      app.add_option_function<std::string>(option.flag(), keep, option.help)
          ->type_name(option.placeholder)
          ->take_last();
    }
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitMisuse;
  }
  flags.config = config;
  return flags;
}

}  // namespace drover
