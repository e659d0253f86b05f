// Moving and deleting the items of a watched folder. Every call may hang.
#pragma once

#include <filesystem>
#include <set>

#include "server/feeds/folder/folder_process.pb.h"
#include "server/feeds/folder/scanner.h"

namespace drover::feeds {

// Touches only the version that an order names, and overwrites nothing. An
// order that was cut short, at any point, is finished by giving it again.
// Not thread-safe.
class FileMover {
 public:
  explicit FileMover(Scanner& scanner) : scanner_(scanner) {}

  wire::RemovalResult Remove(const wire::Removal& removal);
  // Makes what has been done so far survive a power cut, where that can be.
  void Sync();

 private:
  using Code = wire::RemovalResult::Code;
  using Path = std::filesystem::path;

  Code TryRemove(const wire::Removal& removal);
  bool HasVersion(const Path& path, const wire::Removal& removal);
  Code Move(const Path& source, const wire::Removal& removal);
  Code DeleteHiddenSource(const Path& source, const wire::Removal& removal);

  Scanner& scanner_;
  std::set<Path> touched_folders_;
};

}  // namespace drover::feeds
