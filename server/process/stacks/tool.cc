#include "server/process/stacks/tool.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <set>
#include <system_error>
#include <thread>
#include <utility>

#include "server/process/confine/files.h"
#include "server/process/confine/mark.h"
#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

constexpr std::chrono::seconds kToolTimeLimit{10};
constexpr size_t kMaxToolOutputBytes = size_t{4} << 20;
constexpr int kMaxLiveTools = 16;

std::atomic<int> live_tools{0};

// The thread that runs a tool shares this, because it may be left behind.
struct ToolRun {
  ToolRun() { ++live_tools; }
  ~ToolRun() { --live_tools; }

  Descriptor input;
  Command command;
  Execution execution;
  std::promise<std::string> output;
};

void RunAndKeepOutput(Launcher& launcher, ToolRun& run) {
  std::string output;
  const auto keep = [&](StandardStream stream, std::string_view bytes) {
    if (stream != StandardStream::kStdout) return;
    output += bytes.substr(0, kMaxToolOutputBytes - output.size());
    if (output.size() == kMaxToolOutputBytes)
      run.execution.Stop(std::chrono::milliseconds(0));
  };
  launcher.Run(run.command, run.execution, {.on_output = keep});
  run.output.set_value(std::move(output));
}

bool CanChangeProgram(const std::string& program) {
  if (program == kOwnProgram) return false;
  std::set<std::string> steps;
  return CanChange(ResolvePath(program, steps)) ||
         std::ranges::any_of(steps, CanChange, ParentOf);
}

}  // namespace

std::optional<std::string> FindTool(const std::string& name) {
  const char* search_path = std::getenv("PATH");
  for (const std::string_view folder :
       Split(search_path == nullptr ? "" : search_path, ":")) {
    std::string path = std::string(folder) + "/" + name;
    if (path.starts_with('/') && access(path.c_str(), X_OK) == 0) return path;
  }
  return std::nullopt;
}

ToolRunner::ToolRunner(std::shared_ptr<Launcher> launcher,
                       const std::shared_ptr<const Rights>& job_rights,
                       pid_t process)
    : launcher_(std::move(launcher)) {
  if (job_rights == nullptr) {
    // The job's rights are not known if its task has been removed.
    has_more_rights_than_job_ = IsMarkedAsConfined(process);
    return;
  }
  rights_ = std::make_shared<Rights>(*job_rights);
  rights_->purpose = Rights::Purpose::kInspect;
  rights_->inspected = process;
  if (rights_->confinement != Confinement::kLandlock) return;
  has_more_rights_than_job_ = user() == geteuid() || user() == 0;
  rights_->confinement = has_more_rights_than_job_ ? Confinement::kMarkOnly
                                                   : Confinement::kOtherUser;
}

uid_t ToolRunner::user() const {
  return rights_ != nullptr && rights_->user ? rights_->user->uid : geteuid();
}

std::string ToolRunner::Run(std::vector<std::string> argv,
                            Descriptor input) const {
  if (has_more_rights_than_job_ && CanChangeProgram(argv[0])) return "";
  const auto run = std::make_shared<ToolRun>();
  if (live_tools > kMaxLiveTools) return "";
  run->input = std::move(input);
  run->command = {.argv = std::move(argv),
                  .cwd = "/",
                  .stdin_descriptor = run->input.get()};
  run->command.rights = rights_;
  run->command.settings.limits[RLIMIT_CORE] = rlimit{0, 0};
  std::future<std::string> output = run->output.get_future();
  std::thread thread;
  try {
    thread = std::thread(
        [launcher = launcher_, run] { RunAndKeepOutput(*launcher, *run); });
  } catch (const std::system_error&) {
    return "";
  }
  if (output.wait_for(kToolTimeLimit) == std::future_status::ready) {
    thread.join();
    return output.get();
  }
  run->execution.Stop(std::chrono::milliseconds(0));
  thread.detach();
  return "";
}

}  // namespace drover::process
