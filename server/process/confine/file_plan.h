// Works out what must be hidden from one command, as the files lie right now.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/process/confine/rights.h"

namespace drover::process {

// All paths are absolute and, but for `steps`, free of symbolic links.
struct FilePlan {
  // Folders, each with the names in it that stay visible. Every other name is
  // hidden, even if it appears later.
  using Folders = std::map<std::string, std::vector<std::string>>;

  Folders data_folders;
  // The data folders in which jobs keep files of their own.
  std::set<std::string> writable_data_folders;
  // Those folders of hidden files that the command has no use for creating
  // files in, so that they too can be hidden as a whole.
  Folders secret_folders;
  // These need not exist.
  std::set<std::string> hidden_files;
  std::set<std::string> read_only_files;
  // Drover's own files that are in the data folders now.
  std::vector<std::string> data_files;
  // Each folder and link on the way to a protected path. A job that could
  // rename one could lead the server to a file of its own.
  std::set<std::string> steps;
  // The steps whose folders this user can change.
  std::vector<std::string> movable_steps;
};

// `cwd` is the command's working folder, or empty. This may hang.
FilePlan PlanFiles(const ProtectedPaths& paths, const std::string& cwd);

}  // namespace drover::process
