// `recorder SCRIPT >recordings/NAME` runs a shell script for 11 minutes, and
// prints its samples as a worker takes them at the default window.

#include <unistd.h>

#include <atomic>
#include <iostream>
#include <thread>

#include "server/process/launch/launcher.h"
#include "server/process/progress/output_novelty.h"
#include "server/process/progress/sampler.h"
#include "tests/unit/worker/recording.h"

int main(int argc, char** argv) {
  namespace process = drover::process;
  using namespace std::chrono_literals;
  const auto launcher = process::Launcher::Create();
  if (argc != 2 || !launcher.ok()) return 2;
  process::Command command{.argv = {"sh", "-c", argv[1]}};
  for (char** variable = environ; *variable != nullptr; ++variable)
    command.env.emplace_back(*variable);
  process::OutputNovelty novelty;
  std::atomic<bool> has_new_output = false;
  const process::Callbacks callbacks{
      .on_output = [&](process::StandardStream stream, std::string_view bytes) {
        if (novelty.Add(stream, bytes)) has_new_output = true;
      }};
  process::Execution execution;
  const std::jthread runner(
      [&] { (*launcher)->Run(command, execution, callbacks); });

  constexpr auto kInterval = 15s;
  std::this_thread::sleep_for(kInterval);
  process::TreeSampler sampler(execution.helper_pid().value_or(0),
                               process::TreeSampler::Scope::kBelowHelper);
  sampler.Sample();
  novelty.Take();
  has_new_output = false;
  std::cout << argv[1] << '\n';
  for (auto time = 0s; time < 11min; time += kInterval) {
    std::this_thread::sleep_for(kInterval);
    drover::RecordedSample sample{sampler.Sample(),
                                  has_new_output.exchange(false)};
    sample.activity.output = novelty.Take();
    drover::WriteSample(sample, std::cout);
  }
  const bool ran_to_the_end = execution.helper_pid().has_value();
  execution.Stop(0ms);
  return ran_to_the_end ? 0 : 1;
}
