// The entry point of droverd.

#include <cstdio>
#include <cstdlib>
#include <new>

#include "server/daemon/program.h"

int main(int argc, char** argv) {
  // Abort when memory runs out, because a restart loses nothing. gRPC would
  // catch std::bad_alloc and leave the call half done, with its retries waiting
  // for it.
  std::set_new_handler([] {
    std::fputs("droverd: out of memory\n", stderr);
    std::abort();
  });
  return drover::RunProgram(argc, argv, {});
}
