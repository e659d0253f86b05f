// The command of `drover map`, whose placeholders such as {} are filled in for
// each item.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/command_template.h"

namespace drover::cli {

// One line or argument of the input, which becomes one job.
struct Item {
  // The item's number, from 1. It is the value of {#}.
  int64_t sequence = 0;
  std::string text;
  // The number of the item's line or argument, for messages. Unlike `sequence`,
  // it counts blank lines too.
  int64_t position = 0;
};

// The placeholders are {}, {.}, {/}, {//}, {/.} and {#}.
bool HasPlaceholder(std::string_view word);
// Replaces each placeholder in `text` with its value for `item`, unquoted.
std::string FillIn(std::string_view text, const Item& item);

// Builds the command for each item. An item is always passed as data and never
// run as code; CommandTemplate ensures that.
class ItemTemplate {
 public:
  // Whether the words are a command's argv, a shell script (--shell) or the
  // arguments of a task (--task).
  enum class Form { kCommand, kScript, kTaskArguments };

  // If no word has a placeholder, the item is added as the last word. Returns
  // INVALID_ARGUMENT if the words would run the item as code.
  static absl::StatusOr<ItemTemplate> Make(std::vector<std::string> words,
                                           Form form);

  // Returns the argv, or the task's arguments, for one item. Returns
  // INVALID_ARGUMENT if the item is not safe where its placeholder stands.
  absl::StatusOr<std::vector<std::string>> Expand(const Item& item) const;
  // Returns the script for --dry-run, as a user would type it for this item. If
  // that text would not behave like the real command, it returns the real
  // command instead. The result is safe for a terminal, but keeps newlines and
  // tabs. The form must be kScript, and Expand must accept the item.
  std::string ShowScript(const Item& item) const;

 private:
  ItemTemplate(std::vector<std::string> words,
               std::optional<CommandTemplate> command)
      : words_(std::move(words)), command_(std::move(command)) {}

  std::vector<std::string> words_;
  // Not set for a task, because the task's own template guards its arguments.
  std::optional<CommandTemplate> command_;
};

}  // namespace drover::cli
