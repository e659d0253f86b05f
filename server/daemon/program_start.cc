#include "server/daemon/program_start.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/descriptor.h"
#include "client/base/status_macros.h"
#include "server/log/log.h"
#include "server/process/diagnose/procfs.h"

namespace drover {
namespace {

constexpr std::string_view kNotePrefix = "DROVER_RESTART_";
// The program's path, for a process that was started as kRunningProgram.
constexpr char kProgramNote[] = "PROGRAM";
constexpr char kRunningProgram[] = "/proc/self/exe";
constexpr std::chrono::seconds kTimeToRun{10};

std::filesystem::path PathOfProgram() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* given = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  const std::string path = given == nullptr ? kRunningProgram : given;
  std::error_code unknown;
  // Such a path was one to an open file, and means nothing now.
  if (path.starts_with("/proc/") || path.starts_with("/dev/fd/"))
    return std::filesystem::read_symlink(kRunningProgram, unknown);
  // $PWD keeps the symbolic links on the way to the working folder.
  const char* logical = std::getenv("PWD");  // NOLINT(concurrency-mt-unsafe)
  if (logical != nullptr && logical[0] == '/' &&
      std::filesystem::equivalent(logical, ".", unknown)) {
    return std::filesystem::path(logical) / path;
  }
  return std::filesystem::current_path(unknown) / path;
}

std::vector<int> OpenDescriptors() {
  return process::ListNumbered("/proc/self/fd");
}

// The result points into `words`, and ends with a null pointer.
std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Starts a program that reads nothing, prints to `output` and blocks no signal.
absl::StatusOr<pid_t> SpawnPrintingTo(const Descriptor& output,
                                      const std::filesystem::path& program,
                                      std::vector<std::string> arguments,
                                      std::vector<std::string> environment) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, output.get(), fd);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null",
                                   O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, program.c_str(), &actions, &attributes,
                  PointersTo(arguments).data(), PointersTo(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return pid;
  return absl::FailedPreconditionError(
      absl::StrCat("cannot run ", program.native(), ": ",
                   std::generic_category().message(error)));
}

// Reads until the end of the pipe or the limit. Returns nothing on a timeout.
std::optional<std::string> ReadInTime(const Descriptor& pipe) {
  using std::chrono::steady_clock;
  const auto deadline = steady_clock::now() + kTimeToRun;
  std::array<char, 4096> buffer{};
  size_t size = 0;
  while (size < buffer.size()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(
        deadline - steady_clock::now());
    if (left.count() <= 0) return std::nullopt;
    pollfd event = {pipe.get(), POLLIN};
    if (poll(&event, 1, static_cast<int>(left.count())) != 1) continue;
    const ssize_t count = read(pipe.get(), &buffer[size], buffer.size() - size);
    if (count <= 0) break;
    size += count;
  }
  return std::string(buffer.data(), size);
}

// Waits only a second, because the child may hang on a file.
void KillAndReap(pid_t child) {
  kill(-child, SIGKILL);
  for (int i = 0; i < 500 && waitpid(child, nullptr, WNOHANG) == 0; ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

}  // namespace

ProgramStart ProgramStart::OfThisProcess() {
  ProgramStart self;
  // A program that has its own `main` may have changed argv.
  std::ifstream command_line("/proc/self/cmdline");
  for (std::string word; std::getline(command_line, word, '\0');)
    self.arguments_.push_back(word);
  command_line.close();
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const size_t equals = variable.find('=');
    if (variable.starts_with(kNotePrefix) && equals != variable.npos) {
      self.notes_.emplace(
          variable.substr(kNotePrefix.size(), equals - kNotePrefix.size()),
          variable.substr(equals + 1));
    } else {
      self.environment_.emplace_back(variable);
    }
  }
  for (const auto& [name, value] : self.notes_) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    unsetenv((std::string(kNotePrefix) + name).c_str());
  }
  if (const auto path = self.Note(kProgramNote)) {
    self.program_ = *path;
    prctl(PR_SET_NAME, self.program_.filename().c_str());
  } else {
    self.program_ = PathOfProgram();
  }
  std::error_code removed;
  self.folder_ = std::filesystem::current_path(removed);
  for (const int fd : OpenDescriptors()) {
    if (fcntl(fd, F_GETFD) == 0) self.inherited_descriptors_.insert(fd);
  }
  getrlimit(RLIMIT_NOFILE, &self.descriptor_limit_);
  return self;
}

std::optional<std::string> ProgramStart::Note(const std::string& name) const {
  const auto found = notes_.find(name);
  if (found == notes_.end()) return std::nullopt;
  return found->second;
}

std::vector<std::string> ProgramStart::EnvironmentWith(
    const Notes& notes) const {
  std::vector<std::string> environment = environment_;
  for (const auto& [name, value] : notes)
    environment.push_back(
        absl::StrCat(std::string(kNotePrefix), name, "=", value));
  return environment;
}

void ProgramStart::PrepareToExec() const {
  // A folder that has been replaced is entered anew, as relative paths in flags
  // go by its path. One that is gone cannot be, and the process stays in it.
  std::error_code gone;
  std::filesystem::current_path(folder_, gone);
  for (const int fd : OpenDescriptors()) {
    if (fd > STDERR_FILENO && !inherited_descriptors_.contains(fd))
      fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
}

absl::StatusOr<std::string> ProgramStart::Run(const std::string& argument,
                                              const Notes& notes) const {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const Descriptor reading(ends[0]);
  Descriptor writing(ends[1]);
  std::vector<std::string> arguments = arguments_;
  arguments.push_back(argument);
  PrepareToExec();
  DROVER_ASSIGN_OR_RETURN(
      const pid_t child,
      SpawnPrintingTo(writing, program_, std::move(arguments),
                      EnvironmentWith(notes)));
  writing = Descriptor();
  std::optional<std::string> output = ReadInTime(reading);
  KillAndReap(child);
  if (output) return *std::move(output);
  return absl::FailedPreconditionError(
      absl::StrCat(program_.native(), " ", argument, " has not ended in ",
                   kTimeToRun.count(), "s"));
}

void ProgramStart::Exec(Notes notes) const {
  std::vector<std::string> arguments = arguments_;
  const auto exec = [&](const char* path) {
    std::vector<std::string> environment = EnvironmentWith(notes);
    FlushLog();
    execve(path, PointersTo(arguments).data(), PointersTo(environment).data());
    return std::generic_category().message(errno);
  };
  PrepareToExec();
  setrlimit(RLIMIT_NOFILE, &descriptor_limit_);
  const std::string why = exec(program_.c_str());
  Log(LogLevel::kError,
      "cannot start the new program; starting the old one again",
      {{"program", program_.native()}, {"why", why}});
  notes[kProgramNote] = program_;
  const std::string why_not = exec(kRunningProgram);
  Log(LogLevel::kError, "cannot restart", {{"why", why_not}});
  FlushLog();
  _exit(EXIT_FAILURE);
}

}  // namespace drover
