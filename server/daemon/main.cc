#include <cstdio>
#include <cstdlib>
#include <new>

#include "drover/worker.h"

int main(int argc, char** argv) {
  // gRPC would catch std::bad_alloc, and leave a call half made and its retries
  // waiting for it. A restart loses nothing.
  std::set_new_handler([] {
    std::fputs("droverd: out of memory\n", stderr);
    std::abort();
  });
  return drover::Main(argc, argv, {});
}
