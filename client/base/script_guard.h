// Rewrites a command so that no shell in it parses a value, and finds what the
// values must be like for the rest of it to take them as data.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/command_syntax.h"

namespace drover {

// What a placeholder's value must be like.
struct Restrictions {
  bool whole_number = false;
  bool no_leading_dash = false;
  bool no_pipe = false;
  // It has no $(...) or the like, which bash runs in text that it evaluates.
  bool no_substitution = false;
};

struct GuardedCommand {
  // Marked text, in which no script has a mark.
  std::vector<std::string> words;
  // By placeholder. Those of kAnyPlaceholder apply to all.
  std::map<std::string, Restrictions> restrictions;
  // Whether a script has code for another shell or for eval that was rewritten.
  bool has_nested_code = false;
};

// `words` are marked text. Each value that a script uses becomes an argument of
// its shell, which the script's first commands move to a variable. Errors are
// as for ReadCommandSyntax.
absl::StatusOr<GuardedCommand> GuardCommand(
    const std::vector<std::string>& words, const TemplateRules& rules);

}  // namespace drover
