#include "client/base/command_syntax.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/base/known_programs.h"
#include "client/base/marks.h"

namespace drover {
namespace {

using Kind = KnownProgram::Kind;

constexpr int kMaxWrappers = 64;

// Whether `entry` is in `list`, whose entries are separated by spaces.
bool IsListed(const char* list, const std::string& entry) {
  return !entry.empty() && entry.find(' ') == entry.npos &&
         absl::StrContains(absl::StrCat(" ", list, " "), " " + entry + " ");
}

// Like IsListed, but also accepts the abbreviation of a long option.
bool IsListedOption(const char* list, const std::string& option) {
  return IsListed(list, option) ||
         (option.starts_with("--") && absl::StrContains(list, option));
}

// Strips the folder and the version: "/usr/bin/python3.11" gives "python".
std::string ProgramName(const std::string& word) {
  const std::string name = word.substr(word.rfind('/') + 1);
  const size_t last = name.find_last_not_of("0123456789.-");
  return last == name.npos ? name : name.substr(0, last + 1);
}

const KnownProgram* FindProgram(const std::string& name) {
  for (const KnownProgram& program : kKnownPrograms) {
    if (IsListed(program.names, name)) return &program;
  }
  return nullptr;
}

// Whether the word has a slash outside its placeholders (see marks.h). If so,
// it is a path whatever their values are, and is not looked up in PATH.
bool HasFixedSlash(const std::string& word) {
  const std::vector<std::string> pieces = SplitAtMarks(word);
  for (size_t i = 0; i < pieces.size(); i += 2) {
    if (absl::StrContains(pieces[i], '/')) return true;
  }
  return false;
}

// The state of reading one program's arguments from left to right.
struct ProgramCall {
  std::string name;
  const KnownProgram* program = nullptr;
  // The words from `at` up to `end` have not been read yet.
  size_t at = 0;
  size_t end = 0;
  // False if the name was found among the arguments of another program, and so
  // may not be a call at all.
  bool is_certain = true;

  std::vector<std::pair<std::string, std::string>> options;
  bool options_ended = false;
  // Whether an option has supplied the code to run, or a file of code.
  bool has_code = false;

  // Returns the value of the first option read that is listed in `names`.
  std::optional<std::string> Option(const char* names) const {
    for (const auto& [option, value] : options) {
      if (IsListed(names, option)) return value;
    }
    return std::nullopt;
  }
};

// Has one Read method for each kind of program, and keeps the first error.
class SyntaxReader {
 public:
  SyntaxReader(const std::vector<std::string>& words,
               const TemplateRules& rules)
      : words_(words), rules_(rules) {}

  absl::StatusOr<CommandSyntax> Read() {
    ReadCommand(0, words_.size());
    if (!status_.ok()) return status_;
    return std::move(syntax_);
  }

 private:
  void ReadCommand(size_t begin, size_t end) {
    if (begin >= end) return;
    CheckProgram(words_[begin]);
    ReadCall({.name = ProgramName(words_[begin]), .at = begin + 1, .end = end});
  }

  void ReadCall(ProgramCall call) {
    if (++calls_ > kMaxWrappers) return Refuse("it has too many wrappers");
    // If an option names the user, runuser takes a command as sudo does.
    const bool as_sudo =
        call.name == "runuser" && FindWord(call, "-u --user") != call.end;
    call.program = FindProgram(as_sudo ? "sudo" : call.name);
    if (call.program == nullptr) return SearchArguments(call.at, call.end);
    switch (call.program->kind) {
      case Kind::kShell:
        return ReadShell(call);
      case Kind::kWrapper:
        return ReadWrapper(call);
      case Kind::kShellWrapper:
        return ReadShellWrapper(call);
      case Kind::kInterpreter:
      case Kind::kFilter:
        return ReadInterpreter(call);
      case Kind::kTool:
        // Some of git's subcommands run other commands.
        if (call.name == "git") SearchArguments(call.at, call.end);
        ReadAllOptions(call);
        return;
      case Kind::kContainer:
        return ReadContainer(call);
      case Kind::kFind:
        return ReadFind(call);
      case Kind::kPlain:
        return;
    }
  }

  // An unknown program may be a wrapper, so this searches its arguments for the
  // calls that are hard to mistake: ssh, and a program with an option for code.
  void SearchArguments(size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      ProgramCall call{.name = ProgramName(words_[i]),
                       .at = i + 1,
                       .end = end,
                       .is_certain = false};
      call.program = FindProgram(call.name);
      if (call.program == nullptr) continue;
      if (call.program->kind == Kind::kShell) {
        ReadShell(call);
        if (call.has_code) return;
      } else if (call.name == "ssh" && !words_[i - 1].starts_with('-')) {
        return ReadShellWrapper(call);
      } else if (*call.program->code_options != '\0') {
        ReadUpToCommand(call);
      }
    }
  }

  void ReadShell(ProgramCall& call) {
    bool reads_input = false;
    while (call.at < call.end && !call.options_ended) {
      const std::string& word = words_[call.at];
      if (!word.starts_with('-') && !word.starts_with('+')) break;
      ++call.at;
      if (HasMark(word) && call.is_certain) return RefuseAsOption(call);
      call.options_ended = word == "-" || word == "--";
      if (word == "--rcfile" || word == "--init-file") {
        CheckFile(call, TakeWord(call));
      } else if (!word.starts_with("--")) {
        call.has_code |= absl::StrContains(word, 'c');
        reads_input |= absl::StrContains(word, 's');
        // Each -o or -O takes the next word, as in `bash -eo pipefail`.
        call.at +=
            std::ranges::count(word, 'o') + std::ranges::count(word, 'O');
      }
    }
    if (call.has_code && call.at < call.end) {
      syntax_.scripts.push_back({call.name, call.at, call.end});
    } else if (call.is_certain) {
      NoteOperand(call);
      syntax_.runs_input |= reads_input;
      if (!reads_input) ReadScriptFile(call);
    }
  }

  void ReadScriptFile(ProgramCall& call) {
    const std::string file = call.at < call.end ? TakeWord(call) : "-";
    syntax_.runs_input |= file == "-" || file == "/dev/stdin";
    CheckFile(call, file);
    SearchArguments(call.at, call.end);
  }

  void ReadWrapper(ProgramCall& call) {
    ReadUpToCommand(call);
    if (call.has_code) return RefuseMarksAsCode(call);
    // With these options, `command` only looks the name up.
    if (call.name == "command" && call.Option("-v -V")) return;
    const auto is_assignment = [](const std::string& word) {
      return word.find('=') < word.find(kMarkEdge);
    };
    while (call.at < call.end && is_assignment(words_[call.at])) ++call.at;
    ReadCommand(call.at, call.end);
    if (call.name == "xargs") {
      syntax_.runs_input |= XargsRunsInput(call);
    } else if (call.at >= call.end) {
      // Without a command, `chroot`, `sudo -i` and `sudo -s` start a shell.
      syntax_.runs_input |= call.name == "chroot" || call.Option("-i -s");
    }
  }

  // Whether the words that xargs takes from its input could be run as code.
  bool XargsRunsInput(const ProgramCall& call) const {
    if (call.Option("-I -i --replace")) return !syntax_.scripts.empty();
    if (call.at >= call.end || is_xargs_trial_) return false;
    std::vector<std::string> command;
    for (size_t i = call.at; i < call.end; ++i) command.push_back(words_[i]);
    command.push_back(Mark(kAnyPlaceholder));
    SyntaxReader reader(command, rules_);
    reader.is_xargs_trial_ = true;
    return !reader.Read().ok();
  }

  void ReadShellWrapper(ProgramCall& call) {
    ReadUpToCommand(call);
    if (call.name == "watch" && call.Option("-x --exec")) {
      return ReadCommand(call.at, call.end);
    }
    if (call.name == "parallel") call.end = FindWord(call, ":::");
    RefuseMarksAsCode(call);
    syntax_.runs_input |= call.at >= call.end || call.name == "at";
    if (call.at >= call.end) return;
    const std::vector<std::string> parsed =
        absl::StrSplit(words_[call.at], ' ', absl::SkipEmpty());
    const KnownProgram* first =
        parsed.empty() ? nullptr : FindProgram(ProgramName(parsed.front()));
    syntax_.runs_input |= first != nullptr && first->kind == Kind::kShell;
  }

  void ReadInterpreter(ProgramCall& call) {
    std::vector<size_t> operands;
    if (call.program->options_follow_operands) {
      operands = ReadAllOptions(call);
    } else {
      ReadOptions(call);
      for (size_t i = call.at; i < call.end; ++i) operands.push_back(i);
    }
    if (call.name == "perl" && call.Option("-a -F -n -p")) {
      std::ranges::copy(operands, std::back_inserter(syntax_.perl_files));
    }
    if (call.has_code) return;
    const size_t before = call.program->operands;
    call.at = before < operands.size() ? operands[before] : call.end;
    if (call.program->kind == Kind::kInterpreter) return ReadScriptFile(call);
    CheckCode(call, TakeWord(call));
  }

  void ReadContainer(ProgramCall& call) {
    const size_t verb = FindWord(call, "create exec run");
    if (verb == call.end) return SearchArguments(call.at, call.end);
    call.at = verb + 1;
    // Docker's options end at the image, and kubectl's at the word "--".
    if (IsListed("kubectl oc", call.name)) {
      ReadUpToCommand(call);
    } else {
      ReadOptions(call);
      TakeWord(call);
    }
    if (const auto entry_point = call.Option("--entrypoint");
        entry_point && !entry_point->empty()) {
      CheckProgram(*entry_point);
      return ReadCall(
          {.name = ProgramName(*entry_point), .at = call.at, .end = call.end});
    }
    // A path after the image is far more often an argument of the image's own
    // entry point than a command.
    const bool is_argument = words_[verb] != "exec" && call.at < call.end &&
                             HasMark(words_[call.at]) &&
                             HasFixedSlash(words_[call.at]);
    if (!is_argument) ReadCommand(call.at, call.end);
  }

  void ReadFind(ProgramCall& call) {
    for (; call.at < call.end && !words_[call.at].starts_with('-'); ++call.at) {
      NoteOperand(call);
    }
    while (call.at < call.end) {
      call.at = FindWord(call, "-exec -execdir -ok -okdir") + 1;
      const size_t end = FindWord(call, "; +");
      ReadCommand(call.at, end);
      call.at = end + 1;
    }
  }

  void ReadUpToCommand(ProgramCall& call) {
    ReadOptions(call);
    for (size_t i = 0; i < call.program->operands; ++i) {
      TakeWord(call);
      call.options_ended = false;
      ReadOptions(call);
    }
  }

  // Reads options wherever they are, and returns the indexes of the operands.
  std::vector<size_t> ReadAllOptions(ProgramCall& call) {
    std::vector<size_t> operands;
    for (ReadOptions(call); call.at < call.end; ReadOptions(call)) {
      operands.push_back(call.at++);
    }
    return operands;
  }

  // Reads options up to the next operand.
  void ReadOptions(ProgramCall& call) {
    // To su and env, a lone dash is an option.
    const bool takes_dash = IsListed("env runuser su", call.name);
    while (call.at < call.end && !call.options_ended) {
      const std::string& word = words_[call.at];
      if (!word.starts_with('-') || (word == "-" && !takes_dash)) break;
      ++call.at;
      if (word == "--") {
        call.options_ended = true;
      } else if (word.starts_with("--")) {
        ReadLongOption(call, word);
      } else {
        ReadShortOptions(call, word);
      }
      // Python passes every word after -c or -m to the code.
      call.options_ended |= call.has_code && IsListed("python pypy", call.name);
    }
    NoteOperand(call);
  }

  static bool TakesValue(const ProgramCall& call, const std::string& option) {
    const KnownProgram& program = *call.program;
    if (IsListed("docker podman nerdctl", call.name) && option.size() > 2) {
      return !IsListed(kContainerSwitches, option);
    }
    return IsListedOption(program.data_options, option) ||
           IsListedOption(program.code_options, option) ||
           IsListedOption(program.file_options, option);
  }

  void ReadLongOption(ProgramCall& call, const std::string& word) {
    const size_t equals = word.find('=');
    const std::string option = word.substr(0, equals);
    if (HasMark(option)) return RefuseAsOption(call);
    if (equals != word.npos) {
      return AddOption(call, option, word.substr(equals + 1));
    }
    AddOption(call, option, TakesValue(call, option) ? TakeWord(call) : "");
  }

  void ReadShortOptions(ProgramCall& call, const std::string& word) {
    if (call.name == "zip" && word == "-TT")
      return CheckCode(call, TakeWord(call));
    for (size_t i = 1; i < word.size(); ++i) {
      if (word[i] == kMarkEdge) return RefuseAsOption(call);
      const std::string option = {'-', word[i]};
      const std::string rest = word.substr(i + 1);
      if (IsListed(call.program->joined_options, option)) {
        return AddOption(call, option, rest);
      }
      // Node reads -pe as -p.
      const bool has_value = !rest.empty() && word != "-pe";
      if (TakesValue(call, option)) {
        return AddOption(call, option, has_value ? rest : TakeWord(call));
      }
      AddOption(call, option, "");
    }
  }

  void AddOption(ProgramCall& call, const std::string& option,
                 const std::string& value) {
    call.options.emplace_back(option, value);
    if (IsListedOption(call.program->file_options, option)) {
      call.has_code = true;
      CheckFile(call, value);
    } else if (IsListedOption(call.program->code_options, option)) {
      // Perl's -M and -m only load modules, and a script still follows.
      call.has_code |= option != "-M" && option != "-m";
      CheckCode(call, value);
    } else if (option == "-c" && call.name == "git") {
      // Many of git's settings are commands.
      if (absl::StrContains(value, '=') && !value.starts_with("user."))
        CheckCode(call, value);
    } else if (option == "-o" && IsListed("ssh autossh scp sftp", call.name)) {
      const std::string setting =
          absl::AsciiStrToLower(value.substr(0, value.find_first_of("= ")));
      if (HasMark(setting) || setting.ends_with("command")) {
        CheckCode(call, value);
      }
    }
  }

  std::string TakeWord(ProgramCall& call) const {
    return call.at < call.end ? words_[call.at++] : "";
  }

  // Returns the index of the next word that is in `list`, or else `call.end`.
  size_t FindWord(const ProgramCall& call, const char* list) const {
    for (size_t i = call.at; i < call.end; ++i) {
      if (IsListed(list, words_[i])) return i;
    }
    return call.end;
  }

  // Notes the next word if a leading dash would make it an option.
  void NoteOperand(const ProgramCall& call) {
    if (call.is_certain && !call.options_ended && call.at < call.end) {
      syntax_.operands.push_back(call.at);
    }
  }

  // The three Check methods refuse the command if a value in `word` would
  // choose the program, choose a file of code, or be run as code.
  void CheckProgram(const std::string& word) {
    if (!HasMark(word)) return;
    if (rules_.may_name_file_to_run && HasFixedSlash(word)) return;
    Refuse(absl::StrCat(
        rules_.example, " would choose the program to run; name the program ",
        "before it, as in: gzip ", rules_.example,
        rules_.may_name_file_to_run
            ? ". To run the file that it names, write ./" + rules_.example
            : ""));
  }

  void CheckFile(const ProgramCall& call, const std::string& word) {
    if (word.starts_with("<(")) return CheckCode(call, word);
    if (!HasMark(word) || rules_.may_name_file_to_run || !call.is_certain) {
      return;
    }
    Refuse(absl::StrCat(rules_.example, " would choose the file that ",
                        call.name, " runs; name that file, and put ",
                        rules_.example, " after it"));
  }

  void CheckCode(const ProgramCall& call, const std::string& word) {
    // With this option, sed can neither run a command nor open a file.
    if (!HasMark(word) || (call.name == "sed" && call.Option("--sandbox"))) {
      return;
    }
    status_.Update(RunAsCodeError(call.name, call.program->safe_form, rules_));
  }

  void RefuseMarksAsCode(const ProgramCall& call) {
    for (size_t i = call.at; i < call.end; ++i) CheckCode(call, words_[i]);
  }

  void RefuseAsOption(const ProgramCall& call) {
    if (!call.is_certain || call.program->kind == Kind::kTool) return;
    Refuse(absl::StrCat(rules_.example, " would choose an option of ",
                        call.name, ", which could run code; name the option, ",
                        "and give ", rules_.example, " as its value"));
  }

  void Refuse(const std::string& message) {
    status_.Update(absl::InvalidArgumentError(message));
  }

  const std::vector<std::string>& words_;
  const TemplateRules& rules_;
  CommandSyntax syntax_;
  absl::Status status_;
  int calls_ = 0;
  // True in the reader that XargsRunsInput makes, which must not make another.
  bool is_xargs_trial_ = false;
};

}  // namespace

absl::StatusOr<CommandSyntax> ReadCommandSyntax(
    const std::vector<std::string>& words, const TemplateRules& rules) {
  return SyntaxReader(words, rules).Read();
}

absl::Status RunAsCodeError(const std::string& program,
                            const std::string& safe_form,
                            const TemplateRules& rules) {
  return absl::InvalidArgumentError(
      absl::StrCat(program, " would run ", rules.example,
                   " as code; pass it as data, as in: ",
                   absl::StrReplaceAll(safe_form, {{"{}", rules.example}})));
}

}  // namespace drover
