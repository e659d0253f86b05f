#include "server/store/repeated_output.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "client/base/status_macros.h"

namespace drover {

absl::StatusOr<std::vector<OutputChunk>> NewPartsOf(
    OutputChunk chunk, Snapshot& stored,
    const std::vector<OutputChunk>& pending) {
  const int64_t end = chunk.offset + std::ssize(chunk.data);
  // The start and the end of each chunk that overlaps this one.
  std::vector<std::pair<int64_t, int64_t>> known;
  const auto note = [&](const OutputChunk& other) {
    const int64_t other_end = other.offset + std::ssize(other.data);
    if (other.key == chunk.key && other.offset < end &&
        other_end > chunk.offset) {
      known.emplace_back(other.offset, other_end);
    }
    return other_end;
  };
  for (int64_t from = chunk.offset; from < end;) {
    DROVER_ASSIGN_OR_RETURN(const std::vector<OutputChunk> found,
                            stored.Output(chunk.key, from, end - from));
    if (found.empty()) break;
    for (const OutputChunk& other : found) from = std::max(from, note(other));
  }
  for (const OutputChunk& other : pending) note(other);

  std::vector<OutputChunk> parts;
  if (known.empty()) {
    parts.push_back(std::move(chunk));
    return parts;
  }
  std::ranges::sort(known);
  known.emplace_back(end, end);
  int64_t from = chunk.offset;
  for (const auto& [known_from, known_end] : known) {
    if (known_from > from) {
      parts.push_back(
          {chunk.key, from,
           chunk.data.substr(from - chunk.offset, known_from - from),
           chunk.marks, chunk.limit});
    }
    from = std::max(from, known_end);
  }
  return parts;
}

}  // namespace drover
