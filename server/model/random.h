// Names and secrets that nobody can guess.
#pragma once

#include <sys/random.h>

#include <cerrno>
#include <cstddef>
#include <string>
#include <system_error>

#include "absl/strings/escaping.h"

namespace drover {

// Two digits for each of `bytes`, which is at most 256. Throws only on a kernel
// that has no getrandom.
inline std::string RandomHex(size_t bytes) {
  std::string random(bytes, '\0');
  if (getentropy(random.data(), random.size()) != 0)
    throw std::system_error(errno, std::generic_category(), "getentropy");
  return absl::BytesToHexString(random);
}

}  // namespace drover
