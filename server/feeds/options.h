// What the operator has said about feeds. docs/feeds.md describes it.
#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "client/base/local_zone.h"
#include "client/base/time.h"
#include "server/feeds/cron/cron_schedule.h"

namespace drover::feeds {

inline constexpr size_t kMaxFolders = 100;
inline constexpr size_t kMaxCrons = 500;

// Every job of a feed has this label, with the feed's name.
inline constexpr char kFeedLabel[] = "drover.feed";

enum class Subfolders { kIgnore, kRecurse, kItems };
enum class ItemAction { kKeep, kMove, kDelete };

// Every path is absolute.
struct FolderOptions {
  std::filesystem::path path;
  std::vector<std::string> globs = {"*"};
  std::vector<std::string> excludes;
  bool ignore_case = false;
  Subfolders subfolders = Subfolders::kIgnore;

  std::string task;
  // How many of the item and `output` the task is given.
  size_t arguments = 1;
  // Empty if the operator has not said where jobs write.
  std::filesystem::path output;

  ItemAction on_success = ItemAction::kKeep;
  ItemAction on_failure = ItemAction::kKeep;
  std::filesystem::path done;
  std::filesystem::path failed;

  Duration settle_after = std::chrono::seconds(10);
  Duration rescan_after = std::chrono::seconds(30);
  Duration stall_after = std::chrono::seconds(30);

  bool operator==(const FolderOptions&) const = default;
};

struct CronOptions {
  CronSchedule schedule;
  NamedZone zone;
  std::string task;
  std::vector<std::string> args;
  bool catch_up = true;

  bool operator==(const CronOptions&) const = default;
};

// No name is in both.
struct FeedOptions {
  std::map<std::string, FolderOptions> folders;
  std::map<std::string, CronOptions> crons;
};

}  // namespace drover::feeds
