#include "server/model/program_name.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/text.h"

namespace drover {
namespace {

constexpr size_t kMaxProgramBytes = 64;
// Only this much of a script is searched for its first command.
constexpr size_t kMaxScriptBytes = 1024;

constexpr auto kShells = std::to_array<std::string_view>(
    {"sh", "ash", "bash", "dash", "ksh", "zsh"});
// In a script, a command follows each of these words.
constexpr auto kWordsBeforeCommand =
    std::to_array<std::string_view>({"!", "{", "command", "do", "else", "exec",
                                     "if", "then", "time", "until", "while"});
// A command that begins with one of these only prepares for the real work.
constexpr auto kPreparingWords = std::to_array<std::string_view>(
    {".", ":", "[", "[[", "cd", "echo", "export", "false", "for", "printf",
     "set", "source", "test", "trap", "true", "ulimit", "umask", "unset"});

bool IsOneOf(std::string_view word, const auto& words) {
  return std::ranges::find(words, word) != words.end();
}

std::string_view BaseName(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

// Takes the text up to the first of `separators` that is outside quotes, and
// that separator, off the front of `text`.
std::string_view TakeUntil(std::string_view separators,
                           std::string_view& text) {
  size_t end = 0;
  for (char quote = 0; end < text.size(); ++end) {
    const char next = text[end];
    if (quote != 0) {
      if (next == quote) quote = 0;
    } else if (next == '\'' || next == '"') {
      quote = next;
    } else if (separators.find(next) != std::string_view::npos) {
      break;
    }
  }
  const std::string_view taken = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  return taken;
}

// Returns an empty string if it finds none. This need not parse every script
// rightly, as long as similar scripts get the same answer.
std::string_view FirstCommandOf(std::string_view script) {
  script = script.substr(0, kMaxScriptBytes);
  while (!script.empty()) {
    std::string_view command = TakeUntil(";&|()\n", script);
    while (!command.empty()) {
      const std::string_view word = TakeUntil(" \t", command);
      if (word.empty() || word.find('=') != std::string_view::npos ||
          IsOneOf(word, kWordsBeforeCommand))
        continue;
      // A lone digit is the rest of a redirection, as in 2>&1.
      if (IsOneOf(word, kPreparingWords) ||
          word.find_first_of("#$<>'\"") != std::string_view::npos ||
          (word.front() >= '0' && word.front() <= '9' && word.size() == 1))
        break;
      return word;
    }
  }
  return {};
}

}  // namespace

std::string ProgramOf(const v1::Command& command) {
  const auto& argv =
      command.argv().empty() ? command.raw_argv() : command.argv();
  std::string_view program = BaseName(argv[0]);
  if (argv.size() > 2 && argv[1] == "-c" && IsOneOf(program, kShells)) {
    const std::string_view first = BaseName(FirstCommandOf(argv[2]));
    if (!first.empty()) program = first;
  }
  return Printable(program, kMaxProgramBytes);
}

}  // namespace drover
