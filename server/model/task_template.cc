#include "server/model/task_template.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace drover {
namespace {

constexpr std::string_view kAllArguments = "{args}";

// Literal text, then the argument with this number if it is not 0.
struct Piece {
  std::string text;
  size_t argument = 0;
};

// The N of a "{N}" at the front of `text`, which is then skipped.
std::optional<size_t> ConsumePlaceholder(std::string_view& text) {
  const size_t end = text.find_first_not_of("0123456789", 1);
  if (!text.starts_with('{') || end < 2 || end > 4 || text[end] != '}' ||
      text[1] == '0')
    return {};
  const size_t number = std::stoul(std::string(text.substr(1, end - 1)));
  text.remove_prefix(end + 1);
  return number;
}

std::vector<Piece> SplitWord(std::string_view word) {
  std::vector<Piece> pieces(1);
  while (!word.empty()) {
    std::string_view inner = word.substr(1);
    if (const auto quoted = ConsumePlaceholder(inner);
        quoted && word.front() == '$') {
      absl::StrAppend(&pieces.back().text, "${", *quoted, "}");
      word = inner;
    } else if (quoted && word.front() == '{' && inner.starts_with('}')) {
      absl::StrAppend(&pieces.back().text, "{", *quoted, "}");
      word = inner.substr(1);
    } else if (const auto number = ConsumePlaceholder(word)) {
      pieces.back().argument = *number;
      pieces.emplace_back();
    } else {
      pieces.back().text += word.front();
      word.remove_prefix(1);
    }
  }
  return pieces;
}

bool HasPlaceholder(const std::string& word) {
  return word == kAllArguments || SplitWord(word).size() > 1;
}

bool ShellOptionTakesValue(std::string_view word) {
  if (word.starts_with("--"))
    return word == "--rcfile" || word == "--init-file";
  return (word.starts_with('-') || word.starts_with('+')) &&
         word.find_first_of("oO") != std::string_view::npos;
}

// The place of the script in "... sh -c SCRIPT", also behind env, nice, ssh and
// their like.
std::optional<size_t> FindShellScript(const std::vector<std::string>& command) {
  constexpr std::array<std::string_view, 7> kShells = {
      "sh", "bash", "dash", "zsh", "ksh", "ash", "fish"};
  bool shell = false;
  bool script_follows = false;
  for (size_t i = 0; i < command.size(); ++i) {
    const std::string& word = command[i];
    const bool option = word.starts_with('-') || word.starts_with('+');
    const bool option_value = i > 0 && ShellOptionTakesValue(command[i - 1]);
    if (script_follows && !option && !option_value) return i;
    if (shell && option && !word.starts_with("--") &&
        word.find('c') != std::string::npos) {
      script_follows = true;
    }
    shell = (shell && (option || option_value)) ||
            std::ranges::count(
                kShells, std::filesystem::path(word).filename().string()) > 0;
  }
  return script_follows ? std::optional(command.size()) : std::nullopt;
}

// Whether an argument would go into the code that follows -c, -e or --command,
// for the common programs that run such code.
bool PutsArgumentInCode(const std::vector<std::string>& command) {
  constexpr std::array<std::string_view, 10> kRunners = {
      "flock",  "su",   "runuser", "sg",   "script",
      "python", "perl", "ruby",    "node", "nodejs"};
  // Of the last of those so far.
  std::string runner;
  for (size_t i = 0; i < command.size(); ++i) {
    const std::string& word = command[i];
    const bool is_code =
        !runner.empty() &&
        (word.starts_with("--command=") || command[i - 1] == "-c" ||
         command[i - 1] == "-e" || command[i - 1] == "--command");
    if (is_code && HasPlaceholder(word)) return true;
    // Python gives all that follows to the code. The others take more options.
    if (is_code && runner == "python") return false;
    std::string program = std::filesystem::path(word).filename();
    program.erase(program.find_last_not_of("0123456789.") + 1);
    if (!is_code && std::ranges::count(kRunners, program) > 0) runner = program;
  }
  return false;
}

}  // namespace

absl::Status TaskTemplate::Validate() const {
  if (command.empty() || command.front().empty()) {
    return absl::InvalidArgumentError("the command is empty");
  }
  if (HasPlaceholder(command.front())) {
    return absl::InvalidArgumentError("an argument may not choose the program");
  }
  const std::optional<size_t> script = FindShellScript(command);
  if (PutsArgumentInCode(command) ||
      (script &&
       (*script == command.size() || HasPlaceholder(command[*script]) ||
        command[*script].find(kAllArguments) != std::string::npos))) {
    return absl::InvalidArgumentError(
        R"(a shell would parse the argument; pass it after the script, as in )"
        R"(["sh", "-c", 'gzip "$1"', "sh", "{1}"])");
  }
  for (const std::string& word : command) {
    if (word.find('\0') != std::string::npos) {
      return absl::InvalidArgumentError("the command has a NUL character");
    }
    if (word != kAllArguments &&
        word.find(kAllArguments) != std::string::npos) {
      return absl::InvalidArgumentError("{args} must be a word of its own");
    }
  }
  return absl::OkStatus();
}

absl::Status Arity::Check(size_t given) const {
  if (given == required || (given > required && takes_more))
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "the task takes ", takes_more ? "at least " : "", required,
      required == 1 ? " argument" : " arguments", ", not ", given));
}

Arity TaskTemplate::arity() const {
  Arity arity{.takes_more = std::ranges::count(command, kAllArguments) > 0};
  for (const std::string& word : command) {
    for (const Piece& piece : SplitWord(word)) {
      arity.required = std::max(arity.required, piece.argument);
    }
  }
  return arity;
}

absl::StatusOr<std::vector<std::string>> TaskTemplate::Expand(
    const std::vector<std::string>& args) const {
  if (absl::Status fits = arity().Check(args.size()); !fits.ok()) return fits;

  std::vector<std::string> argv;
  bool dashes_are_safe = options_in_args;
  const auto append = [&](std::string& word, const std::string& argument) {
    if (word.empty() && !dashes_are_safe && argument.starts_with('-'))
      word = "./";
    word += argument;
  };
  for (const std::string& word : command) {
    if (word == kAllArguments) {
      for (const std::string& argument : args)
        append(argv.emplace_back(), argument);
      continue;
    }
    argv.emplace_back();
    for (const Piece& piece : SplitWord(word)) {
      argv.back() += piece.text;
      if (piece.argument != 0) append(argv.back(), args[piece.argument - 1]);
    }
    dashes_are_safe = dashes_are_safe || word == "--";
  }
  return argv;
}

}  // namespace drover
