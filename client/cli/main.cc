// The entry point of the `drover` program. It prepares the process, and
// command_line.cc does the rest.

#include <fcntl.h>
#include <unistd.h>

#include "client/cli/command_line.h"
#include "client/connection/connection.h"

namespace drover::cli {
namespace {

// Opens /dev/null in place of each closed standard stream, so that a socket
// cannot get that descriptor's number. It is opened in the wrong direction, so
// using the stream still fails.
void ReserveStandardStreams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0) {
      open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    }
  }
}

// Runs ReserveStandardStreams before any library is initialised. main() would
// be too late, because gRPC opens descriptors while it is loaded.
[[gnu::used, gnu::section(".preinit_array")]] void (*const kBeforeLibraries)() =
    ReserveStandardStreams;

}  // namespace
}  // namespace drover::cli

int main(int argc, char** argv) {
  drover::client::SkipLockOrderChecks();
  return drover::cli::RunCommandLine({argv + 1, argv + argc});
}
