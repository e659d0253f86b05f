// Quotes text for a shell, and measures, cuts and aligns it for a terminal.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "client/base/text.h"

namespace drover::cli {

// Returns a printable form of the word, quoted if a shell would need that.
std::string ShellWord(std::string_view bytes);

// Width, Clip and Wrap take text from Printable, and count in terminal columns.

size_t Width(std::string_view text);
// Cuts text that is too wide, and ends it with "..." if there is room for that.
std::string Clip(std::string_view text, size_t width);
// Breaks text into lines, at spaces where it can.
std::vector<std::string> Wrap(std::string_view text, size_t width);

using Row = std::vector<std::string>;
// Makes the cells printable, and returns lines in which the columns are
// aligned.
std::vector<std::string> Tabulate(std::vector<Row> rows);

// Joins the lines, with a newline after each.
std::string JoinLines(const std::vector<std::string>& lines);

}  // namespace drover::cli
