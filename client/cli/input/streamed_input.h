// Cuts standard input into the pieces that a worker asks for, for `drover run
// --stdin`.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "client/cli/input/standard_input.h"
#include "drover/v1/job.pb.h"

namespace drover::cli {

// A later attempt can get the input again if the input is a file, or if no more
// than 1 MiB of it has been read. Not thread-safe.
class StreamedInput {
 public:
  // `beginning` is the part of the input that has been read already.
  explicit StreamedInput(InputBytes beginning);

  // Returns the piece that begins at `offset`, without its job id and attempt.
  // It waits briefly for bytes, unless this is an attempt's first piece: the
  // command starts only when that piece arrives.
  v1::InputPiece PieceAt(int64_t offset, bool is_first);

 private:
  // The file offset at which the input began, if it is a file.
  std::optional<off_t> start_ = PositionOfStandardInput();
  // The bytes that were read most recently, and their offset in the input.
  InputBytes kept_;
  int64_t kept_from_ = 0;
};

}  // namespace drover::cli
