// Fixtures for the tests of server/process: real processes, sockets and mounts.
#pragma once

#include <sys/types.h>

#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "client/base/descriptor.h"
#include "server/process/launch/launcher.h"

namespace drover::process {

// Polls until `condition` holds. Returns false if it does not within a minute.
bool Eventually(const std::function<bool()>& condition);

// The path of a program that is built beside the tests.
std::string BuiltProgram(const std::string& name);

Command Shell(const std::string& script);
// Returns a command that runs tests/fixtures/job.cc with these arguments.
Command Fixture(std::vector<std::string> arguments);

// Whether the process exists, even as a zombie.
bool Exists(pid_t pid);
// Whether the process has exited, even if its new parent never reaps it.
bool HasExited(pid_t pid);

std::shared_ptr<Launcher> NewLauncher(const LauncherOptions& options = {});

// A command that runs on a thread of its own. It is killed on destruction.
class Job {
 public:
  Job(std::shared_ptr<Launcher> launcher, Command command);
  ~Job();

  Execution& execution() { return execution_; }
  bool ended() const;
  const CommandResult& Wait() const { return result_.get(); }
  std::string out() const;
  std::string err() const;
  std::vector<ProgressReport> reports() const;
  // Waits for the first line of stdout, and reads it as a number.
  pid_t PrintedPid() const;

 private:
  mutable std::mutex mutex_;  // Guards out_, err_ and reports_.
  std::string out_;
  std::string err_;
  std::vector<ProgressReport> reports_;
  Execution execution_;
  std::shared_future<CommandResult> result_;
};

// A thread of this process. It is joined on destruction.
class HandlerThread {
 public:
  explicit HandlerThread(std::function<void(const std::stop_token&)> body);
  pid_t tid() const { return tid_; }

 private:
  pid_t tid_ = 0;
  std::jthread thread_;
};

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  std::string operator/(const std::string& name) const {
    return path_ + "/" + name;
  }

 private:
  std::string path_;
};

// A TCP port on 127.0.0.1 that accepts connections and sends nothing.
class Listener {
 public:
  explicit Listener(int backlog = 8);
  std::string port() const { return std::to_string(port_); }
  std::string address() const { return "127.0.0.1:" + port(); }
  Descriptor Accept() const;
  Descriptor Connect() const;

 private:
  Descriptor socket_;
  uint16_t port_ = 0;
};

// A child of this process, with a socket as its stdin and stdout. On
// destruction it gets the end of its input, and is waited for.
class Child {
 public:
  explicit Child(std::vector<std::string> argv);
  ~Child();
  pid_t pid() const { return pid_; }
  void WriteLine(const std::string& line) const;
  // Empty at the end of its output.
  std::string ReadLine() const;

 private:
  pid_t pid_ = 0;
  Descriptor socket_;
};

// A FUSE mount that can be made to hang. tests/fixtures/mount.cc serves it, and
// lists the commands that SendCommand takes.
class FuseMount {
 public:
  FuseMount();
  // Why the mount could not be made, or empty if it was made.
  const std::string& skip_reason() const { return skip_reason_; }
  std::string point() const { return folder_ / "a mount"; }
  std::string SendCommand(const std::string& command) const;
  pid_t daemon() const { return daemon_->pid(); }

 private:
  TemporaryFolder folder_;
  std::unique_ptr<Child> daemon_;
  std::string skip_reason_;
};

}  // namespace drover::process
