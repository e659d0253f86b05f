#include "client/base/command_template.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/base/marks.h"
#include "client/base/status_macros.h"

namespace drover {
namespace {

bool IsWholeNumber(absl::string_view text) {
  absl::ConsumePrefix(&text, "-");
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

}  // namespace

absl::StatusOr<CommandTemplate> CommandTemplate::Make(
    const std::vector<std::string>& words, const TemplateRules& rules) {
  DROVER_ASSIGN_OR_RETURN(GuardedCommand command, GuardCommand(words, rules));
  return CommandTemplate(std::move(command));
}

absl::StatusOr<std::vector<std::string>> CommandTemplate::Expand(
    const ValueOf& value_of, Dashes dashes) const {
  std::vector<std::string> argv;
  for (const std::string& marked : command_.words) {
    std::string& word = argv.emplace_back();
    const std::vector<std::string> pieces = SplitAtMarks(marked);
    for (size_t i = 1; i < pieces.size(); i += 2) {
      word += pieces[i - 1];
      const std::string& placeholder = pieces[i];
      std::string value = value_of(placeholder);
      if (dashes == Dashes::kMakePath && word.empty() &&
          value.starts_with('-') &&
          !IsRestricted(placeholder, &Restrictions::whole_number)) {
        value.insert(0, "./");
      }
      DROVER_RETURN_IF_ERROR(Check(placeholder, value, word.empty()));
      word += value;
    }
    word += pieces.back();
    if (marked == "--") dashes = Dashes::kKeep;
  }
  return argv;
}

bool CommandTemplate::IsRestricted(const std::string& placeholder,
                                   bool Restrictions::* restriction) const {
  return std::ranges::any_of(command_.restrictions, [&](const auto& entry) {
    return (entry.first == placeholder || entry.first == kAnyPlaceholder) &&
           entry.second.*restriction;
  });
}

absl::Status CommandTemplate::Check(const std::string& placeholder,
                                    const std::string& value,
                                    bool begins_word) const {
  const auto refuse = [&](const auto&... reason) {
    return absl::InvalidArgumentError(absl::StrCat(placeholder, reason...));
  };
  if (IsRestricted(placeholder, &Restrictions::whole_number) &&
      !IsWholeNumber(value)) {
    return refuse(
        " must be a whole number, as the script uses it in arithmetic");
  }
  if (IsRestricted(placeholder, &Restrictions::no_leading_dash) &&
      begins_word && value.starts_with('-')) {
    return refuse(" begins with a dash, so it would be an option that could ",
                  "run code; for a file, write ./", placeholder);
  }
  if (IsRestricted(placeholder, &Restrictions::no_pipe) &&
      absl::StrContains(value, '|')) {
    return refuse(" has a |, so perl -n or -p could run it as a command; ",
                  "give perl the file as its standard input");
  }
  if (!IsRestricted(placeholder, &Restrictions::no_substitution)) {
    return absl::OkStatus();
  }
  for (const char* opening : {"`", "$(", "${", "$[", "<(", ">("}) {
    if (!absl::StrContains(value, opening)) continue;
    return refuse(" has ", opening, " in it, which bash could run where the ",
                  "script evaluates a variable, as in $((n + 1))");
  }
  return absl::OkStatus();
}

}  // namespace drover
