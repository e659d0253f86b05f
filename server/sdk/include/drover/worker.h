// Makes a program of your own into a Drover worker, or into a whole server,
// with its C++ handlers as tasks. Link drover::worker into the executable
// itself and not into a shared library: commands are started from a copy of it.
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

// All of droverd, with its flags, its file and its signals: `PROGRAM worker
// --master ADDR` is a worker, and `PROGRAM` a server. With handlers, it runs no
// clients' commands unless its file says `allow_commands = true`. Call it
// before starting any thread. Gives the exit status.
int Main(int argc, char** argv, Handlers handlers);

struct NodeOptions {
  Handlers handlers;
  // A file as for droverd, or none. What is set below wins over it. Clients'
  // commands are run only if it says `allow_commands = true`.
  std::filesystem::path config;
  // Not set: the CPUs available.
  std::optional<int> slots;
  // Empty: the host name.
  std::string name;
  std::map<std::string, std::string> labels;
};

// A worker or a server inside a program that has other things to do. It handles
// no signals, logs to standard error, and raises the process's limit on open
// files. Thread-safe.
class Node {
 public:
  // Each master is "unix:PATH" or "HOST:PORT", and need not be up yet.
  static absl::StatusOr<std::unique_ptr<Node>> StartWorker(
      const std::vector<std::string>& masters, NodeOptions options,
      const Credentials& credentials = {});

  // A master and its pool, which keep their jobs in that folder. It changes the
  // umask while it starts, so make no files on other threads meanwhile.
  static absl::StatusOr<std::unique_ptr<Node>> StartServer(
      const std::filesystem::path& data_dir, NodeOptions options);

  // Without a Drain first, the running jobs are interrupted as by a crash.
  ~Node();

  // A server's, for drover::client and the CLI. Empty for a worker.
  const std::string& address() const;

  // Does what SIGTERM does to droverd, and blocks until it is done.
  void Drain();
  // Blocks until a drain has ended: that one, or one that `drover drain` began.
  void AwaitDrain() const;

 private:
  struct Running;

  explicit Node(std::unique_ptr<Running> running);

  std::unique_ptr<Running> running_;
};

}  // namespace drover
