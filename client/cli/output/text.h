// Quotes text for a shell, and measures, cuts and aligns it for a terminal.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/base/text.h"

namespace drover::cli {

// Returns a printable form of the word, quoted if a shell would need that.
std::string ShellWord(std::string_view bytes);

// Returns, for example, "1 job" or "2 jobs".
std::string Count(int64_t number, const char* noun);

// Lines of text, without their newlines.
using Lines = std::vector<std::string>;

// Joins the first `most` words, and "..." if there are more.
std::string JoinFirst(const std::vector<std::string>& words, size_t most,
                      const char* separator);

// Width, Clip and Wrap take text from Printable, and count in terminal columns.

size_t Width(std::string_view text);
// Cuts text that is too wide, and ends it with "..." if there is room for that.
std::string Clip(std::string_view text, size_t width);
// Breaks text into lines, at spaces where it can.
Lines Wrap(std::string_view text, size_t width);

using Row = std::vector<std::string>;
// Makes the cells printable, and aligns the columns.
Lines Tabulate(std::vector<Row> rows);

// Joins the lines, with `indent` before each and a newline after each.
std::string JoinLines(const Lines& lines, const char* indent = "");

}  // namespace drover::cli
