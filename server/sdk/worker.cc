#include "drover/worker.h"

#include <future>
#include <utility>

#include "client/base/status_macros.h"
#include "server/config/config_file.h"
#include "server/daemon/daemon.h"
#include "server/daemon/program.h"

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
    DROVER_RETURN_IF_ERROR(
        config::Prefixed("a label ", AddLabel(key, value, settings)));
  }
  return settings;
}

}  // namespace

int Main(int argc, char** argv, Handlers handlers) {
  return RunProgram(argc, argv, std::move(handlers));
}

// Node's members, which are kept out of the public header.
struct Node::Running {
  static absl::StatusOr<std::unique_ptr<Node>> Start(const Settings& settings,
                                                     NodeOptions options) {
    DROVER_RETURN_IF_ERROR(CheckConsistent(settings));
    auto running = std::make_unique<Running>();
    const auto promise = std::make_shared<std::promise<void>>();
    running->drained = promise->get_future();
    DROVER_ASSIGN_OR_RETURN(running->daemon,
                            Daemon::Start(settings, std::move(options.handlers),
                                          [promise] { promise->set_value(); }));
    if (settings.fixed.role == Role::kMaster)
      running->address = "unix:" + running->daemon->socket().native();
    return std::unique_ptr<Node>(new Node(std::move(running)));
  }

  std::shared_future<void> drained;
  std::unique_ptr<Daemon> daemon;
  std::string address;
};

absl::StatusOr<std::unique_ptr<Node>> Node::StartWorker(
    const std::vector<std::string>& masters, NodeOptions options,
    const Credentials& credentials) {
  DROVER_ASSIGN_OR_RETURN(Settings settings,
                          SettingsOf(Role::kWorker, options));
  for (const std::string& master : masters) {
    DROVER_RETURN_IF_ERROR(
        config::Prefixed("a master ", AddMaster(master, settings)));
  }
  if (credentials != Credentials()) settings.fixed.credentials = credentials;
  return Running::Start(settings, std::move(options));
}

absl::StatusOr<std::unique_ptr<Node>> Node::StartServer(
    const std::filesystem::path& data_dir, NodeOptions options) {
  if (data_dir.empty())
    return absl::InvalidArgumentError("a server needs a data folder");
  DROVER_ASSIGN_OR_RETURN(Settings settings,
                          SettingsOf(Role::kMaster, options));
  settings.fixed.data_dir = data_dir;
  return Running::Start(settings, std::move(options));
}

Node::Node(std::unique_ptr<Running> running) : running_(std::move(running)) {}

Node::~Node() {
  running_.reset();
  FlushLog();
}

const std::string& Node::address() const { return running_->address; }

void Node::Drain() { running_->daemon->Drain(); }

void Node::AwaitDrain() const { running_->drained.wait(); }

}  // namespace drover
