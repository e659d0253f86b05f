#include "client/cli/output/text.h"

#include <unistr.h>
#include <uniwidth.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace drover::cli {
namespace {

struct Character {
  size_t bytes = 1;
  size_t columns = 1;
};

const uint8_t* Bytes(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

// Measures the first character. An invalid byte counts as one column.
Character FirstCharacter(std::string_view text) {
  ucs4_t c = 0;
  const int length = u8_mbtoucr(&c, Bytes(text), text.size());
  if (length <= 0) return {};
  return {.bytes = static_cast<size_t>(length),
          .columns = static_cast<size_t>(std::max(uc_width(c, "UTF-8"), 0))};
}

// Returns the longest prefix of `text` that fits in `width` columns.
std::string_view FittingPrefix(std::string_view text, size_t width) {
  size_t end = 0;
  while (end < text.size()) {
    const Character next = FirstCharacter(text.substr(end));
    if (next.columns > width) break;
    width -= next.columns;
    end += next.bytes;
  }
  return text.substr(0, end);
}

}  // namespace

std::string ShellWord(std::string_view bytes) {
  std::string word(bytes);
  if (Printable(word) != word) {
    return "$'" +
           Printable(
               absl::StrReplaceAll(word, {{"\\", "\\\\"}, {"'", "\\'"}})) +
           "'";
  }
  const bool plain = std::ranges::all_of(word, [](char c) {
    return absl::ascii_isalnum(c) || !absl::ascii_isascii(c) ||
           std::string_view("%+,-./:=@_").find(c) != std::string_view::npos;
  });
  if (plain && !word.empty()) return word;
  return "'" + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + "'";
}

std::string Count(int64_t number, const char* noun) {
  return std::to_string(number) + " " + noun + (number == 1 ? "" : "s");
}

std::string JoinFirst(const std::vector<std::string>& words, size_t most,
                      const char* separator) {
  std::string text;
  for (size_t i = 0; i < words.size() && i <= most; ++i) {
    if (i > 0) text += separator;
    text += i < most ? words[i] : "...";
  }
  return text;
}

size_t Width(std::string_view text) {
  return u8_width(Bytes(text), text.size(), "UTF-8");
}

std::string Clip(std::string_view text, size_t width) {
  const std::string ellipsis = "...";
  const std::string_view fitting = FittingPrefix(text, width);
  if (fitting.size() == text.size() || width <= ellipsis.size()) {
    return std::string(fitting);
  }
  return std::string(FittingPrefix(text, width - ellipsis.size())) + ellipsis;
}

Lines Wrap(std::string_view text, size_t width) {
  Lines lines;
  while (!text.empty()) {
    size_t end =
        std::max(FittingPrefix(text, width).size(), FirstCharacter(text).bytes);
    const size_t space = text.rfind(' ', end);
    if (end < text.size() && space != text.npos && space > 0) end = space;
    lines.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(text.find_first_not_of(' ', end), text.size()));
  }
  return lines;
}

Lines Tabulate(std::vector<Row> rows) {
  std::vector<size_t> widths;
  for (Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      widths[i] = std::max(widths[i], Width(row[i]));
    }
  }
  Lines lines;
  for (const Row& row : rows) {
    std::string& line = lines.emplace_back();
    for (size_t i = 0; i < row.size(); ++i) {
      line += row[i];
      if (i + 1 < row.size()) line.append(widths[i] - Width(row[i]) + 2, ' ');
    }
    absl::StripTrailingAsciiWhitespace(&line);
  }
  return lines;
}

std::string JoinLines(const Lines& lines, const char* indent) {
  std::string text;
  for (const std::string& line : lines) text += indent + line + "\n";
  return text;
}

}  // namespace drover::cli
