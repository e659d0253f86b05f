// Finds what the words of a command are to the programs that run code or other
// programs: shells, interpreters, and wrappers such as env, timeout and ssh.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace drover {

// What differs between the items of `map` and the arguments of a task.
struct TemplateRules {
  // The placeholder that errors use in their examples.
  std::string example;
  // A placeholder whose value is always a number, if there is one.
  std::string counter;
  // Whether a value may name the file to run, as in "./{}" and "python3 {}".
  bool may_name_file_to_run = false;
};

// Words are given by their indexes in the command.
struct CommandSyntax {
  // The SCRIPT of "sh -c SCRIPT". The words after it, up to `end`, are its $0,
  // $1 and so on.
  struct Script {
    std::string shell;
    size_t word = 0;
    size_t end = 0;
  };

  std::vector<Script> scripts;
  // Words that must not begin with "-", as an option could run code.
  std::vector<size_t> operands;
  // Words that Perl may open, which runs those that begin or end with "|".
  std::vector<size_t> perl_files;
  // Whether its standard input is run as code.
  bool runs_input = false;
};

// `words` are marked text. If a value would be run, other than in a script that
// is listed, the error is INVALID_ARGUMENT and shows a safe form.
absl::StatusOr<CommandSyntax> ReadCommandSyntax(
    const std::vector<std::string>& words, const TemplateRules& rules);

// The error for a value that `program` would run. In `safe_form`, "{}" stands
// for the placeholder.
absl::Status RunAsCodeError(const std::string& program,
                            const std::string& safe_form,
                            const TemplateRules& rules);

}  // namespace drover
