#include "client/cli/item_template.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/job_spec.h"
#include "client/cli/text.h"

namespace drover::cli {
namespace {

std::string WithoutExtension(const std::string& path) {
  const size_t last = path.find_last_of("./");
  return last != path.npos && path[last] == '.' ? path.substr(0, last) : path;
}

std::string BaseName(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

// As dirname(1).
std::string FolderOf(const std::string& path) {
  const size_t slash = path.rfind('/', path.find_last_not_of('/'));
  if (slash == path.npos) return ".";
  const size_t last = path.find_last_not_of('/', slash);
  return last == path.npos ? "/" : path.substr(0, last + 1);
}

struct Placeholder {
  std::string_view text;
  // Holds its value in a script. Unlike $1, it survives functions and `shift`.
  const char* variable;
  std::string (*value)(const Item& item);
};

constexpr std::array kPlaceholders{
    Placeholder{"{}", "drover_item",
                [](const Item& item) { return item.text; }},
    Placeholder{"{.}", "drover_root",
                [](const Item& item) { return WithoutExtension(item.text); }},
    Placeholder{"{/}", "drover_name",
                [](const Item& item) { return BaseName(item.text); }},
    Placeholder{"{//}", "drover_folder",
                [](const Item& item) { return FolderOf(item.text); }},
    Placeholder{
        "{/.}", "drover_stem",
        [](const Item& item) { return WithoutExtension(BaseName(item.text)); }},
    Placeholder{"{#}", "drover_number",
                [](const Item& item) { return absl::StrCat(item.sequence); }},
};

// The index of the placeholder that `text` begins with.
std::optional<size_t> PlaceholderAt(std::string_view text) {
  for (size_t i = 0; i < kPlaceholders.size(); ++i) {
    if (text.starts_with(kPlaceholders[i].text)) return i;
  }
  return std::nullopt;
}

enum class Context { kBare, kSingleQuotes, kDoubleQuotes, kArithmetic };

// Follows a script's quotes and substitutions.
class Quoting {
 public:
  // Moves past the token that `script` begins with, and returns its length.
  size_t Step(std::string_view script) {
    const char c = script.front();
    const Open inside = open_.back();
    if (inside.context == Context::kSingleQuotes) {
      if (c == '\'') open_.pop_back();
    } else if (c == '\\') {
      return 2;
    } else if (c == inside.closer) {
      open_.pop_back();
    } else if (script.starts_with("$(")) {
      const bool sum = script.starts_with("$((");
      open_.push_back({')', sum ? Context::kArithmetic : Context::kBare});
      return 2;
    } else if (c == '"' || c == '`') {
      open_.push_back({c, c == '"' ? Context::kDoubleQuotes : Context::kBare});
    } else if (inside.context != Context::kDoubleQuotes) {
      if (c == '\'') open_.push_back({c, Context::kSingleQuotes});
      if (c == '(') open_.push_back({')', inside.context});
    }
    return 1;
  }

  Context context() const { return open_.back().context; }

 private:
  struct Open {
    char closer;
    Context context;
  };

  // Innermost last. Nothing closes the first, as a script has no NUL.
  std::vector<Open> open_ = {{'\0', Context::kBare}};
};

// The script with `replace(index, context)` for each placeholder.
template <typename Replace>
std::string RewriteScript(std::string_view rest, const Replace& replace) {
  std::string script;
  for (Quoting quoting; !rest.empty();) {
    if (const auto index = PlaceholderAt(rest)) {
      script += replace(*index, quoting.context());
      rest.remove_prefix(kPlaceholders[*index].text.size());
    } else {
      const std::string_view token = rest.substr(0, quoting.Step(rest));
      script += token;
      rest.remove_prefix(token.size());
    }
  }
  return script;
}

// What expands, in that context, to exactly the variable's value.
std::string Reference(const char* variable, Context context) {
  if (context == Context::kBare) return absl::StrCat("\"$", variable, "\"");
  if (context == Context::kSingleQuotes) {
    return absl::StrCat("'\"$", variable, "\"'");
  }
  return absl::StrCat("${", variable, "}");
}

// Arithmetic evaluates its operands, so only a number may get there.
std::string RequireNumber(const char* variable) {
  return absl::StrCat("case ${", variable,
                      "#-} in ''|*[!0-9]*) echo 'drover: an item in $((...)) "
                      "must be a whole number' >&2; exit 2;; esac; ");
}

}  // namespace

bool HasPlaceholder(std::string_view word) {
  return std::ranges::any_of(kPlaceholders, [word](const Placeholder& each) {
    return word.find(each.text) != word.npos;
  });
}

std::string FillIn(std::string_view text, const Item& item) {
  std::string filled;
  while (!text.empty()) {
    if (const auto index = PlaceholderAt(text)) {
      filled += kPlaceholders[*index].value(item);
      text.remove_prefix(kPlaceholders[*index].text.size());
    } else {
      filled += text.front();
      text.remove_prefix(1);
    }
  }
  return filled;
}

ItemTemplate::ItemTemplate(std::vector<std::string> words, bool shell)
    : words_(std::move(words)), shell_(shell) {
  if (std::ranges::none_of(words_, HasPlaceholder)) words_.emplace_back("{}");
  if (!shell_) return;

  std::set<size_t> numbers;
  const std::string body = RewriteScript(
      absl::StrJoin(words_, " "), [&](size_t index, Context context) {
        const char* variable = kPlaceholders[index].variable;
        if (std::ranges::find(arguments_, index) == arguments_.end()) {
          arguments_.push_back(index);
          absl::StrAppend(&script_, variable, "=$", arguments_.size(), "; ");
        }
        if (context == Context::kArithmetic && numbers.insert(index).second) {
          script_ += RequireNumber(variable);
        }
        return Reference(variable, context);
      });
  script_ += body;
}

std::vector<std::string> ItemTemplate::Expand(const Item& item) const {
  std::vector<std::string> words;
  if (shell_) {
    for (const size_t index : arguments_) {
      words.push_back(kPlaceholders[index].value(item));
    }
    return ShellCommand(script_, std::move(words));
  }
  for (const std::string& word : words_) words.push_back(FillIn(word, item));
  return words;
}

std::string ItemTemplate::ShowScript(const Item& item) const {
  return Printable(RewriteScript(
      absl::StrJoin(words_, " "), [&item](size_t index, Context context) {
        const std::string value = kPlaceholders[index].value(item);
        const std::string word = ShellWord(value);
        const char* leave = "";
        if (word != value && context == Context::kSingleQuotes) leave = "'";
        if (word != value && context == Context::kDoubleQuotes) leave = "\"";
        return absl::StrCat(leave, word, leave);
      }));
}

}  // namespace drover::cli
