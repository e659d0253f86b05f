#include "client/base/script_guard.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/base/known_programs.h"
#include "client/base/marks.h"
#include "client/base/script_scanner.h"

namespace drover {
namespace {

using Words = std::vector<std::string>;
using Variables = std::set<std::string>;

// The most passes over scripts that one command may need before it is refused.
constexpr int kMaxScans = 1000;

// Goes before a script that is safe only in a shell with the syntax of bash.
constexpr char kRequireBash[] =
    "([[ a ]]) 2>/dev/null || "
    "{ echo 'drover: this script needs bash' >&2; exit 2; }; ";

bool IsAnyOf(std::string_view word,
             std::initializer_list<std::string_view> choices) {
  return std::ranges::count(choices, word) > 0;
}

std::string SingleQuoted(const std::string& text) {
  return "'" + absl::StrReplaceAll(text, {{"'", "'\\''"}}) + "'";
}

// Returns the NAME of NAME=VALUE, NAME+=VALUE or NAME[INDEX]=VALUE.
std::optional<std::string> AssignedVariable(const std::string& word) {
  const auto end = std::ranges::find_if_not(
      word, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
  const std::string_view rest(end, word.end());
  const bool assigns = rest.starts_with('=') || rest.starts_with("+=") ||
                       (rest.starts_with('[') && rest.find('=') != rest.npos);
  if (end == word.begin() || !assigns) return std::nullopt;
  return std::string(word.begin(), end);
}

// The state that the guards of all scripts in one command share. A shell
// variable is called tainted if it may hold the value of a placeholder.
struct GuardContext {
  // Replaces the marks (see marks.h) of TemplateRules::counter by a number,
  // because a value that is always a number needs no guard.
  std::string WithoutCounter(const std::string& text) const {
    if (rules.counter.empty()) return text;
    return absl::StrReplaceAll(text, {{Mark(rules.counter), "1"}});
  }

  bool HasValue(const std::string& text) const {
    return HasMark(WithoutCounter(text));
  }

  void Restrict(const std::string& text, bool Restrictions::* restriction) {
    const Words pieces = SplitAtMarks(text);
    for (size_t i = 1; i < pieces.size(); i += 2) {
      result.restrictions[pieces[i]].*restriction = true;
    }
  }

  void NoteAssignments(const Words& words, Variables& tainted) const {
    for (const std::string& word : words) {
      const auto variable = AssignedVariable(word);
      if (variable && HasValue(word)) tainted.insert(*variable);
    }
  }

  void RefuseAsCode(const std::string& program,
                    const std::string& safe_form = kSafeShellForm) {
    status.Update(RunAsCodeError(program, safe_form, rules));
  }

  CommandSyntax ReadSyntax(Words words) {
    for (std::string& word : words) word = WithoutCounter(word);
    absl::StatusOr<CommandSyntax> syntax = ReadCommandSyntax(words, rules);
    status.Update(syntax.status());
    if (!syntax.ok()) return {};
    for (const size_t i : syntax->operands) {
      if (!words[i].starts_with(kMarkEdge)) continue;
      Restrict(words[i], &Restrictions::no_leading_dash);
    }
    for (const size_t i : syntax->perl_files) {
      Restrict(words[i], &Restrictions::no_pipe);
    }
    return *std::move(syntax);
  }

  const TemplateRules& rules;
  GuardedCommand result;
  absl::Status status;
  int scans = 0;
};

// A rewritten script, and the arguments to insert for its shell after the word
// at index `insert_after`.
struct GuardedScript {
  std::string text;
  size_t insert_after = 0;
  Words inserted;
};

// Rewrites the script of one shell, and follows values through its variables.
class ScriptGuard final : public ScriptListener {
 public:
  // Returns nothing if the script needs no change. `tainted` lists the
  // variables that are already tainted when the shell starts.
  static std::optional<GuardedScript> Guard(const Words& command,
                                            const CommandSyntax::Script& script,
                                            const Variables& tainted,
                                            GuardContext& context) {
    const std::span words =
        std::span(command).subspan(script.word, script.end - script.word);
    if (tainted.empty() && std::ranges::none_of(words, HasMark)) {
      return std::nullopt;
    }
    ScriptGuard guard(words.subspan(1), tainted, context);
    // A variable may be used before the line that taints it, as in a loop, so
    // scan again until no more variables become tainted.
    std::string body;
    size_t known = 0;
    do {
      known = guard.tainted_.size();
      body = guard.Scan(words.front());
    } while (guard.tainted_.size() > known);
    if (!HasMark(words.front())) return std::nullopt;

    // The word after a script is its $0, which must come before the values.
    const bool has_name = words.size() > 1;
    GuardedScript guarded{.text = guard.needs_bash_ ? kRequireBash : "",
                          .insert_after = script.word + (has_name ? 1 : 0)};
    if (!has_name) {
      guarded.inserted.push_back(script.shell.starts_with('$') ? "sh"
                                                               : script.shell);
    }
    size_t count = 0;
    for (const std::string& placeholder : guard.placeholders_) {
      ++count;
      absl::StrAppend(&guarded.text, "drover_", count, "=${", count, "}; ");
      guarded.inserted.push_back(Mark(placeholder));
    }
    absl::StrAppend(&guarded.text, "shift ", count, "; ", body);
    return guarded;
  }

  std::string Replace(const std::string& placeholder,
                      Quoting quoting) override {
    const size_t index =
        std::ranges::find(placeholders_, placeholder) - placeholders_.begin();
    if (index == placeholders_.size()) placeholders_.push_back(placeholder);
    std::string expansion = absl::StrCat("${drover_", index + 1, "}");
    switch (quoting) {
      case Quoting::kNone:
      case Quoting::kBraces:
        return "\"" + expansion + "\"";
      case Quoting::kSingle:
        return "'\"" + expansion + "\"'";
      case Quoting::kDollarSingle:
        return "'\"" + expansion + "\"$'";
      case Quoting::kArithmetic:
        context_.Restrict(Mark(placeholder), &Restrictions::whole_number);
        break;
      case Quoting::kDouble:
      case Quoting::kHereDocument:
        break;
    }
    return expansion;
  }

  bool MayHoldValue(const std::string& variable) const override {
    if (tainted_.contains(variable)) return true;
    if (variable == "@" || variable == "*") {
      return parameters_.size() > 1 &&
             std::any_of(parameters_.begin() + 1, parameters_.end(), HasMark);
    }
    size_t number = 0;
    if (!absl::SimpleAtoi(variable, &number)) return false;
    if (number > 0 && tainted_.contains("@")) return true;
    return number < parameters_.size() && HasMark(parameters_[number]);
  }

  void OnCommand(ScriptCommand& command) override {
    Words texts;
    for (const ScriptWord& word : command.words) texts.push_back(word.text);
    context_.NoteAssignments(texts, tainted_);
    std::span<ScriptWord> words = command.words;
    for (; !words.empty(); words = words.subspan(1)) {
      const std::string& source = words.front().source;
      const auto variable = AssignedVariable(source);
      if (variable && source[variable->size()] == '[') NoteEvaluation();
      const bool is_prefix = IsAnyOf(source, {"builtin", "command", "time"}) &&
                             words.size() > 1 &&
                             !words[1].text.starts_with('-');
      if (!variable && !is_prefix) break;
    }
    if (words.empty()) return;

    const std::string name = words.front().text;
    const std::span arguments = words.subspan(1);
    if (name == "eval") return GuardEval(name, arguments);
    if (name == "trap" && arguments.size() > 1) {
      return GuardEval(name,
                       arguments.subspan(arguments[0].text == "--" ? 1 : 0, 1));
    }
    FollowValues(name, arguments, command);
    RestrictArithmetic(name, arguments);
    if (EvaluatesArguments(name, arguments)) NoteEvaluation();
    command.runs_input = GuardProgram(words);
  }

 private:
  ScriptGuard(std::span<const std::string> parameters, Variables tainted,
              GuardContext& context)
      : context_(context), tainted_(std::move(tainted)) {
    for (const std::string& parameter : parameters) {
      parameters_.push_back(context.WithoutCounter(parameter));
    }
  }

  std::string Scan(const std::string& script) {
    for (const char* sign :
         {"=(", "]=", "mapfile", "read -a", "read -ra", "readarray"}) {
      has_arrays_ |= absl::StrContains(script, sign);
    }
    ScannedScript scanned{.too_deep = true};
    if (++context_.scans <= kMaxScans) scanned = ScanScript(script, *this);
    if (scanned.too_deep) {
      context_.status.Update(absl::InvalidArgumentError(
          "the script is nested too deeply to check; move it to a file"));
    }
    if (scanned.runs_value_from_input)
      context_.RefuseAsCode("a program that reads its input");
    needs_bash_ |= scanned.needs_bash;
    // Bash evaluates what is assigned to these variables.
    for (const char* assignment :
         {"BASH_ENV=", "HISTCMD=", "OPTIND=", "PS4=", "RANDOM=", "SECONDS="}) {
      scanned.evaluates_text |= absl::StrContains(script, assignment);
    }
    if (scanned.evaluates_text) NoteEvaluation();
    return std::move(scanned.copy);
  }

  // Records that bash evaluates text at run time. The guard does not track
  // which text that is, so it restricts every placeholder.
  void NoteEvaluation() {
    context_.Restrict(Mark(kAnyPlaceholder), &Restrictions::no_substitution);
  }

  bool HasValue(std::span<const ScriptWord> words) const {
    return std::ranges::any_of(words, [this](const ScriptWord& word) {
      return context_.HasValue(word.text);
    });
  }

  // Taints the variables in which a builtin stores a value, and notes whether
  // the builtin prints one.
  void FollowValues(const std::string& name,
                    std::span<const ScriptWord> arguments,
                    ScriptCommand& command) {
    const bool has_value = HasValue(arguments);
    if (IsAnyOf(name, {"for", "select"}) && !arguments.empty() &&
        (has_value || (arguments.size() == 1 && MayHoldValue("@")))) {
      tainted_.insert(arguments[0].text);
    } else if (name == "set" && has_value) {
      tainted_.insert({"@", "*"});
    } else if (name == "printf" && has_value && arguments.size() > 1 &&
               arguments[0].text == "-v") {
      tainted_.insert(arguments[1].text);
    } else if (IsAnyOf(name, {"mapfile", "read"}) && command.reads_value) {
      for (const ScriptWord& word : arguments) tainted_.insert(word.text);
    }
    command.prints_value = has_value && IsAnyOf(name, {"echo", "printf"});
  }

  // Restricts the values that `let` or [[ ... -eq ... ]] would evaluate.
  void RestrictArithmetic(const std::string& name,
                          std::span<const ScriptWord> arguments) {
    const auto restrict = [this](const ScriptWord& operand) {
      const std::string direct =
          absl::StrReplaceAll(operand.text, {{Mark(kAnyPlaceholder), ""}});
      if (!operand.expands) {
        context_.Restrict(direct, &Restrictions::whole_number);
      }
      if (operand.expands || std::ranges::any_of(direct, absl::ascii_isalpha)) {
        NoteEvaluation();
      }
    };
    if (name == "let") std::ranges::for_each(arguments, restrict);
    for (size_t i = 1; name == "[[" && i + 1 < arguments.size(); ++i) {
      if (IsAnyOf(arguments[i].source,
                  {"-eq", "-ge", "-gt", "-le", "-lt", "-ne"})) {
        restrict(arguments[i - 1]);
        restrict(arguments[i + 1]);
      }
    }
  }

  // Whether a builtin of bash may evaluate an argument that is known only at
  // run time, either as an expression or as a variable's name with a subscript.
  bool EvaluatesArguments(const std::string& name,
                          std::span<const ScriptWord> arguments) const {
    const bool declares =
        IsAnyOf(name, {"declare", "local", "readonly", "typeset"});
    const bool takes_names =
        declares || IsAnyOf(name, {"export", "getopts", "mapfile", "read",
                                   "readarray", "unset", "wait"});
    const bool tests = IsAnyOf(name, {"[", "[[", "test"});
    bool previous_is_value = false;
    for (const ScriptWord& word : arguments) {
      const std::string head = word.text.substr(0, word.text.find('='));
      const bool is_dynamic =
          HasMark(head) || head.find_first_of("$[") != head.npos;
      const bool may_be_option =
          head.starts_with("-v") || head.starts_with(kMarkEdge);
      const bool may_be_array =
          has_arrays_ && (word.expands || HasMark(word.text));
      // As in `read "$name"`, where the name may be a[$(command)].
      const bool takes_dynamic_name = takes_names && is_dynamic;
      // As in `declare -i n=$value` or `declare array=$value`.
      const bool evaluates_assignment =
          declares && (head.starts_with('-') || may_be_array);
      // As in `printf -v NAME`.
      const bool prints_to_name =
          name == "printf" && &word == arguments.data() && may_be_option;
      // As in `test -v NAME`. A value may supply the -v, or split into both.
      const bool tests_name =
          tests && (head == "-v" || (word.splits && name != "[[") ||
                    (previous_is_value && is_dynamic));
      if (takes_dynamic_name || evaluates_assignment || prints_to_name ||
          tests_name) {
        return true;
      }
      previous_is_value = word.text.starts_with(kMarkEdge);
    }
    return false;
  }

  // Rewrites the arguments of `eval` or `trap`, which this shell joins and
  // parses again.
  void GuardEval(const std::string& name, std::span<ScriptWord> words) {
    std::string code;
    for (const ScriptWord& word : words) code += word.text + " ";
    if (std::ranges::any_of(words, &ScriptWord::expands)) {
      if (!HasValue(words)) return;
      return context_.RefuseAsCode(name, "f={}; " + name + R"( 'gzip "$f"')");
    }
    const std::string guarded = Scan(code);
    if (!HasMark(code)) return;
    context_.result.has_nested_code = true;
    for (ScriptWord& word : words) word.source.clear();
    words.front().source = SingleQuoted(guarded);
  }

  // Checks a command of the script, and guards any scripts that it passes to
  // another shell. Returns whether the program runs its input as code.
  bool GuardProgram(std::span<ScriptWord> words) {
    // `origins` has the word that each argument comes from, or null for an
    // argument that comes from "$@".
    Words arguments;
    std::vector<ScriptWord*> origins;
    for (ScriptWord& word : words) {
      if (IsAnyOf(word.source, {"\"$@\"", "\"${@}\"", "$@"}) &&
          !tainted_.contains("@")) {
        for (size_t i = 1; i < parameters_.size(); ++i) {
          arguments.push_back(parameters_[i]);
          origins.push_back(nullptr);
        }
      } else {
        arguments.push_back(word.text);
        origins.push_back(&word);
      }
    }
    const CommandSyntax syntax = context_.ReadSyntax(arguments);
    for (const CommandSyntax::Script& script : syntax.scripts) {
      ScriptWord* const origin = origins[script.word];
      const bool is_named_by_parameter =
          script.word + 1 < script.end && origins[script.word + 1] == nullptr;
      const std::string& text = arguments[script.word];
      // The script can be rewritten only if its exact text is written here, and
      // values can be added only after a $0 that is written here too.
      if (origin == nullptr || origin->expands ||
          (is_named_by_parameter && HasMark(text))) {
        if (context_.HasValue(text)) context_.RefuseAsCode(script.shell);
      } else if (const auto guarded =
                     Guard(arguments, script, tainted_, context_)) {
        context_.result.has_nested_code = true;
        origin->source = SingleQuoted(guarded->text);
        for (const std::string& word : guarded->inserted) {
          origins[guarded->insert_after]->source +=
              " " + (HasMark(word)
                         ? Replace(SplitAtMarks(word)[1], Quoting::kNone)
                         : word);
        }
      }
    }
    return syntax.runs_input;
  }

  GuardContext& context_;
  // The script's $0, $1 and so on, as marked text.
  Words parameters_;
  Variables tainted_;
  // The placeholders whose values go in $drover_1, $drover_2 and so on.
  Words placeholders_;
  bool needs_bash_ = false;
  // Whether the script may use arrays. If so, bash may parse the text that
  // `declare` assigns to one.
  bool has_arrays_ = false;
};

}  // namespace

absl::StatusOr<GuardedCommand> GuardCommand(
    const std::vector<std::string>& words, const TemplateRules& rules) {
  GuardContext context{.rules = rules, .result = {.words = words}};
  Variables tainted;
  context.NoteAssignments(words, tainted);
  const auto scripts = context.ReadSyntax(words).scripts;
  Words& result = context.result.words;
  // Go backwards, so that inserting words does not shift the other scripts.
  for (auto script = scripts.rbegin(); script != scripts.rend(); ++script) {
    const auto guarded = ScriptGuard::Guard(words, *script, tainted, context);
    if (!guarded) continue;
    result[script->word] = guarded->text;
    result.insert(
        result.begin() + static_cast<std::ptrdiff_t>(guarded->insert_after) + 1,
        guarded->inserted.begin(), guarded->inserted.end());
  }
  if (!context.status.ok()) return context.status;
  return std::move(context.result);
}

}  // namespace drover
