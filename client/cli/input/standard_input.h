// Inspects and reads this process's standard input.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace drover::cli {

enum class InputState {
  // There is no input: it is a terminal, /dev/null, or already at its end.
  kNone,
  // The input is a pipe or a socket that is open, but empty so far.
  kIdle,
  // There are bytes to read.
  kReady,
};

// Consumes no input, and never waits.
InputState GetStandardInputState();

// Returns the current file offset, if the input is a file that can be read
// again.
std::optional<off_t> PositionOfStandardInput();

struct InputBytes {
  std::string bytes;
  // Whether the input ends after `bytes`.
  bool ended = false;
};

// Reads until it has `max_bytes`, the input ends or `limit` has passed. With
// `until_idle`, it also returns once it has some bytes and no more are there.
absl::StatusOr<InputBytes> ReadSomeInput(
    size_t max_bytes, std::optional<std::chrono::milliseconds> limit,
    bool until_idle = false);

}  // namespace drover::cli
