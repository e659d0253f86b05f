// Moves and deletes a watched folder's items. Any call may hang on the file
// system, so this runs only in the folder's child process.
#pragma once

#include <filesystem>
#include <set>

#include "server/feeds/folder/scanner.h"
#include "server/feeds/folder/wire.pb.h"

namespace drover::feeds {

// It touches only the version of the item that the request names, and never
// overwrites a file. A removal that was interrupted at any point is completed
// by repeating the request. Not thread-safe.
class FileMover {
 public:
  explicit FileMover(Scanner& scanner) : scanner_(scanner) {}

  wire::RemovalResult Remove(const wire::Removal& removal);
  // Syncs the folders that have changed, so that the removals survive a power
  // cut. Errors are ignored.
  void Sync();

 private:
  using Code = wire::RemovalResult::Code;
  using Path = std::filesystem::path;

  Code TryRemove(const wire::Removal& removal);
  Code Move(const Path& source, const wire::Removal& removal);
  // Deletes an item that was renamed to a hidden name, or puts it back if it
  // has another version.
  Code DeleteHiddenSource(const Path& source, const wire::Removal& removal);

  Scanner& scanner_;
  std::set<Path> touched_folders_;
};

}  // namespace drover::feeds
