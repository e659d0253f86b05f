// Turns your program into a Drover worker or a whole server, whose tasks are
// your C++ handlers. Link drover::worker into the executable, not into a shared
// library, because Drover runs the executable again to launch commands.
//
//   int main(int argc, char** argv) {
//     return drover::Main(argc, argv, {{"size", [](drover::JobContext& job) {
//       return std::to_string(std::filesystem::file_size(job.args().at(0)));
//     }}});
//   }
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "drover/credentials.h"
#include "drover/handler.h"

namespace drover {

// Runs the program as droverd, with the same flags, configuration file and
// signals, and returns the exit status. `PROGRAM` is then a server, and
// `PROGRAM worker --master ADDR` is a worker. If there are handlers, clients'
// commands are refused unless the file says `allow_commands = true`. Call this
// before starting any thread.
int Main(int argc, char** argv, Handlers handlers);

struct NodeOptions {
  Handlers handlers;
  // An optional configuration file in droverd's format. The fields below
  // override it. Clients' commands are refused unless it sets `allow_commands`.
  std::filesystem::path config;
  // How many jobs run at once. The default is the number of CPUs available.
  std::optional<int> slots;
  // The worker's name. The default is the host name.
  std::string name;
  std::map<std::string, std::string> labels;
};

// A worker or a server embedded in a program that also does other work. A Node
// handles no signals, logs to standard error, and raises the process's limit on
// open files. Thread-safe.
class Node {
 public:
  // Starts a worker. Each master is "unix:PATH" or "HOST:PORT", and need not be
  // running yet.
  static absl::StatusOr<std::unique_ptr<Node>> StartWorker(
      const std::vector<std::string>& masters, NodeOptions options,
      const Credentials& credentials = {});

  // Starts a master and its built-in worker, with the store in `data_dir`. The
  // umask changes during the call, so other threads must not create files then.
  static absl::StatusOr<std::unique_ptr<Node>> StartServer(
      const std::filesystem::path& data_dir, NodeOptions options);

  // Unless Drain was called first, running jobs are interrupted as in a crash.
  ~Node();

  // The server's address, for drover::client and the CLI. Empty for a worker.
  const std::string& address() const;

  // Drains as droverd does on SIGTERM, and blocks until the drain has ended.
  void Drain();
  // Blocks until a drain has ended, whether Drain or `drover drain` began it.
  void AwaitDrain() const;

 private:
  struct Running;

  explicit Node(std::unique_ptr<Running> running);

  std::unique_ptr<Running> running_;
};

}  // namespace drover
