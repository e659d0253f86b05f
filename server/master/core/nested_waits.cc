#include "server/master/core/nested_waits.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace drover {
namespace {

// An ended call counts for one to two of these periods.
constexpr Duration kExpiryPeriod = std::chrono::milliseconds(500);
// A post costs the scheduler time for each of its jobs. Pausing for longer than
// that keeps a client with many jobs from taking up the scheduler's thread.
constexpr Duration kPausePerPostedJob = std::chrono::microseconds(5);
constexpr size_t kMaxAwaitedJobs = 1'000'000;

}  // namespace

std::shared_ptr<void> NestedWaits::Begin(std::string_view caller,
                                         AwaitedJobs jobs) {
  const std::vector<std::string> parts =
      absl::StrSplit(std::string(caller), ':');
  int64_t job = 0;
  uint32_t ticket = 0;
  if (parts.size() != 3 || !absl::SimpleAtoi(parts[1], &job) ||
      !absl::SimpleAtoi(parts[2], &ticket)) {
    return nullptr;
  }
  SortDistinct(jobs.ids);

  const MutexLock lock(mutex_);
  const auto waiter =
      waiters_.try_emplace({parts[0], JobId(job), ticket}).first;
  if (!jobs.attachment.empty()) by_attachment_.emplace(jobs.attachment, waiter);
  Calls& calls = waiter->second.calls;
  const auto call = calls.insert(calls.end(), std::move(jobs));
  PostSoon(waiter);
  return {this, [waiter, call](NestedWaits* self) { self->End(waiter, call); }};
}

void NestedWaits::End(Waiters::iterator waiter, Calls::iterator call) {
  const MutexLock lock(mutex_);
  if (!call->attachment.empty()) {
    auto entry = by_attachment_.lower_bound(call->attachment);
    while (entry->second != waiter) ++entry;
    by_attachment_.erase(entry);
  }
  std::vector<JobId> ended;
  std::ranges::set_union(waiter->second.ended, call->ids,
                         std::back_inserter(ended));
  if (ended.size() > kMaxAwaitedJobs) ended = std::move(call->ids);
  waiter->second.ended = std::move(ended);
  waiter->second.calls.erase(call);
  ExpireLater(waiter);
}

void NestedWaits::NoteNewJobs(const std::string& attachment) {
  const MutexLock lock(mutex_);
  for (auto [next, end] = by_attachment_.equal_range(attachment); next != end;
       ++next) {
    PostSoon(next->second);
  }
}

void NestedWaits::PostAgain() {
  const MutexLock lock(mutex_);
  for (auto waiter = waiters_.begin(); waiter != waiters_.end(); ++waiter)
    PostSoon(waiter);
}

void NestedWaits::PostSoon(Waiters::iterator waiter) {
  if (std::exchange(waiter->second.post_due, true)) return;
  context_.alarms.PostAfter(
      std::max(waiter->second.next_post - Instant::Now().steady, Duration(0)),
      [this, waiter] { Post(waiter); });
}

void NestedWaits::ExpireLater(Waiters::iterator waiter) {
  if (std::exchange(waiter->second.expiry_due, true)) return;
  context_.alarms.PostAfter(kExpiryPeriod, [this, waiter] { Expire(waiter); });
}

void NestedWaits::Post(Waiters::iterator waiter) {
  const MutexLock lock(mutex_);
  const auto& [instance, job, ticket] = waiter->first;
  Waiter& state = waiter->second;
  input::Await await{.instance = instance, .ticket = {job, ticket}};
  const auto room = [&await] { return kMaxAwaitedJobs - await.jobs.size(); };
  const auto add = [&](std::span<const JobId> ids) {
    ids = ids.first(std::min(ids.size(), room()));
    await.jobs.insert(await.jobs.end(), ids.begin(), ids.end());
  };
  std::set<std::string_view> attachments;
  for (const AwaitedJobs& call : state.calls) {
    add(call.ids);
    if (!call.attachment.empty() && attachments.insert(call.attachment).second)
      add(attachments_.FirstJobsOf(call.attachment, room()));
  }
  add(state.ended);
  add(state.ended_earlier);
  state.post_due = false;
  state.next_post =
      Instant::Now().steady + kPausePerPostedJob * std::ssize(await.jobs);
  context_.inputs->Post({std::move(await)});
  if (state.calls.empty() && !state.expiry_due) waiters_.erase(waiter);
}

void NestedWaits::Expire(Waiters::iterator waiter) {
  const MutexLock lock(mutex_);
  Waiter& state = waiter->second;
  state.expiry_due = false;
  state.ended_earlier = std::exchange(state.ended, {});
  if (!state.ended_earlier.empty()) ExpireLater(waiter);
  PostSoon(waiter);
}

}  // namespace drover
