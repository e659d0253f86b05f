#include "client/cli/item_template.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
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

enum class Context {
  kBare,
  kSingleQuotes,
  kDoubleQuotes,
  kArithmetic,
  kHereDocument
};

constexpr std::string_view kWordBreaks = " \t\n;&|()<>";

bool StartsWithWord(std::string_view text, std::string_view word) {
  return text.starts_with(word) &&
         (text.size() == word.size() ||
          kWordBreaks.find(text[word.size()]) != text.npos);
}

// Copies a script with a replacement for each placeholder, following its
// quotes, substitutions, comments and here-documents.
class ScriptRewriter {
 public:
  // Takes the placeholder's index.
  using Replace = std::function<std::string(size_t, Context)>;

  static std::string Rewrite(std::string_view script, const Replace& replace,
                             Context context = Context::kBare) {
    ScriptRewriter rewriter(script, replace, context);
    while (!rewriter.rest_.empty()) rewriter.Step();
    return std::move(rewriter.copy_);
  }

 private:
  struct Open {
    char closer = '\0';
    Context context = Context::kBare;
    // Whether it is $(...), ${...} or another part of a word.
    bool in_word = true;
    // How many `case` commands are open, in which a ) ends only a pattern.
    int cases = 0;
  };

  struct HereDocument {
    std::string delimiter;
    bool strips_tabs = false;
    bool quoted = false;
    // If it is set, a quoted one is copied as an unquoted one that ends so.
    std::string new_delimiter;
  };

  ScriptRewriter(std::string_view script, const Replace& replace,
                 Context context)
      : rest_(script), replace_(replace), open_{{.context = context}} {}

  std::string_view Take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void Copy(size_t count) { copy_ += Take(count); }

  void Enter(size_t length, Open open) {
    Copy(length);
    open_.push_back(open);
    at_word_ = at_command_ = open.closer != '}';
  }

  void Step() {
    const char c = rest_.front();
    const Open inside = open_.back();
    const bool commands =
        inside.context == Context::kBare && inside.closer != '}';
    if (commands && StepBetweenWords()) return;
    at_word_ = at_command_ = false;
    if (const auto index = PlaceholderAt(rest_)) {
      copy_ += replace_(*index, inside.context);
      Take(kPlaceholders[*index].text.size());
    } else if (c == inside.closer) {
      Copy(1);
      open_.pop_back();
      at_word_ = at_command_ = !inside.in_word;
    } else if (inside.context == Context::kSingleQuotes) {
      Copy(1);
    } else if (rest_.starts_with("$(")) {
      const bool sum = rest_.starts_with("$((");
      Enter(2, {')', sum ? Context::kArithmetic : Context::kBare});
    } else if (rest_.starts_with("${") && !PlaceholderAt(rest_.substr(1))) {
      Enter(2, {'}', inside.context});
    } else if (c == '`') {
      Enter(1, {c, Context::kBare});
    } else if (c == '"' && inside.context != Context::kHereDocument) {
      const bool sum = inside.context == Context::kArithmetic;
      Enter(1, {c, sum ? Context::kArithmetic : Context::kDoubleQuotes});
    } else if (c == '\'' && inside.context == Context::kBare) {
      Enter(1, {c, Context::kSingleQuotes});
    } else if (c == '(' && inside.context == Context::kArithmetic) {
      Enter(1, {')', inside.context});
    } else {
      Copy(c == '\\' ? 2 : 1);
    }
  }

  // False if what comes next is a part of a word, or closes what is open.
  bool StepBetweenWords() {
    const char c = rest_.front();
    Open& inside = open_.back();
    if (rest_.starts_with("\\\n") || rest_.starts_with("<<<")) {
      Copy(c == '<' ? 3 : 2);
    } else if (c == '#' && at_word_) {
      Copy(rest_.find_first_of(inside.closer == '`' ? "\n`" : "\n"));
    } else if (rest_.starts_with("<<")) {
      AnnounceHereDocument();
    } else if (c == '(') {
      Enter(1, {')', Context::kBare, /*in_word=*/false});
    } else if (kWordBreaks.find(c) != kWordBreaks.npos) {
      if (c == inside.closer && inside.cases == 0) return false;
      Copy(1);
      at_word_ = true;
      if (c != ' ' && c != '\t') at_command_ = c != '<' && c != '>';
      if (c != '\n') return true;
      for (const HereDocument& document : std::exchange(announced_, {})) {
        CopyHereDocument(document);
      }
    } else {
      return at_command_ && StepOverKeyword();
    }
    return true;
  }

  bool StepOverKeyword() {
    int& cases = open_.back().cases;
    if (StartsWithWord(rest_, "case")) ++cases;
    if (StartsWithWord(rest_, "esac") && cases > 0) --cases;
    for (const std::string_view word :
         {"if", "then", "elif", "else", "while", "until", "do", "{", "!"}) {
      if (!StartsWithWord(rest_, word)) continue;
      Copy(word.size());
      return true;
    }
    return false;
  }

  void AnnounceHereDocument() {
    HereDocument document{.strips_tabs = rest_.starts_with("<<-")};
    Copy(rest_.find_first_not_of(" \t", document.strips_tabs ? 3 : 2));
    size_t end = 0;
    for (char quote = '\0'; end < rest_.size(); ++end) {
      const char c = rest_[end];
      if (quote == '\0' && kWordBreaks.find(c) != kWordBreaks.npos) break;
      if (quote == '\0' ? c == '\'' || c == '"' : c == quote) {
        quote = quote == '\0' ? c : '\0';
        document.quoted = true;
      } else if (quote == '\0' && c == '\\' && end + 1 < rest_.size()) {
        document.delimiter += rest_[++end];
        document.quoted = true;
      } else {
        document.delimiter += c;
      }
    }
    const std::string_view word = Take(end);
    // No variable is expanded in a quoted one.
    if (document.quoted && HasPlaceholder(rest_)) {
      document.new_delimiter = "END";
      while (rest_.find(document.new_delimiter) != rest_.npos) {
        document.new_delimiter += '_';
      }
    }
    copy_ += document.new_delimiter.empty() ? word : document.new_delimiter;
    announced_.push_back(std::move(document));
  }

  void CopyHereDocument(const HereDocument& document) {
    std::string body;
    std::string_view last_line;
    while (!rest_.empty() && last_line.empty()) {
      std::string_view text = rest_.substr(0, rest_.find('\n'));
      const std::string_view line = Take(text.size() + 1);
      while (document.strips_tabs && text.starts_with('\t')) {
        text.remove_prefix(1);
      }
      if (text == document.delimiter) {
        last_line = line;
      } else {
        body += line;
      }
    }
    const bool unquote = !document.new_delimiter.empty();
    if (unquote) {
      body = absl::StrReplaceAll(body,
                                 {{"\\", "\\\\"}, {"$", "\\$"}, {"`", "\\`"}});
    }
    copy_ += Rewrite(body, replace_, Context::kHereDocument);
    if (last_line.empty()) return;
    copy_ += unquote ? document.new_delimiter + "\n" : std::string(last_line);
  }

  std::string_view rest_;
  const Replace& replace_;
  std::string copy_;
  // Innermost last. Nothing closes the first, as a script has no NUL.
  std::vector<Open> open_;
  // Those whose bodies begin on the next line.
  std::vector<HereDocument> announced_;
  // Whether a word, and a command, would begin here.
  bool at_word_ = true;
  bool at_command_ = true;
};

// Whether a terminal can be given it as it is.
bool IsPlainText(const std::string& script) {
  const std::string line =
      absl::StrReplaceAll(script, {{"\n", " "}, {"\t", " "}});
  return Printable(line) == line;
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
  const std::string body = ScriptRewriter::Rewrite(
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
  const std::string typed = absl::StrJoin(words_, " ");
  bool faithful = true;
  std::string shown =
      ScriptRewriter::Rewrite(typed, [&](size_t index, Context context) {
        const std::string value = kPlaceholders[index].value(item);
        const std::string word = ShellWord(value);
        // Nothing quotes in these two, and a line may end a here-document.
        if (context == Context::kArithmetic) {
          faithful &= word == value &&
                      value.find_first_not_of("-0123456789") == value.npos;
        } else if (context == Context::kHereDocument) {
          faithful &= word == value && typed.find(value) == typed.npos &&
                      !value.starts_with("END");
        }
        const char* leave = "";
        if (word != value && context == Context::kSingleQuotes) leave = "'";
        if (word != value && context == Context::kDoubleQuotes) leave = "\"";
        return absl::StrCat(leave, word, leave);
      });
  if (faithful && IsPlainText(shown)) return shown;

  std::vector<std::string> argv = Expand(item);
  for (std::string& word : argv) {
    word = word == script_ && IsPlainText(word)
               ? "'" + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + "'"
               : ShellWord(word);
  }
  return absl::StrJoin(argv, " ");
}

}  // namespace drover::cli
