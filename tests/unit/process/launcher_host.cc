// usage: launcher_host LOCK_FILE FILE_TO_OPEN COMMAND...
//
// A server for tests to kill: runs one command and copies its output. Unless
// FILE_TO_OPEN is empty, a second thread opens it meanwhile.

#include <fcntl.h>
#include <unistd.h>

#include <thread>
#include <tuple>

#include "server/process/launch/launcher.h"

int main(int argc, char** argv) {
  namespace process = drover::process;
  if (argc < 4) return 2;
  const auto launcher = process::Launcher::Create({.lock_file = argv[1]});
  if (!launcher.ok()) return 1;
  const std::jthread opener([argv] { open(argv[2], O_RDONLY | O_CLOEXEC); });
  const auto copy = [](process::StandardStream, std::string_view bytes) {
    std::ignore = write(STDOUT_FILENO, bytes.data(), bytes.size());
  };
  process::Execution execution;
  return (*launcher)
      ->Run({.argv = {argv + 3, argv + argc}}, execution, {copy})
      .exit_code;
}
