// The entry point for libFuzzer. DROVER_FUZZ_TARGET names the target.

#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "tests/fuzz/targets.h"

namespace {

drover::fuzz::Target chosen_target = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* const wanted = std::getenv("DROVER_FUZZ_TARGET");
  std::string names;
  for (const auto& [name, target] : drover::fuzz::Targets()) {
    if (wanted != nullptr && name == wanted) chosen_target = target;
    (names += ' ') += name;
  }
  if (chosen_target != nullptr) return 0;
  std::cerr << "DROVER_FUZZ_TARGET must be one of:" << names << '\n';
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen_target({reinterpret_cast<const char*>(data), size});
  return 0;
}
