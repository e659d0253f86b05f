// Follows the syntax of a POSIX or bash script that is marked text, and copies
// it with each mark replaced.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace drover {

// What surrounds a mark.
enum class Quoting {
  kNone,
  kSingle,
  kDollarSingle,
  kDouble,
  kHereDocument,
  // Inside ${...}.
  kBraces,
  kArithmetic,
};

struct ScriptWord {
  // As it is in the copy.
  std::string source;
  // What the command gets, as marked text. An expansion is "$NAME" or, if it
  // may hold a value, the mark of kAnyPlaceholder.
  std::string text;
  // Whether it has an expansion, so that `text` is not exact.
  bool expands = false;
  // Whether it has an unquoted expansion that may hold a value.
  bool splits = false;
};

// A simple command, without its redirections. The head of a `for` loop and the
// whole of [[ ... ]] count as one too.
struct ScriptCommand {
  std::vector<ScriptWord> words;
  // Whether a pipe or a here-string gives it a value.
  bool reads_value = false;

  // The listener sets these two.
  bool prints_value = false;
  bool runs_input = false;
};

class ScriptListener {
 public:
  virtual ~ScriptListener() = default;

  // The text that takes the place of a mark.
  virtual std::string Replace(const std::string& placeholder,
                              Quoting quoting) = 0;
  virtual bool MayHoldValue(const std::string& variable) const = 0;
  // It may change the `source` of each word.
  virtual void OnCommand(ScriptCommand& command) = 0;
};

struct ScannedScript {
  std::string copy;
  // Bash evaluates text that is only known at run time, as in $((n + 1)).
  bool evaluates_text = false;
  // A command runs its input as code, and that input has a value in it.
  bool runs_value_from_input = false;
  // A shell without bash's syntax would take a value for a command.
  bool needs_bash = false;
  // The nesting is past the limit, and `copy` is incomplete.
  bool too_deep = false;
};

ScannedScript ScanScript(std::string_view script, ScriptListener& listener);

}  // namespace drover
