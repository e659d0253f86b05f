// A task that the configuration defines as a command with placeholders for the
// job's arguments.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace drover {

struct Arity {
  size_t required = 0;
  bool takes_more = true;

  // Returns INVALID_ARGUMENT if a job may not have `given` arguments.
  absl::Status Check(size_t given) const;
};

// In `command`, "{1}", "{2}" and so on stand for one argument each, anywhere in
// a word, and the word "{args}" stands for all of them. "{{1}}" gives the text
// "{1}". Other braces, as in "${1}", are left as they are.
//
// An argument is never split or expanded. One that would begin a word with "-"
// gets "./" in front, so that a file called -rf is not taken for an option.
// That is not done after a word "--", or if `options_in_args` is set.
struct TaskTemplate {
  std::vector<std::string> command;
  std::map<std::string, std::string> env;
  // The working directory, or empty to use the worker's.
  std::string cwd;
  // Whether arguments that begin with "-" are options or numbers, not files.
  bool options_in_args = false;
  // The name or number of the user to run as, or empty to use the worker's.
  std::string run_as;

  // Refuses a template that would let an argument choose the program or be run
  // as code.
  absl::Status Validate() const;

  Arity arity() const;

  // Returns the argv for a job with these arguments, or an error if their
  // number is wrong or one of them is not safe. The template must have passed
  // Validate.
  absl::StatusOr<std::vector<std::string>> Expand(
      const std::vector<std::string>& args) const;
};

}  // namespace drover
