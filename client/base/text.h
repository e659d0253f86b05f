// Making users' bytes safe to show.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace drover {

// Returns valid UTF-8 on one line, fit for a Protobuf string, a log or a
// terminal: control characters, marks that break or reorder a line, and bytes
// that are not UTF-8 become \xNN. A longer result than `max_bytes`, which must
// be at least 3, is cut between characters and ends in "...".
std::string Printable(std::string_view bytes,
                      size_t max_bytes = std::string::npos);

}  // namespace drover
