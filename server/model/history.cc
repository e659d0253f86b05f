#include "server/model/history.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/text.h"
#include "client/base/time.h"
#include "server/model/spec.h"

namespace drover {
namespace {

using record::Change;

constexpr size_t kKeptAttempts = 10;
constexpr int kKeptEvents = 20;
// The most that a job's list of attempts may take. With a 1 MiB spec and a 1
// MiB result, the v1::Job then still fits in a reply.
constexpr size_t kMaxAttemptsBytes = kMiB;

// Whether `change` is the first of a running attempt. `before` is the previous
// change that was kept, as a trimmed history has gaps.
bool StartsAttempt(const Change& before, const Change& change) {
  const bool was_alive =
      before.hold() == Change::RUNNING || before.hold() == Change::HUNG;
  return change.hold() == Change::RUNNING &&
         !(was_alive && before.attempt() == change.attempt());
}

google::protobuf::Timestamp TimeOf(const Change& change) {
  return ToProto(FromMicros(change.time_us()));
}

// Keeps the newest attempts that fit in kMaxAttemptsBytes.
void DropOldAttempts(v1::Job& job) {
  size_t bytes = 0;
  int first = job.attempts_size();
  while (first > 0 &&
         (bytes += job.attempts(first - 1).ByteSizeLong()) <= kMaxAttemptsBytes)
    --first;
  job.mutable_attempts()->DeleteSubrange(0, first);
}

}  // namespace

void Trim(History& history) {
  std::vector<bool> keep(history.size());
  keep.front() = keep.back() = true;
  std::set<int32_t> attempts;
  std::set<int32_t> diagnosed;
  int events = 0;
  for (size_t i = history.size() - 1; i > 0; --i) {
    const Change& change = history[i];
    const bool starts = StartsAttempt(history[i - 1], change);
    const bool ends = change.hold() == Change::NOT_HELD &&
                      (change.has_result() || change.details_apart());
    // A hidden change may have a fuller diagnosis than the event before it.
    const bool has_diagnosis =
        change.hold() == Change::HUNG &&
        (change.has_diagnosis() || change.details_apart());
    const bool hangs =
        has_diagnosis && diagnosed.insert(change.attempt()).second;
    const bool recent = attempts.size() < kKeptAttempts;
    if (starts) attempts.insert(change.attempt());
    // Keep the latest events; the start, end and last hang of each recent
    // attempt; and the job's latest hang, however old.
    if ((!change.hidden() && ++events <= kKeptEvents) ||
        (recent && (starts || ends || hangs)) ||
        (hangs && diagnosed.size() == 1)) {
      keep[i] = true;
    }
  }
  History kept;
  for (size_t i = 0; i < history.size(); ++i) {
    if (keep[i]) kept.push_back(std::move(history[i]));
  }
  history = std::move(kept);
}

void Describe(const History& history, const WorkerNamer& name_of,
              v1::Job& job) {
  const Change* last_event = &history.front();
  v1::Attempt* attempt = nullptr;
  for (const Change& change : history) {
    if (!change.hidden()) last_event = &change;
    if (change.has_diagnosis()) *job.mutable_diagnosis() = change.diagnosis();
    const bool known =
        attempt != nullptr && attempt->number() == change.attempt();
    if (!known && change.hold() != Change::RUNNING) continue;
    if (!known) {
      attempt = job.add_attempts();
      attempt->set_number(change.attempt());
      attempt->set_worker(name_of(WorkerId(change.worker())));
      *attempt->mutable_start_time() = TimeOf(change);
    }
    if (change.has_diagnosis())
      *attempt->mutable_diagnosis() = change.diagnosis();
    // With `blocked`, the result is a dependency's failure, not an attempt's.
    if (change.has_result() && !change.blocked()) {
      *attempt->mutable_end_time() = TimeOf(change);
      *attempt->mutable_result() = change.result();
      attempt->mutable_result()->clear_payload();
    }
  }
  DropOldAttempts(job);

  job.set_id(last_event->job_id());
  job.set_state(last_event->state());
  *job.mutable_create_time() = TimeOf(history.front());
  *job.mutable_update_time() = TimeOf(*last_event);
  if (IsFinished(job.state()) && last_event->has_result()) {
    *job.mutable_result() = last_event->result();
    if (job.state() == v1::Job::FAILED)
      *job.mutable_failure() = job.result().failure();
  }
}

void Describe(const Change& change, bool with_result,
              const WorkerNamer& name_of, v1::Event& event) {
  *event.mutable_time() = TimeOf(change);
  if (change.has_resource()) {
    *event.mutable_resource() = change.resource();
    return;
  }
  event.set_job_id(change.job_id());
  event.set_state(change.state());
  event.set_attempt(change.attempt());
  if (change.attempt() != 0)
    event.set_worker(name_of(WorkerId(change.worker())));
  if (change.has_diagnosis()) *event.mutable_diagnosis() = change.diagnosis();
  if (change.result().has_failure() && change.state() != v1::Job::CANCELLED)
    *event.mutable_failure() = change.result().failure();
  if (with_result && change.has_result())
    *event.mutable_result() = change.result();
}

std::string Summarize(const v1::Job& job) {
  const std::string subject = absl::StrCat("job ", job.id());
  switch (job.state()) {
    case v1::Job::ACCEPTED:
      return absl::StrCat(subject, " is waiting for ", job.waiting_detail());
    case v1::Job::STARTED:
      return absl::StrCat(subject, " is running");
    case v1::Job::STUCK:
      return job.diagnosis().summary();
    case v1::Job::COMPLETED:
      return absl::StrCat(subject, " completed in ",
                          FormatDuration(FromProto(job.result().run_time())));
    case v1::Job::FAILED:
      return absl::StrCat(subject, " failed (",
                          v1::Failure::Reason_Name(job.failure().reason()),
                          "): ", Printable(job.failure().message()));
    default:
      return absl::StrCat(subject, " was cancelled");
  }
}

bool MatchesState(const v1::JobFilter& filter, v1::Job::State state) {
  return filter.states().empty() ||
         std::ranges::count(filter.states(), state) > 0;
}

bool NeedsSpec(const v1::JobFilter& filter) {
  return !filter.queue().empty() || !filter.labels().empty();
}

bool MatchesSpec(const v1::JobFilter& filter, const v1::JobSpec& spec) {
  if (!filter.queue().empty() && filter.queue() != spec.queue()) return false;
  return std::all_of(
      filter.labels().begin(), filter.labels().end(), [&](const auto& wanted) {
        const auto label = spec.labels().find(wanted.first);
        return label != spec.labels().end() && label->second == wanted.second;
      });
}

}  // namespace drover
