// The part of ScanScript that follows the words of a script: their quotes,
// expansions and marks.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "client/base/script_scanner.h"

namespace drover {

// Each method that scans moves text from `rest_` to `copy_`.
class WordScanner {
 public:
  WordScanner(std::string_view script, ScriptListener& listener)
      : rest_(script), listener_(listener) {}
  virtual ~WordScanner() = default;

  // Scans to the end or to the closing parenthesis, which it leaves. Gives
  // whether the commands have a value in them.
  virtual bool ScanCommands(bool in_parentheses) = 0;
  ScannedScript Finish();

 protected:
  // Counts a level of recursion, and ends the scan if there are too many.
  class Nesting {
   public:
    explicit Nesting(WordScanner& scanner);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  static bool EndsWord(char c);
  // Whether `text` begins with the (( of arithmetic, and not of two subshells.
  static bool StartsArithmetic(std::string_view text);

  std::string_view Take(size_t count);
  std::string_view Copy(size_t count);
  // Gives the copy that `scan` makes of `text`, which is not in `rest_`.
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
