// The part of ScanScript that scans the words of a script, with their quotes,
// expansions and marks (see marks.h). script_scanner.cc extends it.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "client/base/script_listener.h"

namespace drover {

// Each Scan method consumes text from `rest_` and appends its copy to `copy_`.
class WordScanner {
 public:
  WordScanner(std::string_view script, ScriptListener& listener)
      : rest_(script), listener_(listener) {}
  virtual ~WordScanner() = default;

  // Scans commands up to the end, or up to the closing parenthesis, which it
  // does not consume. Returns whether the commands contain a value.
  virtual bool ScanCommands(bool in_parentheses) = 0;
  ScannedScript Finish();

 protected:
  // Counts a level of recursion, and ends the scan if there are too many.
  class Nesting {
   public:
    explicit Nesting(WordScanner& scanner);
    Nesting(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  static bool EndsWord(char c);
  // Whether `text` begins with the (( of arithmetic, and not of two subshells.
  static bool StartsArithmetic(std::string_view text);

  // Both consume up to `count` bytes. Only Copy appends them to `copy_`.
  std::string_view Take(size_t count);
  std::string_view Copy(size_t count);
  // Runs `scan` on `text` in place of `rest_`, and returns the copy that it
  // made. `rest_` and `copy_` are left as they were.
  std::string CopyOf(std::string_view text, const std::function<void()>& scan);

  bool SkipBlankOrComment();
  bool AtWord() const;
  ScriptWord ScanWord();
  // Scans one character, mark, quotation or expansion, and adds it to `word`.
  void ScanPart(ScriptWord& word, Quoting quoting);
  // Scans from the opening character through `closer`.
  void ScanArithmetic(char closer);

  std::string_view rest_;
  std::string copy_;
  ScriptListener& listener_;
  ScannedScript result_;

 private:
  std::string TakeMark();
  void ScanBackslash(ScriptWord& word, Quoting quoting);
  void ScanQuotation(ScriptWord& word, Quoting quoting);
  void ScanDollar(ScriptWord& word, Quoting quoting);
  void ScanBraces(ScriptWord& word, Quoting quoting);
  void ScanBackticks(ScriptWord& word, Quoting quoting);
  void ScanList(ScriptWord& word);
  std::string CopyVariableName(bool in_braces);

  int depth_ = 0;
};

}  // namespace drover
