// Fills the placeholders of a command with values, so that a value is always
// data and is never run as code. It serves both the items of `drover map` and
// the arguments of tasks. docs/placeholders.md has the rules.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/command_syntax.h"
#include "client/base/script_guard.h"

namespace drover {

// Make checks and rewrites the command once, with script_guard.h. Expand then
// fills it in for each set of values.
class CommandTemplate {
 public:
  using ValueOf = std::function<std::string(const std::string& placeholder)>;

  // What to do with a value that would begin a word with "-".
  enum class Dashes {
    kKeep,
    // Puts "./" before the value, unless it follows the word "--" or must be a
    // number.
    kMakePath,
  };

  // `words` are marked text (see marks.h). If a value would be run as code, the
  // error is INVALID_ARGUMENT and shows a safe form.
  static absl::StatusOr<CommandTemplate> Make(
      const std::vector<std::string>& words, const TemplateRules& rules);

  // Returns the argv, or INVALID_ARGUMENT if a value is unsafe in its place.
  absl::StatusOr<std::vector<std::string>> Expand(const ValueOf& value_of,
                                                  Dashes dashes) const;

  // Whether code that a script passes to another shell or eval was rewritten.
  bool has_nested_code() const { return command_.has_nested_code; }

 private:
  explicit CommandTemplate(GuardedCommand command)
      : command_(std::move(command)) {}

  bool IsRestricted(const std::string& placeholder,
                    bool Restrictions::* restriction) const;
  absl::Status Check(const std::string& placeholder, const std::string& value,
                     bool begins_word) const;

  GuardedCommand command_;
};

}  // namespace drover
