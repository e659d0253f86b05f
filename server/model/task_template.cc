#include "server/model/task_template.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "client/base/command_template.h"
#include "client/base/marks.h"
#include "client/base/status_macros.h"

namespace drover {
namespace {

constexpr std::string_view kAllArguments = "{args}";

// A part of a word: literal text, followed by the argument with this number
// unless the number is 0.
struct Piece {
  std::string text;
  size_t argument = 0;
};

// If `text` starts with "{N}", for N from 1 to 999, removes that and returns N.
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
    // A placeholder is literal text in "${1}" and in "{{1}}".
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

std::string MarkOfArgument(size_t number) {
  return Mark(absl::StrCat("{", number, "}"));
}

// Builds the command template for a job that has `count` arguments.
absl::StatusOr<CommandTemplate> MakeCommand(
    const std::vector<std::string>& command, size_t count) {
  std::vector<std::string> words;
  for (const std::string& word : command) {
    if (word == kAllArguments) {
      for (size_t i = 1; i <= count; ++i) words.push_back(MarkOfArgument(i));
      continue;
    }
    std::string& marked = words.emplace_back();
    for (const Piece& piece : SplitWord(word)) {
      marked += piece.text;
      if (piece.argument != 0) marked += MarkOfArgument(piece.argument);
    }
  }
  return CommandTemplate::Make(words, {.example = "{1}"});
}

}  // namespace

absl::Status TaskTemplate::Validate() const {
  // The template is tried with up to this many extra arguments. That is enough
  // for {args} to fill the operands of a wrapper such as `timeout`, and so
  // reach the program's position.
  constexpr size_t kMoreArguments = 3;
  if (command.empty() || command.front().empty())
    return absl::InvalidArgumentError("the command is empty");
  for (const std::string& word : command) {
    if (word.find('\0') != std::string::npos)
      return absl::InvalidArgumentError("the command has a NUL character");
    if (word != kAllArguments &&
        word.find(kAllArguments) != std::string::npos) {
      return absl::InvalidArgumentError(
          R"({args} must be a word of its own; give it to a script as in )"
          R"(["sh", "-c", 'gzip "$@"', "sh", "{args}"])");
    }
  }
  const size_t required = arity().required;
  for (size_t more = 0; more <= kMoreArguments; ++more)
    DROVER_RETURN_IF_ERROR(MakeCommand(command, required + more).status());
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
    for (const Piece& piece : SplitWord(word))
      arity.required = std::max(arity.required, piece.argument);
  }
  return arity;
}

absl::StatusOr<std::vector<std::string>> TaskTemplate::Expand(
    const std::vector<std::string>& args) const {
  DROVER_RETURN_IF_ERROR(arity().Check(args.size()));
  DROVER_ASSIGN_OR_RETURN(const CommandTemplate made,
                          MakeCommand(command, args.size()));
  return made.Expand(
      [&args](const std::string& placeholder) {
        return args[std::stoul(placeholder.substr(1)) - 1];
      },
      options_in_args ? CommandTemplate::Dashes::kKeep
                      : CommandTemplate::Dashes::kMakePath);
}

}  // namespace drover
