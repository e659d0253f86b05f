// Shortens text that repeats itself, such as a retry loop's output or a
// recursive stack.
#pragma once

#include <string_view>

#include "client/cli/output/text.h"

namespace drover::cli {

// Writes a line, or a cycle of up to 4 lines, only once and with a count if it
// comes 3 times or more in a row.
Lines FoldRepeats(const Lines& lines);

// Returns the end of a job's output as at most 15 printable lines, after a note
// of how many are left out. Repeats are folded, also those that differ only in
// their numbers. Of a line that is redrawn after \r, the last frame is kept.
Lines FoldOutput(std::string_view bytes);

}  // namespace drover::cli
