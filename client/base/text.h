// Checks, escapes and cuts text from users and jobs.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace drover {

bool IsUtf8(std::string_view bytes);

// Returns one line of valid UTF-8 that is safe in a Protobuf string, a log or a
// terminal. Control characters, Unicode's line breaks and direction overrides,
// and bytes that are not UTF-8 are written as \xNN. A result that is longer
// than `max_bytes` is cut between characters and ends in "...", so `max_bytes`
// must be at least 3.
std::string Printable(std::string_view bytes,
                      size_t max_bytes = std::string::npos);

// Returns what follows the last slash, as a view of `path`.
inline std::string_view BaseName(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

}  // namespace drover
