// Helpers for marked text: a command's word or a script, with a mark wherever
// the value of a placeholder will go. A mark is the placeholder between two NUL
// bytes, which a word cannot otherwise contain.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"

namespace drover {

inline constexpr char kMarkEdge = '\0';
// Stands for text that a script computes, and that may contain the value of any
// placeholder.
inline constexpr char kAnyPlaceholder[] = "";

inline std::string Mark(std::string_view placeholder) {
  return kMarkEdge + std::string(placeholder) + kMarkEdge;
}

inline bool HasMark(std::string_view text) {
  return text.find(kMarkEdge) != text.npos;
}

// In the result, literal text is at the even indexes and placeholders are at
// the odd ones.
inline std::vector<std::string> SplitAtMarks(const std::string& text) {
  return absl::StrSplit(text, kMarkEdge);
}

}  // namespace drover
