// A command with placeholders whose values are data and never code. The items
// of `drover map` and the arguments of tasks are both filled in by it.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/command_syntax.h"
#include "client/base/script_guard.h"

namespace drover {

class CommandTemplate {
 public:
  using ValueOf = std::function<std::string(const std::string& placeholder)>;

  // What becomes of a value that would begin a word with "-".
  enum class Dashes {
    kKeep,
    // It is given as "./-...", unless it follows the word "--".
    kMakePath,
  };

  // `words` are marked text (see marks.h). If a value would be run as code, the
  // error is INVALID_ARGUMENT and shows a safe form.
  static absl::StatusOr<CommandTemplate> Make(
      const std::vector<std::string>& words, const TemplateRules& rules);

  // The argv, or INVALID_ARGUMENT for a value that is not safe in its place.
  absl::StatusOr<std::vector<std::string>> Expand(const ValueOf& value_of,
                                                  Dashes dashes) const;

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
