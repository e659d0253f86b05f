// usage: keeping_host LOCK_FILE [SECONDS COMMAND...]
//
// A server for tests of takeovers. It runs a command that waits for SECONDS if
// the server goes, or else takes over the commands of an earlier server. It
// prints its version of the protocol, and then for each command its note, its
// output and its exit code.

#include <chrono>
#include <iostream>
#include <string>

#include "server/process/launch/launcher.h"
#include "server/process/protocol.h"

#ifdef LATER_VERSION
const uint32_t drover::process::kProtocolVersion = LATER_VERSION;
#endif

int main(int argc, char** argv) {
  namespace process = drover::process;
  const auto launcher = process::Launcher::Create({.lock_file = argv[1]});
  if (!launcher.ok()) return 1;
  std::cout << std::unitbuf << process::kProtocolVersion << '\n';
  const process::Callbacks print = {
      .on_output = [](process::StandardStream, std::string_view bytes) {
        std::cout << bytes;
      }};
  for (const process::KeptCommand& kept : (*launcher)->TakeOver()) {
    std::cout << kept.note << '\n';
    process::Execution execution;
    const process::CommandResult result =
        process::Launcher::Resume(*kept.helper, {}, execution, print);
    kept.helper->StopKeeping();
    std::cout << result.exit_code << '\n';
  }
  if (argc < 4) return 0;
  const process::Command command = {
      .argv = {argv + 3, argv + argc},
      .keeping = process::Keeping{
          .note = "the note",
          .wait_for_server = std::chrono::seconds(std::stoi(argv[2]))}};
  process::Execution execution;
  return (*launcher)->Run(command, execution, print).exit_code;
}
