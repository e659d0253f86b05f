#include "server/feeds/feeds.h"

#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/base/text.h"
#include "server/feeds/cron/cron_feed.h"
#include "server/feeds/folder/folder_feed.h"
#include "server/log/log.h"

namespace drover::feeds {
namespace {

constexpr std::chrono::milliseconds kRoundPause{100};
constexpr std::chrono::seconds kPauseAfterError{2};

template <typename Options>
bool IsUnchanged(const std::map<std::string, Options>& before,
                 const std::map<std::string, Options>& after,
                 const std::string& name) {
  return before.contains(name) && after.contains(name) &&
         before.at(name) == after.at(name);
}

}  // namespace

// Holds each feed's status, passes it to the master for ListFeeds, and logs
// problems as they come and go. Thread-safe.
class Feeds::StatusTable {
 public:
  // Identifies a feed, so that late updates from a replaced feed of the same
  // name are ignored.
  using Token = const void*;

  explicit StatusTable(Master& master) : master_(master) {}

  void Add(Token token, const v1::Feed& status) {
    const MutexLock lock(mutex_);
    rows_[status.name()] = {token, status};
    Publish();
  }

  void Remove(const std::string& name) {
    const MutexLock lock(mutex_);
    rows_.erase(name);
    Publish();
  }

  template <typename Edit>
  void Change(Token token, const std::string& name, const Edit& edit) {
    const MutexLock lock(mutex_);
    const auto row = rows_.find(name);
    if (row == rows_.end() || row->second.token != token) return;
    v1::Feed& status = row->second.status;
    const v1::Feed before = status;
    edit(status);
    if (status.SerializeAsString() == before.SerializeAsString()) return;
    Publish();
    if (status.problem() == before.problem()) return;
    if (status.problem().empty()) {
      Log(LogLevel::kInfo, "a feed has recovered", {{"feed", name}});
    } else {
      Log(LogLevel::kWarn, "a feed has a problem",
          {{"feed", name}, {"problem", status.problem()}});
    }
  }

 private:
  struct Row {
    Token token = nullptr;
    v1::Feed status;
  };

  void Publish() DROVER_REQUIRES(mutex_) {
    std::vector<v1::Feed> feeds;
    feeds.reserve(rows_.size());
    for (const auto& [name, row] : rows_) feeds.push_back(row.status);
    master_.ReportFeeds(std::move(feeds));
  }

  Master& master_;
  Mutex mutex_;
  std::map<std::string, Row> rows_ DROVER_GUARDED_BY(mutex_);
};

Feeds::Feeds(Master& master)
    : master_(master),
      statuses_(std::make_shared<StatusTable>(master)),
      // There is no limbo: a hung feed keeps its slot, which no other feed
      // needs.
      pool_({.slots = 0,
             .max_limbo = 0,
             .tick = kRoundPause,
             .suspension_after = std::chrono::seconds(1),
             .name = "feeds"}) {}

Feeds::~Feeds() {
  Configure({});
  // Wait for the rounds in progress. A later round sees the stop and does
  // nothing.
  for (const auto& [name, round_mutex] : round_mutexes_) {
    const MutexLock last_round(*round_mutex);
  }
}

template <typename Feed, typename Options>
void Feeds::Start(const std::string& name, const Options& options) {
  auto feed =
      std::make_shared<Feed>(name, options, BlockingMasterClient(master_));
  const StatusTable::Token token = feed.get();
  statuses_->Add(token, feed->status());
  std::shared_ptr<Mutex>& round_mutex = round_mutexes_[name];
  if (round_mutex == nullptr) round_mutex = std::make_shared<Mutex>();

  pool::TaskOptions task{.name = name, .repeat_after = kRoundPause};
  if constexpr (std::is_same_v<Feed, FolderFeed>) {
    task.stuck_policy = pool::SilentLongerThan(options.stall_after);
    task.listener.on_change =
        [statuses = statuses_, token, name,
         problem = absl::StrCat(feed->status().source(),
                                " hangs: its scan or move has made no "
                                "progress for ",
                                FormatDuration(options.stall_after))](
            pool::Change change, const pool::Activity&) {
          statuses->Change(token, name, [&](v1::Feed& shown) {
            shown.set_problem(change == pool::Change::kMoving ? "" : problem);
          });
        };
  }
  auto round = [statuses = statuses_, feed, round_mutex,
                paused_until = SteadyTime()](pool::Context& context) mutable {
    const MutexLock lock(*round_mutex);
    if (context.stop_token().stop_requested()) return;
    if (Instant::Now().steady < paused_until) return;
    absl::Status advanced;
    if constexpr (std::is_same_v<Feed, FolderFeed>) {
      advanced = feed->Advance(context);
    } else {
      advanced = feed->Advance(absl::Now());
    }
    v1::Feed status = feed->status();
    if (!advanced.ok()) {
      status.set_problem(Printable(std::string(advanced.message())));
      paused_until = Instant::Now().steady + kPauseAfterError;
    }
    statuses->Change(feed.get(), status.name(),
                     [&](v1::Feed& shown) { shown = status; });
  };
  running_.emplace(name, pool_.Submit(std::move(round), std::move(task)));
}

void Feeds::Configure(const FeedOptions& options) {
  std::erase_if(running_, [&](const auto& feed) {
    const auto& [name, future] = feed;
    if (IsUnchanged(options_.folders, options.folders, name) ||
        IsUnchanged(options_.crons, options.crons, name)) {
      return false;
    }
    statuses_->Remove(name);
    future.task().Cancel();
    return true;
  });
  options_ = options;
  pool_.Resize(options.folders.size() + (options.crons.empty() ? 0 : 1));
  for (const auto& [name, folder] : options.folders) {
    if (!running_.contains(name)) Start<FolderFeed>(name, folder);
  }
  for (const auto& [name, cron] : options.crons) {
    if (!running_.contains(name)) Start<CronFeed>(name, cron);
  }
}

}  // namespace drover::feeds
