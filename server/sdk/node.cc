#include <utility>

#include "absl/strings/str_cat.h"
#include "drover/worker.h"
#include "server/config_file.h"
#include "server/daemon.h"
#include "server/model/propagate.h"

namespace drover {
namespace {

absl::StatusOr<Settings> SettingsOf(Role role, const NodeOptions& options) {
  Settings settings(role);
  settings.catalog.allow_commands = false;
  if (!options.config.empty())
    DROVER_RETURN_IF_ERROR(ReadConfigFile(options.config, settings));
  settings.slots = options.slots.value_or(settings.slots);
  if (!options.name.empty()) settings.fixed.name = options.name;
  for (const auto& [key, value] : options.labels) {
    if (const absl::Status added = AddLabel(key, value, settings); !added.ok())
      return absl::InvalidArgumentError(
          absl::StrCat("a label ", added.message()));
  }
  return settings;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Node>> Node::StartWorker(
    const std::vector<std::string>& masters, NodeOptions options,
    const Credentials& credentials) {
  DROVER_ASSIGN_OR_RETURN(Settings settings,
                          SettingsOf(Role::kWorker, options));
  for (const std::string& master : masters) {
    if (const absl::Status added = AddMaster(master, settings); !added.ok())
      return absl::InvalidArgumentError(
          absl::StrCat("a master ", added.message()));
  }
  if (credentials != Credentials()) settings.fixed.credentials = credentials;
  return Start(settings, std::move(options));
}

absl::StatusOr<std::unique_ptr<Node>> Node::StartServer(
    const std::filesystem::path& data_dir, NodeOptions options) {
  if (data_dir.empty())
    return absl::InvalidArgumentError("a server needs a data folder");
  DROVER_ASSIGN_OR_RETURN(Settings settings,
                          SettingsOf(Role::kMaster, options));
  settings.fixed.data_dir = data_dir;
  return Start(settings, std::move(options));
}

absl::StatusOr<std::unique_ptr<Node>> Node::Start(const Settings& settings,
                                                  NodeOptions options) {
  DROVER_RETURN_IF_ERROR(CheckConsistent(settings));
  std::unique_ptr<Node> node(new Node);
  const auto drained = std::make_shared<std::promise<void>>();
  node->drained_ = drained->get_future();
  DROVER_ASSIGN_OR_RETURN(node->daemon_,
                          Daemon::Start(settings, std::move(options.handlers),
                                        [drained] { drained->set_value(); }));
  if (settings.fixed.role == Role::kMaster)
    node->address_ = "unix:" + node->daemon_->socket().native();
  return node;
}

Node::Node() = default;

Node::~Node() {
  daemon_.reset();
  FlushLog();
}

void Node::Drain() { daemon_->Drain(); }

}  // namespace drover
