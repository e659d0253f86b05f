// A named task that is a command with holes for its arguments.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace drover {

// How many arguments a task takes.
struct Arity {
  size_t required = 0;
  bool takes_more = true;

  absl::Status Check(size_t given) const;
};

// In `command`, "{1}", "{2}", ... stand for one argument each, anywhere in a
// word, and the word "{args}" stands for all of them. "{{1}}" is the text
// "{1}". Other braces, as in "${1}", are left as they are.
//
// An argument is data. It is never split or expanded, and one that would begin
// a word with "-" is given as "./-...", so that a file called -rf is not taken
// for an option. That is left out after a word "--", and with
// `options_in_args`.
struct TaskTemplate {
  std::vector<std::string> command;
  std::map<std::string, std::string> env;
  // Empty for the worker's own.
  std::string cwd;
  // Arguments may begin with "-": they are options or numbers, not files.
  bool options_in_args = false;

  // Refuses a template that would let an argument choose the program or be run
  // as code.
  absl::Status Validate() const;

  Arity arity() const;

  // The argv for these arguments, or why they do not fit or are not safe. The
  // template must be valid.
  absl::StatusOr<std::vector<std::string>> Expand(
      const std::vector<std::string>& args) const;
};

}  // namespace drover
