#include "client/base/script_scanner.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "client/base/marks.h"
#include "client/base/word_scanner.h"

namespace drover {
namespace {

bool IsKeyword(std::string_view word) {
  constexpr auto kKeywords = std::to_array<std::string_view>(
      {"!", "{", "}", "coproc", "do", "done", "elif", "else", "fi", "if",
       "then", "until", "while"});
  return std::ranges::count(kKeywords, word) > 0;
}

// Scans commands, separators and redirections. WordScanner scans the words.
class CommandScanner final : public WordScanner {
 public:
  using WordScanner::WordScanner;

  bool ScanCommands(bool in_parentheses) override {
    const Nesting nesting(*this);
    CommandList list;
    while (!rest_.empty()) {
      const char c = rest_.front();
      if (SkipBlankOrComment()) continue;
      // Here !( negates a subshell, and does not begin a pattern.
      if (list.command.words.empty() && rest_.starts_with("!(") &&
          !list.in_pattern) {
        Copy(1);
      } else if (AtWord()) {
        AddWord(list);
      } else if (list.in_test) {
        list.posix_shell_splits |= c != '<' && c != '>';
        Copy(1);
      } else if (c == '<' || c == '>' || rest_.starts_with("&>")) {
        ScanRedirection(list);
      } else if (c == '(' && !list.in_pattern) {
        EndCommand(list);
        ScanParentheses(list);
      } else if (c == ')' && !list.in_pattern && in_parentheses) {
        break;
      } else {
        ScanSeparator(list);
      }
    }
    EndCommand(list);
    return list.has_value;
  }

 private:
  struct CommandList {
    ScriptCommand command;
    // Where each of the command's words begins in the copy, and its length.
    std::vector<std::pair<size_t, size_t>> word_spans;
    int open_cases = 0;
    // Whether the scan is in a pattern of `case`, or inside [[ ... ]].
    bool in_pattern = false;
    bool in_test = false;
    // Whether a shell that lacks [[ and &> would have begun another command.
    bool posix_shell_splits = false;
    bool has_value = false;  // A word has a placeholder (see marks.h).
  };

  struct HereDocument {
    std::string delimiter;
    bool strips_tabs = false;
    bool quoted = false;
    bool is_code = false;
    // If this is set, the quoted document is copied as an unquoted one with
    // this delimiter.
    std::string new_delimiter;
  };

  void AddWord(CommandList& list) {
    const size_t begin = copy_.size();
    ScriptWord word = ScanWord();
    const std::string source = word.source;
    std::vector<ScriptWord>& words = list.command.words;
    list.has_value |= HasMark(word.text);
    result_.needs_bash |= list.posix_shell_splits && HasMark(word.text);
    const bool is_descriptor =
        std::ranges::all_of(source, absl::ascii_isdigit) &&
        (rest_.starts_with('<') || rest_.starts_with('>'));
    if (words.empty() && source == "esac" && list.open_cases > 0) {
      --list.open_cases;
      list.in_pattern = false;
      return;
    }
    if (list.in_pattern || is_descriptor) return;
    if (words.empty() && IsKeyword(source)) return;
    const std::string first = words.empty() ? "" : words.front().source;
    if (first == "for" && words.size() == 2 && source == "do") {
      EndCommand(list);
      return;
    }
    const bool opens_case = first == "case" && words.size() == 2;
    if (opens_case || first == "function") {
      list.open_cases += opens_case ? 1 : 0;
      list.in_pattern = opens_case;
      words.clear();
      list.word_spans.clear();
      return;
    }
    list.in_test =
        words.empty() ? source == "[[" : list.in_test && source != "]]";
    list.word_spans.emplace_back(begin, source.size());
    words.push_back(std::move(word));
  }

  // Passes the finished command to the listener. Returns whether the command's
  // output may contain a value.
  bool EndCommand(CommandList& list) {
    ScriptCommand command = std::exchange(list.command, {});
    const auto word_spans = std::exchange(list.word_spans, {});
    list.posix_shell_splits = false;
    if (command.words.empty()) return command.reads_value;
    listener_.OnCommand(command);
    // Go backwards, so that a replacement does not shift the other words.
    for (size_t i = word_spans.size(); i-- > 0;) {
      copy_.replace(word_spans[i].first, word_spans[i].second,
                    command.words[i].source);
    }
    if (command.runs_input) {
      result_.runs_value_from_input |= command.reads_value;
      for (HereDocument& document : pending_documents_) document.is_code = true;
    }
    return command.reads_value || command.prints_value;
  }

  void ScanSeparator(CommandList& list) {
    const char c = rest_.front();
    const bool is_pipe = c == '|' && !rest_.starts_with("||");
    // A pipeline may go on after a line break.
    const bool goes_on = is_pipe || (c == '\n' && list.command.words.empty());
    list.command.reads_value = EndCommand(list) && goes_on;
    if (rest_.starts_with(";;") || rest_.starts_with(";&")) {
      list.in_pattern = list.open_cases > 0;
    } else if (c == ')') {
      list.in_pattern = false;
    }
    Copy(rest_.starts_with("||") || rest_.starts_with("|&") ? 2 : 1);
    if (c != '\n') return;
    for (const HereDocument& document : std::exchange(pending_documents_, {})) {
      list.has_value |= ScanHereDocument(document);
    }
  }

  void ScanParentheses(CommandList& list) {
    if (StartsArithmetic(rest_)) return ScanArithmetic(')');
    Copy(1);
    list.has_value |= ScanCommands(/*in_parentheses=*/true);
    Copy(1);
  }

  void ScanRedirection(CommandList& list) {
    const bool is_here_string = rest_.starts_with("<<<");
    if (rest_.starts_with("<<") && !is_here_string) {
      return ScanHereDocumentStart();
    }
    const bool redirects_both = rest_.starts_with("&>");
    const bool duplicates = rest_.starts_with(">&");
    size_t length = is_here_string || rest_.starts_with("&>>") ? 3 : 1;
    for (const char* pair : {"&>", ">&", "<&", ">>", ">|", "<>"}) {
      if (length == 1 && rest_.starts_with(pair)) length = 2;
    }
    Copy(length);
    Copy(rest_.find_first_not_of(" \t"));
    const bool has_value = AtWord() && HasMark(ScanWord().text);
    list.has_value |= has_value;
    list.command.reads_value |= is_here_string && has_value;
    list.posix_shell_splits |= redirects_both;
    // Some versions of bash expand the word after >& twice.
    result_.evaluates_text |= duplicates && has_value;
  }

  void ScanHereDocumentStart() {
    HereDocument document{.strips_tabs = rest_.starts_with("<<-")};
    Copy(rest_.find_first_not_of(" \t", document.strips_tabs ? 3 : 2));
    size_t end = 0;
    for (char quote = '\0'; end < rest_.size(); ++end) {
      const char c = rest_[end];
      if (quote == '\0' && EndsWord(c)) break;
      if (quote == '\0' ? c == '\'' || c == '"' : c == quote) {
        quote = quote == '\0' ? c : '\0';
        document.quoted = true;
      } else if (quote == '\0' && c == '\\' && end + 1 < rest_.size()) {
        document.delimiter += rest_[++end];
        document.quoted = true;
      } else {
        document.delimiter += c;
      }
    }
    const std::string_view word = Take(end);
    // The shell expands no variable in a quoted document, so one that may
    // contain a mark must become unquoted.
    if (document.quoted && HasMark(rest_)) {
      document.new_delimiter = "END";
      while (rest_.find(document.new_delimiter) != rest_.npos) {
        document.new_delimiter += '_';
      }
    }
    copy_ += document.new_delimiter.empty() ? word : document.new_delimiter;
    pending_documents_.push_back(std::move(document));
  }

  // Scans the document's body, and returns whether it contains a value.
  bool ScanHereDocument(const HereDocument& document) {
    std::string body;
    std::string_view last_line;
    while (!rest_.empty() && last_line.empty()) {
      std::string_view text = rest_.substr(0, rest_.find('\n'));
      const std::string_view line = Take(text.size() + 1);
      while (document.strips_tabs && text.starts_with('\t')) {
        text.remove_prefix(1);
      }
      if (text == document.delimiter) {
        last_line = line;
      } else {
        body += line;
      }
    }
    const bool unquote = !document.new_delimiter.empty();
    if (unquote) {
      body = absl::StrReplaceAll(body,
                                 {{"\\", "\\\\"}, {"$", "\\$"}, {"`", "\\`"}});
    }
    ScriptWord content;
    if (document.quoted && !unquote) {
      copy_ += body;
    } else {
      copy_ += CopyOf(body, [&] {
        while (!rest_.empty()) ScanPart(content, Quoting::kHereDocument);
      });
    }
    if (!last_line.empty()) {
      copy_ += unquote ? document.new_delimiter + "\n" : std::string(last_line);
    }
    result_.runs_value_from_input |= document.is_code && HasMark(content.text);
    return HasMark(content.text);
  }

  // The here-documents whose bodies begin on the next line.
  std::vector<HereDocument> pending_documents_;
};

}  // namespace

ScannedScript ScanScript(std::string_view script, ScriptListener& listener) {
  CommandScanner scanner(script, listener);
  scanner.ScanCommands(/*in_parentheses=*/false);
  return scanner.Finish();
}

}  // namespace drover
