#include "client/cli/input/item_template.h"

#include <algorithm>
#include <array>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/base/marks.h"
#include "client/base/script_scanner.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "client/cli/input/job_spec.h"
#include "client/cli/output/text.h"

namespace drover::cli {
namespace {

std::string WithoutExtension(const std::string& path) {
  const size_t last = path.find_last_of("./");
  return last != path.npos && path[last] == '.' ? path.substr(0, last) : path;
}

// Returns the folder of `path`, as dirname(1) does.
std::string FolderOf(const std::string& path) {
  const size_t slash = path.rfind('/', path.find_last_not_of('/'));
  if (slash == path.npos) return ".";
  const size_t last = path.find_last_not_of('/', slash);
  return last == path.npos ? "/" : path.substr(0, last + 1);
}

struct Placeholder {
  std::string_view text;
  std::string (*value)(const Item& item);
};

constexpr std::array kPlaceholders{
    Placeholder{"{}", [](const Item& item) { return item.text; }},
    Placeholder{"{.}",
                [](const Item& item) { return WithoutExtension(item.text); }},
    Placeholder{
        "{/}",
        [](const Item& item) { return std::string(BaseName(item.text)); }},
    Placeholder{"{//}", [](const Item& item) { return FolderOf(item.text); }},
    Placeholder{"{/.}",
                [](const Item& item) {
                  return WithoutExtension(std::string(BaseName(item.text)));
                }},
    Placeholder{"{#}",
                [](const Item& item) { return absl::StrCat(item.sequence); }},
};

// Returns `text` with each placeholder replaced by `replace(placeholder)`.
template <typename Replace>
std::string ReplacePlaceholders(std::string_view text, const Replace& replace) {
  std::string replaced;
  while (!text.empty()) {
    const auto found = std::ranges::find_if(
        kPlaceholders,
        [&](const auto& each) { return text.starts_with(each.text); });
    if (found != kPlaceholders.end()) {
      replaced += replace(*found);
      text.remove_prefix(found->text.size());
    } else {
      replaced += text.front();
      text.remove_prefix(1);
    }
  }
  return replaced;
}

std::string MarkPlaceholders(std::string_view text) {
  return ReplacePlaceholders(
      text, [](const Placeholder& each) { return Mark(each.text); });
}

bool IsSafeForTerminal(const std::string& script) {
  const std::string line =
      absl::StrReplaceAll(script, {{"\n", " "}, {"\t", " "}});
  return Printable(line) == line;
}

// Writes an item's values into a script for ShowScript, quoted as a user would
// type them.
class ValueQuoter final : public ScriptListener {
 public:
  ValueQuoter(const std::string& script, const Item& item)
      : script_(script), item_(item) {}

  std::string Replace(const std::string& placeholder,
                      Quoting quoting) override {
    const std::string value = FillIn(placeholder, item_);
    std::string word = ShellWord(value);
    if (quoting == Quoting::kHereDocument) {
      // The value could be taken for the line that ends the here-document. That
      // line is in the script, or is one that ScanScript has renamed to END.
      is_equivalent_ &=
          script_.find(value) == script_.npos && !value.starts_with("END");
    }
    if (word == value) return word;
    switch (quoting) {
      case Quoting::kSingle:
        return "'" + word + "'";
      case Quoting::kDouble:
        return "\"" + word + "\"";
      default:
        is_equivalent_ &= quoting == Quoting::kNone;
        return word;
    }
  }
  bool MayHoldValue(const std::string& /*variable*/) const override {
    return false;
  }
  void OnCommand(ScriptCommand& /*command*/) override {}

  // Whether the resulting script behaves like the one that is really run.
  bool is_equivalent() const { return is_equivalent_; }

 private:
  const std::string& script_;
  const Item& item_;
  bool is_equivalent_ = true;
};

}  // namespace

bool HasPlaceholder(std::string_view word) {
  return std::ranges::any_of(kPlaceholders, [word](const Placeholder& each) {
    return word.find(each.text) != word.npos;
  });
}

std::string FillIn(std::string_view text, const Item& item) {
  return ReplacePlaceholders(
      text, [&item](const Placeholder& each) { return each.value(item); });
}

absl::StatusOr<ItemTemplate> ItemTemplate::Make(std::vector<std::string> words,
                                                Form form) {
  if (std::ranges::none_of(words, HasPlaceholder)) words.emplace_back("{}");
  if (form == Form::kScript) words = ShellCommand(absl::StrJoin(words, " "));
  if (form == Form::kTaskArguments)
    return ItemTemplate(std::move(words), std::nullopt);
  std::vector<std::string> marked;
  std::ranges::transform(words, std::back_inserter(marked), MarkPlaceholders);
  DROVER_ASSIGN_OR_RETURN(
      CommandTemplate command,
      CommandTemplate::Make(
          marked,
          {.example = "{}", .counter = "{#}", .may_name_file_to_run = true}));
  return ItemTemplate(std::move(words), std::move(command));
}

absl::StatusOr<std::vector<std::string>> ItemTemplate::Expand(
    const Item& item) const {
  const auto fill_in = [&item](const std::string& text) {
    return FillIn(text, item);
  };
  if (command_)
    return command_->Expand(fill_in, CommandTemplate::Dashes::kKeep);
  std::vector<std::string> arguments;
  std::ranges::transform(words_, std::back_inserter(arguments), fill_in);
  return arguments;
}

std::string ItemTemplate::ShowScript(const Item& item) const {
  const std::string& typed = words_.back();
  ValueQuoter quoter(typed, item);
  std::string shown = ScanScript(MarkPlaceholders(typed), quoter).copy;
  if (quoter.is_equivalent() && !command_->has_nested_code() &&
      IsSafeForTerminal(shown))
    return shown;

  constexpr size_t kScriptIndex = 2;  // In "/bin/sh -c SCRIPT".
  std::vector<std::string> argv = Expand(item).value();
  for (size_t i = 0; i < argv.size(); ++i) {
    argv[i] = i == kScriptIndex && IsSafeForTerminal(argv[i])
                  ? "'" + absl::StrReplaceAll(argv[i], {{"'", "'\\''"}}) + "'"
                  : ShellWord(argv[i]);
  }
  return absl::StrJoin(argv, " ");
}

}  // namespace drover::cli
