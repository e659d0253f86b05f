// Keeps the stored chunks of an output stream from overlapping. A worker that
// has taken over an attempt sends some of its output again, in other pieces,
// and a store finds the chunk of an offset only if no two chunks share a byte.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "server/model/output.h"
#include "server/store/store.h"

namespace drover {

// Returns the parts of `chunk` that are neither stored nor among `pending`, the
// chunks that are about to be written.
absl::StatusOr<std::vector<OutputChunk>> NewPartsOf(
    OutputChunk chunk, Snapshot& stored,
    const std::vector<OutputChunk>& pending);

}  // namespace drover
