#include "client/cli/item_template.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/job_spec.h"

namespace drover::cli {
namespace {

struct Placeholder {
  std::string_view text;
  // Holds its value in a script. Unlike $1, it survives functions and `shift`.
  const char* variable;
  std::string (*value)(const Line& item);
};

constexpr std::array kPlaceholders{
    Placeholder{"{}", "drover_item",
                [](const Line& item) { return item.text; }},
};

// The index of the placeholder that `text` begins with.
std::optional<size_t> PlaceholderAt(std::string_view text) {
  for (size_t i = 0; i < kPlaceholders.size(); ++i) {
    if (text.starts_with(kPlaceholders[i].text)) return i;
  }
  return std::nullopt;
}

bool HasPlaceholder(std::string_view word) {
  return std::ranges::any_of(kPlaceholders, [word](const Placeholder& each) {
    return word.find(each.text) != word.npos;
  });
}

// Follows a script's quotes and command substitutions.
class Quoting {
 public:
  // Moves past the token that `script` begins with, and returns its length.
  size_t Step(std::string_view script) {
    const char c = script.front();
    const char inside = Inside();
    if (inside == '\'') {
      if (c == '\'') closers_.pop_back();
    } else if (c == '\\') {
      return 2;
    } else if (c == inside) {
      closers_.pop_back();
    } else if (script.starts_with("$(")) {
      closers_ += ')';
      return 2;
    } else if (c == '"' || c == '`' || (c == '\'' && inside != '"')) {
      closers_ += c;
    } else if (c == '(' && inside != '"') {
      closers_ += ')';
    }
    return 1;
  }

  // What expands, at this point, to exactly the variable's value.
  std::string Reference(const char* variable) const {
    if (Inside() == '"') return absl::StrCat("${", variable, "}");
    const char* leave = Inside() == '\'' ? "'" : "";
    return absl::StrCat(leave, "\"$", variable, "\"", leave);
  }

 private:
  char Inside() const { return closers_.empty() ? '\0' : closers_.back(); }

  // What ends each open construct, innermost last.
  std::string closers_;
};

}  // namespace

ItemTemplate::ItemTemplate(std::vector<std::string> words, bool shell)
    : words_(std::move(words)), shell_(shell) {
  if (std::ranges::none_of(words_, HasPlaceholder)) words_.emplace_back("{}");
  if (!shell_) return;

  const std::string written = absl::StrJoin(words_, " ");
  std::string preamble;
  std::string script;
  Quoting quoting;
  for (std::string_view rest = written; !rest.empty();) {
    if (const auto index = PlaceholderAt(rest)) {
      const Placeholder& placeholder = kPlaceholders[*index];
      if (std::ranges::find(arguments_, *index) == arguments_.end()) {
        arguments_.push_back(*index);
        absl::StrAppend(&preamble, placeholder.variable, "=$",
                        arguments_.size(), "; ");
      }
      script += quoting.Reference(placeholder.variable);
      rest.remove_prefix(placeholder.text.size());
    } else {
      const std::string_view token = rest.substr(0, quoting.Step(rest));
      script += token;
      rest.remove_prefix(token.size());
    }
  }
  words_ = {preamble + script};
}

std::vector<std::string> ItemTemplate::Expand(const Line& item) const {
  std::vector<std::string> words;
  if (shell_) {
    for (const size_t index : arguments_) {
      words.push_back(kPlaceholders[index].value(item));
    }
    return ShellCommand(words_.front(), std::move(words));
  }
  for (std::string_view rest : words_) {
    std::string& word = words.emplace_back();
    while (!rest.empty()) {
      if (const auto index = PlaceholderAt(rest)) {
        word += kPlaceholders[*index].value(item);
        rest.remove_prefix(kPlaceholders[*index].text.size());
      } else {
        word += rest.front();
        rest.remove_prefix(1);
      }
    }
  }
  return words;
}

}  // namespace drover::cli
