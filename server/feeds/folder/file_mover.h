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

  wire::Receipt Obey(const wire::Order& order);
  // Makes what has been done so far survive a power cut, where that can be.
  void Sync();

 private:
  using Outcome = wire::Receipt::Outcome;
  using Path = std::filesystem::path;

  Outcome Attempt(const wire::Order& order);
  bool HasVersion(const Path& path, const wire::Order& order);
  Outcome Move(const Path& source, const wire::Order& order);
  Outcome DeleteClaimed(const Path& source, const wire::Order& order);

  Scanner& scanner_;
  std::set<Path> touched_folders_;
};

}  // namespace drover::feeds
