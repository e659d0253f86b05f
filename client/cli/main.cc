// The `drover` program: its grammar and its help.

#include <fcntl.h>
#include <unistd.h>

#include "client/cli/command_line.h"
#include "client/connection/connection.h"

namespace drover::cli {
namespace {

// Keeps a socket from taking the place of a closed standard stream. Using the
// stream still fails, as it would have.
void ReserveStandardStreams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0) {
      open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    }
  }
}

// Even main is too late: gRPC opens descriptors as it is loaded.
[[gnu::used, gnu::section(".preinit_array")]] void (*const kBeforeLibraries)() =
    ReserveStandardStreams;

}  // namespace
}  // namespace drover::cli

int main(int argc, char** argv) {
  drover::client::SkipLockOrderChecks();
  return drover::cli::RunCommandLine({argv + 1, argv + argc});
}
