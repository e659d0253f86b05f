// How this process was started, so that it can start its program again in the
// same way.
#pragma once

#include <sys/resource.h>

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace drover {

// The program's path, arguments, environment, working folder, descriptors and
// limit on open files, as they were at the start. Thread-safe.
class ProgramStart {
 public:
  // What one program tells the next. It is passed in environment variables,
  // which the next removes.
  using Notes = std::map<std::string, std::string>;

  // Call this once, before any thread starts or any file is opened.
  static ProgramStart OfThisProcess();

  // The absolute path by which the program was started. Its symbolic links are
  // not resolved, because an upgrade may point them elsewhere.
  const std::filesystem::path& program() const { return program_; }
  // Returns a note from the program that started this one.
  std::optional<std::string> Note(const std::string& name) const;

  // Runs the program in a child process with one more argument, and returns the
  // first 4 KiB that it prints. The child is killed after 10 seconds.
  absl::StatusOr<std::string> Run(const std::string& argument,
                                  const Notes& notes) const;

  // Replaces this process by the program. Blocked signals stay blocked and
  // pending. If the program cannot be started, the running one starts again
  // instead, and if that fails too, the process exits.
  [[noreturn]] void Exec(Notes notes) const;

 private:
  ProgramStart() = default;

  std::vector<std::string> EnvironmentWith(const Notes& notes) const;
  // Makes sure that the next program gets the first working folder, and no
  // descriptor that this one has opened.
  void PrepareToExec() const;

  std::filesystem::path program_;
  std::vector<std::string> arguments_;
  std::vector<std::string> environment_;
  Notes notes_;
  std::filesystem::path folder_;
  std::set<int> inherited_descriptors_;
  rlimit descriptor_limit_ = {};
};

}  // namespace drover
