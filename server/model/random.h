// Random text for names and secrets that must not be guessable.
#pragma once

#include <sys/random.h>

#include <cerrno>
#include <cstddef>
#include <string>
#include <system_error>

#include "absl/strings/escaping.h"

namespace drover {

// Returns `bytes` random bytes, at most 256, in hexadecimal. Throws only if the
// kernel lacks getrandom.
inline std::string RandomHex(size_t bytes) {
  std::string random(bytes, '\0');
  if (getentropy(random.data(), random.size()) != 0)
    throw std::system_error(errno, std::generic_category(), "getentropy");
  return absl::BytesToHexString(random);
}

}  // namespace drover
