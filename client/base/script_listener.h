// The types that ScanScript (see script_scanner.h) shares with its caller. A
// script has a mark (see marks.h) wherever a value, such as an item of `map`,
// will go. ScanScript makes a copy of the script, in which a listener chooses
// what replaces each mark.
#pragma once

#include <string>
#include <vector>

namespace drover {

// The kind of quoting that surrounds a mark.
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
  // The word as it is written in the copy, with its quotes.
  std::string source;
  // The word as the command receives it, in marked text. An expansion appears
  // as "$NAME" or, if it may hold a value, as the mark of kAnyPlaceholder.
  std::string text;
  // Whether the word has an expansion, so that `text` is not exact.
  bool expands = false;
  // Whether the word has an unquoted expansion that may hold a value.
  bool splits = false;
};

// A simple command, without its redirections. The head of a `for` loop and the
// whole of [[ ... ]] count as commands too.
struct ScriptCommand {
  std::vector<ScriptWord> words;
  // Whether a pipe or a here-string sends a placeholder's value to the command.
  bool reads_value = false;

  // The listener sets these: whether the command writes a placeholder's value
  // to its output, and whether it runs its input as code.
  bool prints_value = false;
  bool runs_input = false;
};

class ScriptListener {
 public:
  virtual ~ScriptListener() = default;

  // Returns the text that replaces a mark in the copy.
  virtual std::string Replace(const std::string& placeholder,
                              Quoting quoting) = 0;
  // Whether a shell variable may hold the value of a placeholder.
  virtual bool MayHoldValue(const std::string& variable) const = 0;
  // Is called for each command. It may change the `source` of each word, and
  // the change goes into the copy.
  virtual void OnCommand(ScriptCommand& command) = 0;
};

// The copy of a script, and what the scan found out about it.
struct ScannedScript {
  std::string copy;
  // Bash evaluates text that is only known at run time, as in $((n + 1)).
  bool evaluates_text = false;
  // A command runs its input as code, and that input has a value in it.
  bool runs_value_from_input = false;
  // A shell without bash's syntax would run a value as a command.
  bool needs_bash = false;
  // The nesting is past the limit, and `copy` is incomplete.
  bool too_deep = false;
};

}  // namespace drover
