// Marked text is a command's word, or a script, with a mark at each place where
// a value will go. A mark is the placeholder between two NULs, which no word
// can otherwise contain.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"

namespace drover {

inline constexpr char kMarkEdge = '\0';
// The placeholder for text that a script has made from any of the values.
inline constexpr char kAnyPlaceholder[] = "";

inline std::string Mark(std::string_view placeholder) {
  return kMarkEdge + std::string(placeholder) + kMarkEdge;
}

inline bool HasMark(std::string_view text) {
  return text.find(kMarkEdge) != text.npos;
}

// Literal text is at the even indexes, and placeholders are at the odd ones.
inline std::vector<std::string> SplitAtMarks(const std::string& text) {
  return absl::StrSplit(text, kMarkEdge);
}

}  // namespace drover
