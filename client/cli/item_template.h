// The command of `drover map`, with its placeholders.
#pragma once

#include <string>
#include <vector>

#include "client/cli/lines.h"

namespace drover::cli {

// An item is always data. Under a shell it is passed as an argument that the
// script refers to, so no quoting in the script can make it code.
class ItemTemplate {
 public:
  // Without a placeholder, the item is the last word.
  ItemTemplate(std::vector<std::string> words, bool shell);

  // The argv, or a task's args, for one item.
  std::vector<std::string> Expand(const Line& item) const;

 private:
  // Under a shell: the one script, and the placeholder of each of its
  // arguments.
  std::vector<std::string> words_;
  std::vector<size_t> arguments_;
  bool shell_;
};

}  // namespace drover::cli
