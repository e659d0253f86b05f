// Works out which words of a command would be run as code, by following the
// options of shells, interpreters and wrappers such as env, timeout and ssh. A
// "value" here is the text that will replace a placeholder.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace drover {

// The rules that differ between `drover map` and the templates of tasks.
struct TemplateRules {
  // The placeholder that errors use in their examples.
  std::string example;
  // A placeholder whose value is always a number, if there is one.
  std::string counter;
  // Whether a value may name the file to run, as in "./{}" and "python3 {}".
  bool may_name_file_to_run = false;
};

// The words of a command that need care. Each is given by its index.
struct CommandSyntax {
  // A call such as "sh -c SCRIPT". `word` is the SCRIPT, and the words after it
  // and before `end` are its $0, $1 and so on.
  struct Script {
    std::string shell;
    size_t word = 0;
    size_t end = 0;
  };

  std::vector<Script> scripts;
  // Words that must not begin with "-", because the program would read them as
  // options, and an option could run code.
  std::vector<size_t> operands;
  // Words that Perl may open as files. Perl runs a name that begins or ends
  // with "|" as a command.
  std::vector<size_t> perl_files;
  // Whether the command runs its standard input as code.
  bool runs_input = false;
};

// Analyses `words`, which are marked text (see marks.h). If a value would be
// run as code, it returns INVALID_ARGUMENT with an example of a safe form.
// Values in `scripts` are no error: the caller must guard those scripts.
absl::StatusOr<CommandSyntax> ReadCommandSyntax(
    const std::vector<std::string>& words, const TemplateRules& rules);

// Returns the error for a value that `program` would run. In `safe_form`, "{}"
// stands for the placeholder.
absl::Status RunAsCodeError(const std::string& program,
                            const std::string& safe_form,
                            const TemplateRules& rules);

}  // namespace drover
