#include "drover/work_manager.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <set>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "client/base/mutex.h"
#include "client/base/wait_rule.h"
#include "client/session.h"

namespace drover::client {

constexpr char kWorkManagerLabel[] = "drover-work-manager";

struct WorkItem::Shared {
  JobId id = 0;
  const void* owner = nullptr;
  // Once the item is registered, only the listeners' thread touches this.
  std::shared_ptr<const WorkListener> listener;
  std::promise<Outcome> promise;
  std::shared_future<Outcome> future = promise.get_future();
  std::atomic<v1::Job::State> state = v1::Job::ACCEPTED;
  // Becomes true after `promise` has its value, so the future is then ready.
  std::atomic<bool> settled = false;

  void Settle(Outcome outcome) {
    listener.reset();
    promise.set_value(std::move(outcome));
    settled = true;
  }
};

WorkItem::WorkItem(std::shared_ptr<Shared> shared)
    : shared_(std::move(shared)) {}

JobId WorkItem::id() const { return shared_->id; }

v1::Job::State WorkItem::state() const { return shared_->state; }

std::shared_future<WorkItem::Outcome> WorkItem::future() const {
  return shared_->future;
}

// Implements WorkManager. Every job carries this tracker's label, and one watch
// on that label is open before a job is scheduled, so no event is missed. If
// the watch fails for good, the futures fail too, and the next Schedule opens a
// new watch.
class WorkManager::Tracker {
 public:
  Tracker(Client client, WorkManagerOptions options)
      : client_(std::move(client)),
        options_(std::move(options)),
        attachment_(options_.attachment != nullptr
                        ? options_.attachment
                        : std::make_shared<Attachment>(client_)),
        thread_([this](const std::stop_token& stop) { Run(stop); }) {}

  const Client& client() const { return client_; }

  void Stop() {
    thread_.request_stop();
    thread_.join();
  }

  Scheduled<WorkItem> Schedule(v1::ScheduleRequest batch, WorkListener listener,
                               const std::stop_token& stop);
  absl::StatusOr<WaitResult> Wait(bool any, std::span<const WorkItem> items,
                                  const WaitOptions& options,
                                  const std::stop_token& stop);

 private:
  using Item = std::shared_ptr<WorkItem::Shared>;
  enum class WatchState { kClosed, kOpening, kOpen };

  void Run(const std::stop_token& stop);
  void Deliver(const v1::WatchResponse& response, const std::stop_token& stop);
  std::vector<Item> FindItems(const v1::WatchResponse& response,
                              const std::stop_token& stop);
  void CallListener(const WorkListener& listener, const v1::Event& event) const;
  void FailAll(const absl::Status& cause);
  static absl::StatusOr<WaitResult> Evaluate(const WaitRule& rule,
                                             std::span<const WorkItem> items);

  const Client client_;
  const WorkManagerOptions options_;
  const std::shared_ptr<Attachment> attachment_;
  const std::string name_ = RandomName();

  Mutex mutex_;
  // Is notified when any of the members below changes.
  std::condition_variable_any changed_;
  WatchState watch_ DROVER_GUARDED_BY(mutex_) = WatchState::kClosed;
  uint64_t failed_watches_ DROVER_GUARDED_BY(mutex_) = 0;
  absl::Status last_failure_ DROVER_GUARDED_BY(mutex_);
  absl::flat_hash_map<JobId, Item> unfinished_ DROVER_GUARDED_BY(mutex_);
  // The numbers of the Schedule calls that have not registered their items yet.
  std::set<uint64_t> open_calls_ DROVER_GUARDED_BY(mutex_);
  uint64_t next_call_ DROVER_GUARDED_BY(mutex_) = 0;
  // Rises when an item gets stuck, fails, is cancelled or cannot be followed.
  uint64_t problem_count_ DROVER_GUARDED_BY(mutex_) = 0;
  // Rises along with problem_count_, and also when an item completes.
  uint64_t update_count_ DROVER_GUARDED_BY(mutex_) = 0;

  std::jthread thread_;
};

Scheduled<WorkItem> WorkManager::Tracker::Schedule(
    v1::ScheduleRequest batch, WorkListener listener,
    const std::stop_token& stop) {
  // A repeated request id would return earlier jobs, whose events the watch has
  // already passed.
  if (!batch.request_id().empty()) {
    return {absl::InvalidArgumentError(
        "request_id must be empty: a WorkManager supplies its own")};
  }
  const auto has_key = [](const v1::JobSpec& spec) {
    return !spec.unique_key().empty();
  };
  if (has_key(batch.defaults()) || std::ranges::any_of(batch.jobs(), has_key)) {
    return {absl::InvalidArgumentError(
        "unique_key must be empty: a WorkManager follows only its own jobs; "
        "use Client::Schedule")};
  }
  (*batch.mutable_defaults()->mutable_labels())[kWorkManagerLabel] = name_;
  batch.mutable_defaults()->mutable_attachment()->set_name(attachment_->name());
  // A spec copied from an earlier job has the label of that job's tracker.
  for (v1::JobSpec& job : *batch.mutable_jobs()) {
    if (!job.labels().empty()) job.mutable_labels()->erase(kWorkManagerLabel);
  }
  const auto shared_listener =
      listener ? std::make_shared<const WorkListener>(std::move(listener))
               : nullptr;

  MutexLock lock(mutex_);
  const uint64_t failed_before = failed_watches_;
  if (watch_ == WatchState::kClosed) {
    watch_ = WatchState::kOpening;
    changed_.notify_all();
  }
  if (!changed_.wait(lock, stop, [&]() DROVER_REQUIRES(mutex_) {
        return watch_ == WatchState::kOpen || failed_watches_ != failed_before;
      })) {
    return {absl::CancelledError("stop requested")};
  }
  if (failed_watches_ != failed_before) return {last_failure_};
  const uint64_t call = next_call_++;
  open_calls_.insert(call);
  lock.unlock();
  const absl::Cleanup close_call = [&] {
    const MutexLock relock(mutex_);
    open_calls_.erase(call);
    changed_.notify_all();
  };

  const Scheduled<JobId> ids = client_.Schedule(batch, stop);
  attachment_->Keep(ids.accepted);

  Scheduled<WorkItem> items{.status = ids.status, .warnings = ids.warnings};
  items.accepted.reserve(ids.accepted.size());
  const MutexLock relock(mutex_);
  for (const JobId id : ids.accepted) {
    auto item = std::make_shared<WorkItem::Shared>();
    item->id = id;
    item->owner = this;
    if (failed_watches_ == failed_before) {
      item->listener = shared_listener;
      unfinished_.emplace(id, item);
    } else {
      item->Settle(last_failure_);
    }
    items.accepted.push_back(WorkItem(std::move(item)));
  }
  return items;
}

// The listeners' thread runs this. It opens a watch whenever Schedule asks.
void WorkManager::Tracker::Run(const std::stop_token& stop) {
  v1::WatchRequest request;
  request.set_include_results(true);
  request.set_attachment(attachment_->name());
  (*request.mutable_filter()->mutable_labels())[kWorkManagerLabel] = name_;
  const auto deliver = [&](const v1::WatchResponse& response) {
    Deliver(response, stop);
    return true;
  };
  const auto asked_to_open = [this]() DROVER_REQUIRES(mutex_) {
    return watch_ == WatchState::kOpening;
  };
  while (true) {
    MutexLock lock(mutex_);
    if (!changed_.wait(lock, stop, asked_to_open)) return;
    lock.unlock();
    absl::Status status = client_.Watch(request, deliver, stop);
    if (stop.stop_requested()) {
      status = absl::CancelledError("the WorkManager was destroyed");
    } else if (status.ok()) {
      status = absl::InternalError("the server ended an endless watch");
    }
    FailAll(status);
  }
}

// Returns the item for each event. An event can arrive before the answer to its
// Schedule, so for an unknown id this waits for the Schedule calls that were
// open when the event arrived. If the id is still unknown, the job finished
// earlier and was rescheduled, and its item is null.
std::vector<WorkManager::Tracker::Item> WorkManager::Tracker::FindItems(
    const v1::WatchResponse& response, const std::stop_token& stop) {
  std::vector<Item> items;
  items.reserve(response.events_size());
  MutexLock lock(mutex_);
  // Any response shows that the watch is open.
  if (std::exchange(watch_, WatchState::kOpen) != WatchState::kOpen) {
    changed_.notify_all();
  }
  const uint64_t first_later_call = next_call_;
  for (const v1::Event& event : response.events()) {
    auto found = unfinished_.end();
    changed_.wait(lock, stop, [&]() DROVER_REQUIRES(mutex_) {
      found = unfinished_.find(event.job_id());
      return found != unfinished_.end() || open_calls_.empty() ||
             *open_calls_.begin() >= first_later_call;
    });
    const bool known = found != unfinished_.end();
    items.push_back(known ? found->second : nullptr);
    if (known && IsFinished(event.state())) unfinished_.erase(found);
  }
  return items;
}

void WorkManager::Tracker::Deliver(const v1::WatchResponse& response,
                                   const std::stop_token& stop) {
  const std::vector<Item> items = FindItems(response, stop);
  bool problem = false;
  bool completion = false;
  for (int i = 0; i < response.events_size(); ++i) {
    const Item& item = items[i];
    if (item == nullptr) continue;
    const v1::Event& event = response.events(i);
    const v1::Job::State state = event.state();
    if (item->listener) CallListener(*item->listener, event);
    item->state = state;
    if (IsFinished(state)) {
      item->Settle(event);
      if (options_.attachment == nullptr) attachment_->Release(item->id);
    }
    completion |= state == v1::Job::COMPLETED;
    problem |= state == v1::Job::STUCK || state == v1::Job::FAILED ||
               state == v1::Job::CANCELLED;
  }
  if (!problem && !completion) return;
  const MutexLock lock(mutex_);
  if (problem) ++problem_count_;
  ++update_count_;
  changed_.notify_all();
}

void WorkManager::Tracker::CallListener(const WorkListener& listener,
                                        const v1::Event& event) const {
  try {
    listener(event);
  } catch (...) {
    if (!options_.on_listener_error) return;
    try {
      options_.on_listener_error(event.job_id(), std::current_exception());
    } catch (...) {  // NOLINT(bugprone-empty-catch): no one is left to tell.
    }
  }
}

void WorkManager::Tracker::FailAll(const absl::Status& cause) {
  absl::flat_hash_map<JobId, Item> lost;
  MutexLock lock(mutex_);
  lost.swap(unfinished_);
  watch_ = WatchState::kClosed;
  ++failed_watches_;
  last_failure_ = cause;
  lock.unlock();
  for (const auto& [id, item] : lost) item->Settle(cause);
  lock.lock();
  ++problem_count_;
  ++update_count_;
  changed_.notify_all();
}

// Applies the rule to the items' current states. The reason is TIMEOUT if the
// wait is not over.
absl::StatusOr<WaitResult> WorkManager::Tracker::Evaluate(
    const WaitRule& rule, std::span<const WorkItem> items) {
  WaitResult result;
  WaitCounts counts{.total = std::ssize(items)};
  for (const WorkItem& item : items) {
    if (item.shared_->settled) {
      const WorkItem::Outcome& outcome = item.shared_->future.get();
      if (!outcome.ok()) return outcome.status();
      counts.Add(outcome->state());
      result.finished.push_back(item);
    } else if (item.state() == v1::Job::STUCK) {
      counts.Add(v1::Job::STUCK);
      result.stuck.push_back(item);
    }
  }
  result.reason = rule.ReasonToReturn(counts).value_or(v1::Wait::TIMEOUT);
  return result;
}

absl::StatusOr<WaitResult> WorkManager::Tracker::Wait(
    bool any, std::span<const WorkItem> items, const WaitOptions& options,
    const std::stop_token& stop) {
  if (std::this_thread::get_id() == thread_.get_id()) {
    return absl::FailedPreconditionError(
        "a listener must not wait on its own WorkManager");
  }
  if (std::ranges::any_of(items, [this](const WorkItem& item) {
        return item.shared_->owner != this;
      })) {
    return absl::InvalidArgumentError("an item is another WorkManager's");
  }
  const Deadline deadline = DeadlineAfter(options.timeout);
  const WaitRule rule{.any = any,
                      .return_on_stuck = options.return_on_stuck,
                      .return_on_failure = options.return_on_failure};
  const bool returns_on_problem =
      options.return_on_stuck || options.return_on_failure;
  // All items before this index are known to be settled.
  size_t settled = 0;
  bool expired = false;
  MutexLock lock(mutex_);
  while (true) {
    const uint64_t updates = update_count_;
    const uint64_t problems = problem_count_;
    lock.unlock();
    absl::StatusOr<WaitResult> result = Evaluate(rule, items);
    if (!result.ok() || result->reason != v1::Wait::TIMEOUT || expired) {
      return result;
    }
    // This cheap test saves WaitForAll from reading every item each time that
    // one completes.
    const auto may_be_over = [&]() DROVER_REQUIRES(mutex_) {
      if (any) return update_count_ != updates;
      while (settled < items.size() && items[settled].shared_->settled) {
        ++settled;
      }
      return settled == items.size() ||
             (returns_on_problem && problem_count_ != problems);
    };
    lock.lock();
    if (deadline) {
      changed_.wait_until(lock, stop, *deadline, may_be_over);
      expired = Clock::now() >= *deadline;
    } else {
      changed_.wait(lock, stop, may_be_over);
    }
    if (stop.stop_requested()) return absl::CancelledError("stop requested");
  }
}

WorkManager::WorkManager(Client client, WorkManagerOptions options)
    : tracker_(
          std::make_unique<Tracker>(std::move(client), std::move(options))) {}

// A running listener may still use `tracker_`, so its thread ends first.
WorkManager::~WorkManager() { tracker_->Stop(); }

absl::StatusOr<WorkItem> WorkManager::Schedule(v1::JobSpec spec,
                                               WorkListener listener,
                                               const std::stop_token& stop) {
  v1::ScheduleRequest batch;
  *batch.add_jobs() = std::move(spec);
  auto scheduled = Schedule(std::move(batch), std::move(listener), stop);
  if (!scheduled.status.ok()) return scheduled.status;
  return std::move(scheduled.accepted.front());
}

Scheduled<WorkItem> WorkManager::Schedule(v1::ScheduleRequest batch,
                                          WorkListener listener,
                                          const std::stop_token& stop) {
  return tracker_->Schedule(std::move(batch), std::move(listener), stop);
}

absl::StatusOr<WaitResult> WorkManager::WaitForAll(
    std::span<const WorkItem> items, const WaitOptions& options,
    const std::stop_token& stop) {
  return tracker_->Wait(/*any=*/false, items, options, stop);
}

absl::StatusOr<WaitResult> WorkManager::WaitForAny(
    std::span<const WorkItem> items, const WaitOptions& options,
    const std::stop_token& stop) {
  return tracker_->Wait(/*any=*/true, items, options, stop);
}

const Client& WorkManager::client() const { return tracker_->client(); }

}  // namespace drover::client
