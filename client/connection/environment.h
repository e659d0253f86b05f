// Reads environment variables.
#pragma once

#include <cstdlib>
#include <string>

namespace drover {

inline std::string GetEnv(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace drover
