// The command of `drover map`, with its placeholders.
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

struct Item {
  // From 1, counting only items.
  int64_t sequence = 0;
  std::string text;
  // Where it is in the input, which counts blank lines too.
  int64_t position = 0;
};

// They are {}, {.}, {/}, {//}, {/.} and {#}.
bool HasPlaceholder(std::string_view word);
std::string FillIn(std::string_view text, const Item& item);

// An item is always data; see CommandTemplate.
class ItemTemplate {
 public:
  // What the words are.
  enum class Form { kCommand, kScript, kTaskArguments };

  // Without a placeholder, the item is the last word. Words that would run the
  // item as code are INVALID_ARGUMENT.
  static absl::StatusOr<ItemTemplate> Make(std::vector<std::string> words,
                                           Form form);

  // The argv, or a task's args, for one item. An item that is not safe in its
  // place is INVALID_ARGUMENT.
  absl::StatusOr<std::vector<std::string>> Expand(const Item& item) const;
  // For kScript and an item that Expand takes: the script as one would type it
  // for this item, or else the command that is run. Printable, but for the
  // script's newlines and tabs.
  std::string ShowScript(const Item& item) const;

 private:
  ItemTemplate(std::vector<std::string> words,
               std::optional<CommandTemplate> command)
      : words_(std::move(words)), command_(std::move(command)) {}

  std::vector<std::string> words_;
  // Not set for a task, whose own template guards its arguments.
  std::optional<CommandTemplate> command_;
};

}  // namespace drover::cli
