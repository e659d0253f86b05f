// The command of `drover map`, with its placeholders.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace drover::cli {

struct Item {
  // From 1, counting only items.
  int64_t sequence = 0;
  std::string text;
  // Where it is in the input, which counts blank lines too.
  int64_t place = 0;
};

// They are {}, {.}, {/}, {//}, {/.} and {#}.
bool HasPlaceholder(std::string_view word);
std::string FillIn(std::string_view text, const Item& item);

// An item is always data. Under a shell it is passed as an argument that the
// script refers to, so no quoting in the script can make it code.
class ItemTemplate {
 public:
  // Without a placeholder, the item is the last word.
  ItemTemplate(std::vector<std::string> words, bool shell);

  // The argv, or a task's args, for one item.
  std::vector<std::string> Expand(const Item& item) const;
  // Under a shell: the script as one would type it for this item, or else
  // the command that is run. Printable, but for the script's newlines and tabs.
  std::string ShowScript(const Item& item) const;

 private:
  std::vector<std::string> words_;
  bool shell_;
  // Under a shell: the script, and the placeholder of each of its arguments.
  std::string script_;
  std::vector<size_t> arguments_;
};

}  // namespace drover::cli
