// Reads the lines that a command writes to $DROVER_PROGRESS.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/process/command.h"

namespace drover::process {

// Splits a stream of bytes into lines, and keeps only the latest complete line.
class LatestLine {
 public:
  void Append(std::string_view bytes);

  // Returns the line without its newline, cut to kMaxProgressLineBytes.
  const std::optional<std::string>& line() const { return line_; }
  void ClearLine() { line_.reset(); }

 private:
  std::string unfinished_;
  std::optional<std::string> line_;
};

// Parses "[PERCENT%] [NOTE]". A first word that is no percentage from 0 to 100
// is part of the note.
ProgressReport ParseProgressLine(std::string_view line);

}  // namespace drover::process
