#include "server/process/stacks/tool.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <system_error>
#include <thread>
#include <utility>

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

std::string RunTool(const std::shared_ptr<Launcher>& launcher,
                    std::vector<std::string> argv, Descriptor input) {
  const auto run = std::make_shared<ToolRun>();
  if (live_tools > kMaxLiveTools) return "";
  run->input = std::move(input);
  run->command = {.argv = std::move(argv),
                  .cwd = "/",
                  .stdin_descriptor = run->input.get()};
  run->command.settings.limits[RLIMIT_CORE] = rlimit{0, 0};
  std::future<std::string> output = run->output.get_future();
  std::thread thread;
  try {
    thread =
        std::thread([launcher, run] { RunAndKeepOutput(*launcher, *run); });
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
