// Rewrites the shell scripts in a command so that no shell parses the value of
// a placeholder as code. Where rewriting is not enough, it works out which
// values must be refused.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/command_syntax.h"

namespace drover {

// The conditions that a placeholder's value must meet to be safe.
struct Restrictions {
  bool whole_number = false;
  bool no_leading_dash = false;
  bool no_pipe = false;
  // The value must not contain $(...) or the like, which bash runs in any text
  // that it evaluates.
  bool no_substitution = false;
};

struct GuardedCommand {
  // The rewritten command as marked text. No script in it has a mark.
  std::vector<std::string> words;
  // The key is a placeholder. The entry for kAnyPlaceholder applies to all.
  std::map<std::string, Restrictions> restrictions;
  // Whether code that a script passes to another shell or eval was rewritten.
  bool has_nested_code = false;
};

// Guards `words`, which are marked text (see marks.h). Each value that a script
// uses becomes an argument of its shell, which the script moves to a variable:
//   sh -c 'gzip {}'
// becomes
//   sh -c 'drover_1=${1}; shift 1; gzip "${drover_1}"' sh {}
// The errors are like those of ReadCommandSyntax.
absl::StatusOr<GuardedCommand> GuardCommand(
    const std::vector<std::string>& words, const TemplateRules& rules);

}  // namespace drover
