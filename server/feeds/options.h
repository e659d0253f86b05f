// The settings of watched folders and cron schedules. docs/feeds.md describes
// each one.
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

// Every job that a feed submits has this label, whose value is the feed's name.
inline constexpr char kFeedLabel[] = "drover.feed";

// Whether subfolders are ignored, searched for items, or are items themselves.
enum class Subfolders { kIgnore, kRecurse, kItems };
// What happens to an item once its job has finished.
enum class ItemAction { kKeep, kMove, kDelete };

// An item is a file or subfolder that gets a job. Every path here is absolute.
struct FolderOptions {
  std::filesystem::path path;
  std::vector<std::string> globs = {"*"};
  std::vector<std::string> excludes;
  bool ignore_case = false;
  Subfolders subfolders = Subfolders::kIgnore;

  std::string task;
  // 1 if the task gets only the item's path, or 2 if it also gets `output`.
  size_t arguments = 1;
  // The folder to which jobs write, or empty if the operator has not named one.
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

// All the feeds, by name. A folder and a schedule never share a name.
struct FeedOptions {
  std::map<std::string, FolderOptions> folders;
  std::map<std::string, CronOptions> crons;
};

}  // namespace drover::feeds
