#include "client/base/word_scanner.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "client/base/marks.h"

namespace drover {
namespace {

constexpr int kMaxNesting = 200;

bool IsOneOf(char c, std::string_view characters) {
  return characters.find(c) != characters.npos;
}

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

void AddExpansion(ScriptWord& word, const std::string& name, bool holds_value,
                  Quoting quoting) {
  word.text += holds_value ? Mark(kAnyPlaceholder) : "$" + name;
  word.expands = true;
  word.splits |= holds_value && quoting == Quoting::kNone;
}

}  // namespace

WordScanner::Nesting::Nesting(WordScanner& scanner) : depth_(scanner.depth_) {
  if (++depth_ <= kMaxNesting) return;
  scanner.result_.too_deep = true;
  scanner.rest_ = {};
}

ScannedScript WordScanner::Finish() {
  // A mark (see marks.h) left over, as in a comment, becomes its placeholder.
  std::erase(copy_, kMarkEdge);
  result_.copy = std::move(copy_);
  return std::move(result_);
}

bool WordScanner::EndsWord(char c) { return IsOneOf(c, " \t\n;&|()<>"); }

bool WordScanner::StartsArithmetic(std::string_view text) {
  if (!text.starts_with("((")) return false;
  int open = 0;
  for (size_t i = 1; i < text.size(); ++i) {
    if (text[i] == '(') ++open;
    if (text[i] == ')' && --open == 0) return text.substr(i).starts_with("))");
  }
  return true;
}

std::string_view WordScanner::Take(size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(taken.size());
  return taken;
}

std::string_view WordScanner::Copy(size_t count) {
  const std::string_view taken = Take(count);
  copy_ += taken;
  return taken;
}

std::string WordScanner::CopyOf(std::string_view text,
                                const std::function<void()>& scan) {
  const std::string_view outer_rest = std::exchange(rest_, text);
  std::string outer_copy = std::exchange(copy_, {});
  scan();
  rest_ = outer_rest;
  return std::exchange(copy_, std::move(outer_copy));
}

std::string WordScanner::TakeMark() {
  Take(1);
  std::string placeholder(Take(rest_.find(kMarkEdge)));
  Take(1);
  return placeholder;
}

bool WordScanner::SkipBlankOrComment() {
  if (rest_.starts_with('#')) return !Copy(rest_.find('\n')).empty();
  if (rest_.starts_with("\\\n")) return !Copy(2).empty();
  return !Copy(rest_.find_first_not_of(" \t")).empty();
}

bool WordScanner::AtWord() const {
  return rest_.starts_with("<(") || rest_.starts_with(">(") ||
         (!rest_.empty() && !EndsWord(rest_.front()));
}

ScriptWord WordScanner::ScanWord() {
  const size_t begin = copy_.size();
  ScriptWord word;
  while (!rest_.empty()) {
    const std::string_view so_far = std::string_view(copy_).substr(begin);
    if (rest_.starts_with("<(") || rest_.starts_with(">(")) {
      word.text += Copy(2);
      const bool has_value = ScanCommands(/*in_parentheses=*/true);
      AddExpansion(word, "", has_value, Quoting::kDouble);
      Copy(1);
    } else if (rest_.starts_with('(') && !so_far.empty() &&
               IsOneOf(so_far.back(), "=@?*+!")) {
      ScanList(word);
    } else if (EndsWord(rest_.front())) {
      break;
    } else {
      ScanPart(word, Quoting::kNone);
    }
  }
  word.source = copy_.substr(begin);
  return word;
}

// Scans the (...) of an array's elements, or of a pattern's alternatives.
void WordScanner::ScanList(ScriptWord& word) {
  const Nesting nesting(*this);
  word.text += Copy(1);
  word.expands = true;
  while (!rest_.empty() && !rest_.starts_with(')')) {
    if (SkipBlankOrComment()) continue;
    result_.evaluates_text |= rest_.starts_with('[');
    word.text += AtWord() ? ScanWord().text : std::string(Copy(1));
  }
  word.text += Copy(1);
}

void WordScanner::ScanPart(ScriptWord& word, Quoting quoting) {
  const char c = rest_.front();
  const bool expands =
      quoting != Quoting::kSingle && quoting != Quoting::kDollarSingle;
  if (c == kMarkEdge) {
    const std::string placeholder = TakeMark();
    copy_ += listener_.Replace(placeholder, quoting);
    word.text += Mark(placeholder);
  } else if (c == '\\' && quoting != Quoting::kSingle) {
    ScanBackslash(word, quoting);
  } else if (c == '$' && expands) {
    ScanDollar(word, quoting);
  } else if (c == '`' && expands) {
    ScanBackticks(word, quoting);
  } else if (c == '\'' && quoting == Quoting::kNone) {
    ScanQuotation(word, Quoting::kSingle);
  } else if (c == '"' &&
             (quoting == Quoting::kNone || quoting == Quoting::kBraces)) {
    ScanQuotation(word, Quoting::kDouble);
  } else {
    word.text += Copy(1);
  }
}

void WordScanner::ScanBackslash(ScriptWord& word, Quoting quoting) {
  Copy(1);
  if (rest_.starts_with(kMarkEdge) && quoting == Quoting::kNone) {
    // An escaped placeholder stays as literal text.
    const std::string placeholder = TakeMark();
    copy_ += placeholder;
    word.text += placeholder;
  } else if (rest_.starts_with(kMarkEdge)) {
    // Double the backslash, so that it does not escape what replaces the mark.
    copy_ += '\\';
    word.text += '\\';
  } else if (!rest_.empty()) {
    const char c = Copy(1).front();
    word.expands |= quoting == Quoting::kDollarSingle;
    result_.needs_bash |= quoting == Quoting::kDollarSingle && c == '\'';
    if (quoting != Quoting::kNone && !IsOneOf(c, "$`\"\\\n")) word.text += '\\';
    if (c != '\n') word.text += c;
  }
}

void WordScanner::ScanQuotation(ScriptWord& word, Quoting quoting) {
  const std::string_view quote = Copy(1);
  while (!rest_.empty() && !rest_.starts_with(quote)) ScanPart(word, quoting);
  Copy(1);
}

void WordScanner::ScanDollar(ScriptWord& word, Quoting quoting) {
  const Nesting nesting(*this);
  // Escape a $ before a mark, so that it does not join what replaces the mark.
  if (rest_.size() > 1 && rest_[1] == kMarkEdge) copy_ += '\\';
  Copy(1);
  if (StartsArithmetic(rest_) || rest_.starts_with('[')) {
    ScanArithmetic(rest_.starts_with('[') ? ']' : ')');
    AddExpansion(word, "", /*holds_value=*/false, quoting);
  } else if (rest_.starts_with('(')) {
    Copy(1);
    AddExpansion(word, "", ScanCommands(/*in_parentheses=*/true), quoting);
    Copy(1);
  } else if (rest_.starts_with('{')) {
    ScanBraces(word, quoting);
  } else if (rest_.starts_with('\'') && quoting == Quoting::kNone) {
    ScanQuotation(word, Quoting::kDollarSingle);
  } else if (const std::string name = CopyVariableName(/*in_braces=*/false);
             !name.empty()) {
    AddExpansion(word, name, listener_.MayHoldValue(name), quoting);
  } else {
    word.text += '$';
  }
}

std::string WordScanner::CopyVariableName(bool in_braces) {
  if (rest_.empty()) return "";
  const char c = rest_.front();
  if (IsOneOf(c, "@*#?$!-") || (absl::ascii_isdigit(c) && !in_braces)) {
    return std::string(Copy(1));
  }
  return std::string(
      Copy(std::ranges::find_if_not(rest_, IsNameCharacter) - rest_.begin()));
}

void WordScanner::ScanBraces(ScriptWord& word, Quoting quoting) {
  Copy(1);
  // Bash evaluates text in ${!name}, ${name[expression]} and ${name@P}.
  const bool is_length = rest_.starts_with('#');
  result_.evaluates_text |= rest_.starts_with('!');
  if (is_length || rest_.starts_with('!')) Copy(1);
  const std::string name = CopyVariableName(/*in_braces=*/true);
  if (rest_.starts_with('[')) {
    const size_t end = rest_.find_first_not_of("0123456789@*-", 1);
    const bool is_fixed = end != rest_.npos && rest_[end] == ']';
    result_.evaluates_text |= !is_fixed;
    if (is_fixed) Copy(end + 1);
  }
  result_.evaluates_text |= rest_.starts_with("@P");
  ScriptWord inner;
  // In ${name:offset:length}, the offset and the length are arithmetic.
  if (rest_.size() > 1 && rest_[0] == ':' && !IsOneOf(rest_[1], "-=?+")) {
    ScanArithmetic('}');
  } else {
    while (!rest_.empty() && !rest_.starts_with('}')) {
      const bool is_quote = rest_.starts_with('\'') || rest_.starts_with("$'");
      ScanPart(inner, is_quote && quoting == Quoting::kNone ? quoting
                                                            : Quoting::kBraces);
    }
    Copy(1);
  }
  const bool holds_value = listener_.MayHoldValue(name) || HasMark(inner.text);
  AddExpansion(word, name, holds_value && !is_length, quoting);
}

// Scans `COMMANDS`. The shell removes one level of backslashes before it parses
// the commands.
void WordScanner::ScanBackticks(ScriptWord& word, Quoting quoting) {
  const std::string_view escaped =
      quoting == Quoting::kDouble ? "$`\\\"" : "$`\\";
  Copy(1);
  std::string commands;
  size_t end = 0;
  for (; end < rest_.size() && rest_[end] != '`'; ++end) {
    if (rest_[end] == '\\' && end + 1 < rest_.size() &&
        IsOneOf(rest_[end + 1], escaped)) {
      ++end;
    }
    commands += rest_[end];
  }
  const std::string_view typed = Take(end);
  bool has_value = false;
  const std::string copy = CopyOf(
      commands, [&] { has_value = ScanCommands(/*in_parentheses=*/false); });
  copy_ += copy == commands
               ? std::string(typed)
               : absl::StrReplaceAll(copy, {{"\\", "\\\\"}, {"`", "\\`"}});
  Copy(1);
  AddExpansion(word, "", has_value, quoting);
}

void WordScanner::ScanArithmetic(char closer) {
  const Nesting nesting(*this);
  ScriptWord expression;
  Copy(1);
  while (!rest_.empty() && !rest_.starts_with(closer)) {
    const char c = rest_.front();
    result_.evaluates_text |= absl::ascii_isalpha(c) || IsOneOf(c, "_$`");
    if (c == '(' || c == '[') {
      ScanArithmetic(c == '(' ? ')' : ']');
    } else {
      ScanPart(expression, Quoting::kArithmetic);
    }
  }
  Copy(1);
}

}  // namespace drover
