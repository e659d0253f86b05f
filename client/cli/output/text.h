// Making users' bytes safe to show, and fitting them to a terminal.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "client/base/text.h"

namespace drover::cli {

// A printable word, quoted if a shell would need that.
std::string ShellWord(std::string_view bytes);

// The rest take printable text, and count in a terminal's columns.

size_t Width(std::string_view text);
// Text that is too wide ends in "...", if there is room for that.
std::string Clip(std::string_view text, size_t width);
// Breaks at spaces where it can.
std::vector<std::string> Wrap(std::string_view text, size_t width);

// Lines with aligned columns. The cells are made printable.
using Row = std::vector<std::string>;
std::vector<std::string> Tabulate(std::vector<Row> rows);

// Each followed by a newline.
std::string JoinLines(const std::vector<std::string>& lines);

}  // namespace drover::cli
