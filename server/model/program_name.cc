#include "server/model/program_name.h"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"
#include "client/base/known_programs.h"
#include "client/base/text.h"

// Nothing here need parse every command rightly, as long as similar commands
// get the same answer.

namespace drover {
namespace {

using CommandWords = std::span<const std::string>;

constexpr size_t kMaxProgramBytes = 64;
// These limit the search for the program.
constexpr size_t kMaxScriptBytes = 1024;
constexpr int kMaxLeadingWords = 64;
constexpr int kMaxNestedScripts = 3;

// In a script, a command follows each of these words.
constexpr auto kWordsBeforeCommand = std::to_array<std::string_view>(
    {"!", "{", "do", "elif", "else", "if", "then", "until", "while"});
// A command that begins with one of these is not the script's real work. They
// must include all that script_guard.cc puts before a script.
constexpr auto kPreparingWords = std::to_array<std::string_view>(
    {".",       ":",        "[",    "[[",     "case",  "cd",
     "declare", "done",     "echo", "esac",   "exec",  "exit",
     "export",  "false",    "fi",   "for",    "local", "printf",
     "read",    "readonly", "set",  "shift",  "shopt", "source",
     "test",    "trap",     "true", "ulimit", "umask", "unset"});

bool IsOneOf(std::string_view word, const auto& words) {
  return std::ranges::find(words, word) != words.end();
}

bool HasAnyOf(std::string_view word, std::string_view characters) {
  return word.find_first_of(characters) != std::string_view::npos;
}

// Splits a script into commands, and those into words without their quotes.
class ScriptSplitter {
 public:
  // With `enters_substitutions`, the text in $(...) is split into commands too.
  // Otherwise it stays part of its word.
  ScriptSplitter(std::string_view script, bool enters_substitutions)
      : rest_(script.substr(0, kMaxScriptBytes)),
        enters_substitutions_(enters_substitutions) {}

  bool AtEnd() const { return rest_.empty(); }

  // Leaves out comments and redirections.
  std::vector<std::string> TakeCommand() {
    std::vector<std::string> words;
    while (!AtEnd()) {
      if (NextIsAnyOf(";&|()\n")) {
        Take();
        break;
      }
      if (NextIsAnyOf(" \t")) {
        Take();
      } else if (NextIsAnyOf("#")) {
        while (!AtEnd() && !NextIsAnyOf("\n")) Take();
      } else if (NextIsAnyOf("<>")) {
        while (NextIsAnyOf("<>& \t")) Take();
        TakeWord();
      } else {
        std::string word = TakeWord();
        const bool is_descriptor = word.size() == 1 && NextIsAnyOf("<>");
        if (!word.empty() && !is_descriptor) words.push_back(std::move(word));
      }
    }
    return words;
  }

 private:
  bool NextIsAnyOf(std::string_view characters) const {
    return HasAnyOf(rest_.substr(0, 1), characters);
  }

  char Take() {
    const char next = rest_.front();
    rest_.remove_prefix(1);
    return next;
  }

  std::string TakeWord() {
    std::string word;
    char quote = 0;
    while (!AtEnd() && (quote != 0 || !NextIsAnyOf(" \t;&|()<>\n"))) {
      const char next = Take();
      // Within single quotes, nothing is special but their end.
      const bool is_special = quote != '\'';
      if (quote != 0 && next == quote) {
        quote = 0;
      } else if (is_special && next == '\\' && !AtEnd()) {
        if (const char escaped = Take(); escaped != '\n') word += escaped;
      } else if (is_special && next == '$' && NextIsAnyOf("(")) {
        word += next;
        if (enters_substitutions_) break;
        SkipParentheses();
      } else if (quote == 0 && HasAnyOf("'\"`", {&next, 1})) {
        quote = next;
      } else {
        word += next;
      }
    }
    return word;
  }

  void SkipParentheses() {
    for (int open = 0; !AtEnd();) {
      const char next = Take();
      if (next == '(') ++open;
      if (next == ')' && --open == 0) return;
    }
  }

  std::string_view rest_;
  bool enters_substitutions_;
};

// Returns null for any other program.
const KnownProgram* FindShellOrWrapper(std::string_view name) {
  using Table = absl::flat_hash_map<std::string, const KnownProgram*>;
  static const Table* const kTable = new Table([] {
    Table table;
    for (const KnownProgram& program : kKnownPrograms) {
      if (program.kind != KnownProgram::Kind::kShell &&
          program.kind != KnownProgram::Kind::kWrapper)
        continue;
      for (const auto& each : absl::StrSplit(program.names, ' '))
        table[std::string(each)] = &program;
    }
    return table;
  }());
  const auto found = kTable->find(std::string(name));
  return found == kTable->end() ? nullptr : found->second;
}

// Whether `word` ends with one of `options`, so that the next word is its
// value. In "-Eu" that is -u, but in "-uE" the value of -u is "E".
bool AwaitsValue(std::string_view word, const char* options) {
  const std::vector<std::string> listed = absl::StrSplit(options, ' ');
  if (word.starts_with("--")) return IsOneOf(word, listed);
  for (size_t i = 1; i < word.size(); ++i) {
    if (IsOneOf(std::string{'-', word[i]}, listed)) return i + 1 == word.size();
  }
  return false;
}

// What a shell or a wrapper runs. At most one of the two is not empty.
struct InnerCommand {
  std::string_view script;
  CommandWords words;
};

InnerCommand ReadShellArguments(CommandWords words) {
  bool has_script = false;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (!word.starts_with('-') && !word.starts_with('+'))
      return {has_script ? std::string_view(word) : std::string_view(), {}};
    if (!word.starts_with("--") && HasAnyOf(word, "c")) has_script = true;
    if (AwaitsValue(word, "-o -O")) ++i;
  }
  return {};
}

InnerCommand ReadWrapperArguments(const KnownProgram& wrapper,
                                  CommandWords words) {
  size_t operands = wrapper.operands;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word.starts_with('-')) {
      if (AwaitsValue(word, wrapper.data_options)) {
        ++i;
      } else if (AwaitsValue(word, wrapper.code_options) &&
                 i + 1 < words.size()) {
        return {words[i + 1], {}};
      }
    } else if (operands > 0) {
      --operands;
    } else if (!HasAnyOf(word, "=")) {
      return {{}, words.subspan(i)};
    }
  }
  return {};
}

std::string FirstProgramIn(std::string_view script, int depth);

// `words` must not be empty. `depth` is the number of scripts around them.
std::string ProgramRunBy(CommandWords words, int depth) {
  while (true) {
    const std::string_view name = BaseName(words.front());
    const KnownProgram* known = FindShellOrWrapper(name);
    if (known == nullptr) return std::string(name);
    const InnerCommand inner =
        known->kind == KnownProgram::Kind::kShell
            ? ReadShellArguments(words.subspan(1))
            : ReadWrapperArguments(*known, words.subspan(1));
    if (inner.words.empty()) {
      const std::string program = FirstProgramIn(inner.script, depth + 1);
      return program.empty() ? std::string(name) : program;
    }
    words = inner.words;
  }
}

// Returns an empty string if it finds none. A command in $(...) usually only
// works out an argument, so it counts only if there is no other.
std::string FirstProgramIn(std::string_view script, int depth) {
  if (depth > kMaxNestedScripts) return {};
  for (const bool enters_substitutions : {false, true}) {
    ScriptSplitter splitter(script, enters_substitutions);
    while (!splitter.AtEnd()) {
      const std::vector<std::string> words = splitter.TakeCommand();
      const auto first = std::ranges::find_if(words, [](const auto& word) {
        return !HasAnyOf(word, "=") && !IsOneOf(word, kWordsBeforeCommand);
      });
      if (first == words.end()) continue;
      std::string program = ProgramRunBy({first, words.end()}, depth);
      if (!program.empty() && !IsOneOf(program, kPreparingWords) &&
          !HasAnyOf(program, "$}"))
        return program;
    }
  }
  return {};
}

}  // namespace

std::string ProgramOf(const v1::Command& command) {
  const auto& argv =
      command.argv().empty() ? command.raw_argv() : command.argv();
  // Most commands are not copied.
  if (const std::string_view name = BaseName(argv[0]);
      FindShellOrWrapper(name) == nullptr)
    return Printable(name, kMaxProgramBytes);
  const std::vector<std::string> words(
      argv.begin(), argv.begin() + std::min(argv.size(), kMaxLeadingWords));
  return Printable(ProgramRunBy(words, /*depth=*/0), kMaxProgramBytes);
}

}  // namespace drover
