// The process's environment.
#pragma once

#include <cstdlib>
#include <string>

namespace drover {

// Empty if it is not set.
inline std::string GetEnv(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace drover
