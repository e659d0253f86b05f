// What this process's standard input is, and reading ahead in it.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace drover::cli {

enum class InputState {
  // A terminal, /dev/null, or something that is at its end.
  kNone,
  // A pipe or a socket that is open, and empty so far.
  kIdle,
  kReady,
};

// Takes nothing from it, and never waits.
InputState GetStandardInputState();

// Where it stands, if it is a file that can be read again.
std::optional<off_t> PositionOfStandardInput();

struct InputBytes {
  std::string bytes;
  // The input ends after them.
  bool ended = false;
};

// Reads until it has `max_bytes`, the input ends or `limit` has passed. With
// `until_idle`, it also returns once it has some bytes and no more are there.
absl::StatusOr<InputBytes> ReadSomeInput(
    size_t max_bytes, std::optional<std::chrono::milliseconds> limit,
    bool until_idle = false);

}  // namespace drover::cli
