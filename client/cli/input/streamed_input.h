// This process's standard input as pieces that a worker asks for.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "client/cli/input/standard_input.h"
#include "drover/v1/job.pb.h"

namespace drover::cli {

// A later attempt gets the input again if it is a file, or if no more than
// 1 MiB of it has been read. Not thread-safe.
class StreamedInput {
 public:
  // `beginning` is what has been read of it already.
  explicit StreamedInput(InputBytes beginning);

  // Fills in all but the job and the attempt. Waits only briefly for bytes, and
  // not at all for an attempt's first piece.
  v1::InputPiece PieceAt(int64_t offset, bool is_first);

 private:
  // Where the input began, if it is a file.
  const std::optional<off_t> start_;
  // The last bytes that were read, and how many came before them.
  InputBytes kept_;
  int64_t kept_from_ = 0;
};

}  // namespace drover::cli
