#include "tests/unit/process/process_fixture.h"

#include <arpa/inet.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

using namespace std::chrono_literals;

void Require(bool done, const char* what) {
  if (!done) throw std::system_error(errno, std::generic_category(), what);
}

sockaddr_in Loopback(uint16_t port) {
  return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
}

}  // namespace

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 1min;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

std::string BuiltProgram(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

Command Shell(const std::string& script) {
  return {.argv = {"sh", "-c", script}};
}

Command Fixture(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), BuiltProgram("fixture_job"));
  return {.argv = std::move(arguments)};
}

bool Exists(pid_t pid) { return ReadStat(ProcessFolder(pid)).has_value(); }

bool HasExited(pid_t pid) {
  const auto stat = ReadStat(ProcessFolder(pid));
  return !stat || stat->state == 'Z';
}

std::shared_ptr<Launcher> NewLauncher(const LauncherOptions& options) {
  return Launcher::Create(options).value();
}

Job::Job(std::shared_ptr<Launcher> launcher, Command command) {
  const Callbacks callbacks = {
      .on_output =
          [this](StandardStream stream, std::string_view bytes) {
            const std::lock_guard lock(mutex_);
            (stream == StandardStream::kStdout ? out_ : err_) += bytes;
          },
      .on_progress =
          [this](const ProgressReport& report) {
            const std::lock_guard lock(mutex_);
            reports_.push_back(report);
          }};
  result_ = std::async(std::launch::async,
                       [this, callbacks, launcher = std::move(launcher),
                        command = std::move(command)] {
                         return launcher->Run(command, execution_, callbacks);
                       });
}

Job::~Job() {
  execution_.Stop(0ms);
  result_.wait();
}

bool Job::ended() const {
  return result_.wait_for(0s) == std::future_status::ready;
}

std::string Job::out() const {
  const std::lock_guard lock(mutex_);
  return out_;
}

std::string Job::err() const {
  const std::lock_guard lock(mutex_);
  return err_;
}

std::vector<ProgressReport> Job::reports() const {
  const std::lock_guard lock(mutex_);
  return reports_;
}

pid_t Job::PrintedPid() const {
  Eventually(
      [this] { return ended() || out().find('\n') != std::string::npos; });
  return std::stoi(out());
}

HandlerThread::HandlerThread(std::function<void(const std::stop_token&)> body) {
  std::promise<pid_t> started;
  std::future<pid_t> tid = started.get_future();
  thread_ = std::jthread([started = std::move(started), body = std::move(body)](
                             const std::stop_token& stop) mutable {
    started.set_value(gettid());
    body(stop);
  });
  tid_ = tid.get();
}

TemporaryFolder::TemporaryFolder()
    : path_(std::filesystem::canonical(std::filesystem::temp_directory_path()) /
            "drover-XXXXXX") {
  Require(mkdtemp(path_.data()) != nullptr, "mkdtemp");
}

TemporaryFolder::~TemporaryFolder() { std::filesystem::remove_all(path_); }

Listener::Listener(int backlog)
    : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address = Loopback(0);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  Require(bind(socket_.get(), generic, size) == 0 &&
              listen(socket_.get(), backlog) == 0 &&
              getsockname(socket_.get(), generic, &size) == 0,
          "listen");
  port_ = ntohs(address.sin_port);
}

Descriptor Listener::Accept() const {
  return Descriptor(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
}

Descriptor Listener::Connect() const {
  Descriptor client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address = Loopback(port_);
  Require(connect(client.get(), reinterpret_cast<const sockaddr*>(&address),
                  sizeof address) == 0,
          "connect");
  return client;
}

Child::Child(std::vector<std::string> argv) {
  std::array<int, 2> ends;
  Require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0,
          "socketpair");
  socket_ = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);
  std::vector<char*> pointers(argv.size() + 1);
  for (size_t i = 0; i < argv.size(); ++i) pointers[i] = argv[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDOUT_FILENO);
  errno = posix_spawn(&pid_, pointers[0], &actions, nullptr, pointers.data(),
                      environ);
  Require(errno == 0, pointers[0]);
  posix_spawn_file_actions_destroy(&actions);
}

Child::~Child() {
  socket_ = Descriptor();
  waitpid(pid_, nullptr, 0);
}

void Child::WriteLine(const std::string& line) const {
  send(socket_.get(), (line + "\n").data(), line.size() + 1, MSG_NOSIGNAL);
}

std::string Child::ReadLine() const {
  std::string line;
  for (char next = 0; read(socket_.get(), &next, 1) == 1 && next != '\n';)
    line += next;
  return line;
}

FuseMount::FuseMount() {
  std::filesystem::create_directory(point());
  daemon_ = std::make_unique<Child>(
      std::vector{BuiltProgram("fixture_mount"), point()});
  const std::string greeting = daemon_->ReadLine();
  if (greeting.empty()) throw std::runtime_error("fixture_mount died");
  if (greeting != "ready") skip_reason_ = greeting;
}

std::string FuseMount::SendCommand(const std::string& command) const {
  daemon_->WriteLine(command);
  return daemon_->ReadLine();
}

}  // namespace drover::process
